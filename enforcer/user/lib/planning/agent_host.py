"""The AgentHost through which an integration finds an account in the user's set-up."""

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence

from enforcer.config import agent_settings
from enforcer.config.agent_settings import Document
from enforcer.config.files import resolve_links
from enforcer.errors import EnforcerError
from enforcer.integrations.common.accounts import FoundAccount
from enforcer.paths import is_within
from enforcer.protocol.gateway import SHORTEST_SECRET
from enforcer.text import quoted
from enforcer.user.lib.planning import helper_commands
from enforcer.user.lib.planning.helper_files import HelperFiles
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import is_present, reporting_os_errors, trusted_file


class Host:
    def __init__(
        self,
        variables: Mapping[str, str],
        settings: Document,
        own_files: Sequence[str],
        command: Sequence[str],
        dirs: LaunchDirs,
    ) -> None:
        """`own_files` are the user's, from which the settings and some variables came."""
        self.variables = {**variables, "HOME": dirs.home}
        self.settings = settings
        self.command = command
        self.warnings: list[str] = []
        self._own_files = own_files
        self._dirs = dirs
        self._answered: set[str] = set()

    def path(self, text: str) -> str:
        home, cwd = self._dirs.home, self._dirs.cwd
        return home + text[1:] if text.startswith("~/") else os.path.join(cwd, text)

    def read(self, path: str, *, may_be_the_projects: bool = False) -> bytes | None:
        if not is_present(path):
            return None
        # With a link that leads out, a clone would choose among the user's logins.
        if not (may_be_the_projects and self._is_in_project(os.path.realpath(path))):
            self._require_outside_project(path)
        content = agent_settings.read(trusted_file(path))
        trusted_file(path)  # again, since this run may be writing there
        return content

    def project_settings(self, name: str) -> Document:
        path = os.path.join(self._dirs.cwd, name)
        with contextlib.suppress(EnforcerError):
            if os.path.isfile(path) and path not in self._own_files:
                return agent_settings.load(path)
        return {}

    def run(
        self, label: str, line: str, settings: Iterable[str] = (), starts: Iterable[str] = ()
    ) -> str:
        for path in self._own_files:
            self._require_outside_project(path)
        projects = [self._dirs.untrusted_root]
        output = helper_commands.run(label, line, settings, self.variables, projects, starts)
        self._answered.add(line)
        return output

    def has_program(self, name: str) -> bool:
        return helper_commands.has_program(name, self.variables, [self._dirs.untrusted_root])

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def secret_files(self, account: FoundAccount, secrets: Collection[str] | None) -> list[str]:
        """All that the run must not read, given the secrets if they are all known."""
        files = {*account.files, *self._own_files}
        known = [secret for secret in secrets or () if len(secret) >= SHORTEST_SECRET]
        # A cloud's own client may be the user's wrapper, with a key file of its own.
        for line in {*account.commands, *self._answered}:
            helper = HelperFiles(line, self.variables, [self._dirs.untrusted_root])
            is_known = secrets is not None and line in self._answered
            own = helper.holding(known)
            if line in account.commands:
                own |= helper.private(is_secret_known=is_known)
            files |= own | helper.own_directories(own)
        return sorted(map(os.path.realpath, filter(os.path.exists, files)))

    def _is_in_project(self, path: str) -> bool:
        project = self._dirs.untrusted_root
        return project is not None and is_within(path, project)

    def _require_outside_project(self, path: str) -> None:
        with reporting_os_errors():
            resolved = resolve_links(path)
        if any(map(self._is_in_project, (*resolved.links, resolved.real))):
            raise EnforcerError(
                f"{quoted(path)} is in the project, so it cannot choose a login; move it out"
            )
