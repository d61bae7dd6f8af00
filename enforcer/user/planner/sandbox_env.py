"""Adds the gateway's files and variables to a plan, and takes the secrets out of it."""

import base64
import os
from collections.abc import Sequence

from enforcer.errors import EnforcerError
from enforcer.integrations.common.client_config import RunSettings
from enforcer.integrations.registry import PLACEHOLDER, client_config
from enforcer.protocol.gateway import PROXY_VARIABLES
from enforcer.protocol.plan import Plan, View
from enforcer.protocol.view_paths import outermost, within_any
from enforcer.user.lib.planning import stand_ins
from enforcer.user.lib.planning.hiding import Hiding
from enforcer.user.lib.planning.launch import PreparedLaunch
from enforcer.user.planner import browser_trust, trust_stores
from enforcer.user.planner.credentials import Credentials


def complete_plan(prepared: PreparedLaunch, credentials: Credentials, certificates: bytes) -> Plan:
    plan = prepared.plan
    # The gateway uses the proxy on the sandbox's behalf, and its address may hold a password.
    environment = {
        name: value
        for name, value in plan.environment.items()
        if name not in PROXY_VARIABLES
        and name not in credentials.withheld
        and not credentials.found_in(value)
    }
    files, trusting = trust_stores.for_sandbox(certificates, environment)
    files |= browser_trust.files(certificates, plan)
    copies = {path: base64.b64decode(text) for path, text in plan.view.files.items()}
    shown = {*plan.view.visible, *plan.view.layers, *plan.view.links}
    settings = RunSettings(plan.home, plan.project or plan.cwd, environment, copies, shown)
    clients = client_config(prepared.schemas, plan.offers, credentials.names, plan.cwd, settings)
    environment |= trusting | dict(clients.environment)
    environment |= dict.fromkeys(credentials.variables, PLACEHOLDER)
    _add_git_settings(environment, clients.git_settings)

    copies |= {path: os.fsencode(text) for path, text in clients.files.items()}
    files = {path: _blanked(content, credentials) for path, content in copies.items()} | files
    encoded = {path: base64.b64encode(content).decode() for path, content in files.items()}
    view = plan.view.model_copy(update={"files": encoded})
    prepared.hiding.add_credentials(credentials.files, credentials.spellings)
    view, notices = stand_ins.choose_at_launch(
        _without_credentials(view, prepared.hiding), prepared.hiding
    )
    notices = [*plan.notices, *trust_stores.notices(certificates), *notices]
    return plan.model_copy(update={"environment": environment, "view": view, "notices": notices})


def _without_credentials(view: View, hiding: Hiding) -> View:
    """Hides the files that credentials came from, which were read after the view was planned."""
    added = {*hiding.credentials, *hiding.found.unsearchable}
    visible = {path for path in view.visible if not within_any(path, added)}
    covered = {*visible, *view.layers, "/etc"}
    changes = {
        "visible": sorted(visible),
        "hidden": outermost({*view.hidden, *(p for p in added if within_any(p, covered))}),
        "secrets": sorted({*view.secrets, *added}),
    }
    return view.model_copy(update=changes)


def _blanked(content: bytes, credentials: Credentials) -> bytes:
    """A settings file that is carried in may spell out a key."""
    for secret in credentials.spellings:
        content = content.replace(secret, PLACEHOLDER.encode())
    return content


def _add_git_settings(environment: dict[str, str], settings: Sequence[tuple[str, str]]) -> None:
    for key, value in settings:
        count = environment.get("GIT_CONFIG_COUNT") or "0"
        if not count.isdecimal():
            raise EnforcerError("GIT_CONFIG_COUNT is not a number; unset it")
        environment[f"GIT_CONFIG_KEY_{int(count)}"] = key
        environment[f"GIT_CONFIG_VALUE_{int(count)}"] = value
        environment["GIT_CONFIG_COUNT"] = str(int(count) + 1)
