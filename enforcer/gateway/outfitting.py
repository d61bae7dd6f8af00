"""Adds the gateway's files and variables to a plan, and takes the secrets out of it."""

import base64

from enforcer.config.planner import Prepared
from enforcer.daemon.launch import Plan, View
from enforcer.errors import EnforcerError
from enforcer.gateway import proxy
from enforcer.gateway.credentials import Credentials
from enforcer.gateway.readers import PLACEHOLDER, furnishings
from enforcer.gateway.trust import Trust
from enforcer.paths import is_within


def outfit(prepared: Prepared, credentials: Credentials, trust: Trust, authority: bytes) -> Plan:
    plan = prepared.plan
    # The gateway uses the proxy on the sandbox's behalf, and its address may hold a password.
    environment = {
        name: value
        for name, value in plan.environment.items()
        if name not in proxy.VARIABLES
        and name not in credentials.withheld
        and not credentials.found_in(value)
    }
    files, trusting = trust.furnish(authority, environment)
    placeholders, git_settings = furnishings(prepared.schemas, plan.offers, credentials.names)
    environment |= trusting | placeholders | dict.fromkeys(credentials.variables, PLACEHOLDER)
    _add_git_settings(environment, git_settings)

    encoded = {path: base64.b64encode(content).decode() for path, content in files.items()}
    carried = {path: _blanked(text, credentials) for path, text in plan.view.files.items()}
    view = plan.view.model_copy(update={"files": carried | encoded})
    for path in credentials.files:
        view = hiding(view, path)
    return plan.model_copy(update={"environment": environment, "view": view})


def _blanked(encoded: str, credentials: Credentials) -> str:
    """A settings file that is carried in may spell out a key."""
    content = base64.b64decode(encoded)
    for secret in credentials.spellings:
        content = content.replace(secret, PLACEHOLDER.encode())
    return base64.b64encode(content).decode()


def _add_git_settings(environment: dict[str, str], settings: list[tuple[str, str]]) -> None:
    for key, value in settings:
        count = environment.get("GIT_CONFIG_COUNT") or "0"
        if not count.isdecimal():
            raise EnforcerError("GIT_CONFIG_COUNT is not a number; unset it")
        environment[f"GIT_CONFIG_KEY_{int(count)}"] = key
        environment[f"GIT_CONFIG_VALUE_{int(count)}"] = value
        environment["GIT_CONFIG_COUNT"] = str(int(count) + 1)


def hiding(view: View, path: str) -> View:
    visible = [shown for shown in view.visible if shown != path]
    hidden = view.hidden
    if _within(path, visible) and not _within(path, hidden):
        hidden = [*hidden, path]
    return view.model_copy(update={"visible": visible, "hidden": hidden})


def _within(path: str, directories: list[str]) -> bool:
    return any(is_within(path, directory) for directory in directories)
