"""`NAME=login`: the login that a forge's client, or else git, already has for a host.

Helpers run here in the planner, which has the user's ids and the host's files. It finds the session
bus by the user's variables, so the service needs no session of its own.
"""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from enforcer.errors import EnforcerError
from enforcer.integrations.common.credential_scopes import HostLogin
from enforcer.integrations.registry import Scopes
from enforcer.text import printable
from enforcer.user.lib.planning.confined_client import HELPER_SECONDS
from enforcer.user.lib.planning.git_sources import Sources
from enforcer.user.lib.planning.helper_files import HelperFiles, holds
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.user_system import MAX_SETTINGS_BYTES, HelperSystem
from enforcer.user.planner import git_helpers


def find(
    site: str,
    scopes: Scopes,
    environment: Mapping[str, str],
    dirs: LaunchDirs,
    run_project: str | None,
) -> tuple[HostLogin, list[str]]:
    """The login, with the real files that hold it, and notices. Raises EnforcerError."""
    variables = {**environment, "HOME": dirs.home}
    projects = [dirs.untrusted_root, run_project]
    system = HelperSystem(variables, projects)
    notices, problems = [], []

    def ask_git() -> HostLogin | None:
        sources = Sources(dirs, variables, ())
        if git_helpers.has_conditional_login(sources, site):
            notices.append(f"git's credential settings under includeIf do not count for {site}")
        if git_helpers.has_login_by_path(sources, site):
            notices.append(
                f"git's credential settings for single paths do not count for {site}; "
                "give such a login with env:VARIABLE or file:PATH"
            )
        return git_helpers.find_login(system, sources, site)

    clients: list[Callable[[], HostLogin | None]] = [
        partial(each.find_login, system, site) for each in scopes.hosts if each.find_login
    ]
    for ask in (*clients, ask_git):
        try:
            if login := ask():
                return _with_holding_files(login, system.environment, projects), notices
        except subprocess.TimeoutExpired as error:
            # The next would wait for the same keyring.
            raise EnforcerError(
                f"`{os.path.basename(error.cmd[0])} {error.cmd[1]}` gave no login for {site} "
                f"within {HELPER_SECONDS} s; if your keyring is locked, unlock it and try again"
            ) from None
        except (LookupError, OSError) as error:
            problems.append(printable(str(error)))
    why = f" ({'; '.join([*problems, *notices])})" if problems or notices else ""
    raise EnforcerError(
        f"found no login of yours for {site}{why}; log in with its client or with git, "
        "or give a token with env:VARIABLE or file:PATH"
    )


def _with_holding_files(
    login: HostLogin, variables: Mapping[str, str], projects: Sequence[str | None]
) -> HostLogin:
    secret = login.secret if login.user else login.secret.strip()
    files = {file for file in login.files if holds(file, [secret], MAX_SETTINGS_BYTES)}
    for line in login.commands:
        files |= HelperFiles(line, variables, projects).holding([secret])
    return login._replace(secret=secret, files=tuple(sorted({*map(os.path.realpath, files)})))
