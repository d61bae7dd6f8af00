"""Finds the MCP servers in the user's own settings of an agent.

A server gets the secrets and the address that its settings name. So they count only if neither a
run nor a cloned project can have written them.
"""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from enforcer.authority.kinds.base import escape
from enforcer.config import agent_settings
from enforcer.config.agent_settings import Document
from enforcer.config.files import peek
from enforcer.config.mcp import Server
from enforcer.config.mcp_dialects import Dialect, dialect_of
from enforcer.config.mcp_settings import Definition, define, spells_out_secret
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.lib.planning import git, view_additions
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.mcp_logins import LoginFile
from enforcer.user.lib.planning.provenance import is_present, trusted_file, trusted_path

MAX_SERVERS = 64  # of one agent
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))""",
    re.MULTILINE,
)


class Imported(NamedTuple):
    label: str  # its name in the agent's settings, which may be any text
    place: list[str]  # the keys that lead to its entry there
    source: str
    kept: Document  # its keys that only the agent acts on
    definition: Definition
    problem: str | None  # why it cannot be used
    logins: LoginFile | None
    project_variable: str | None


class AgentServers:
    """Those of one agent."""

    def __init__(self, agent: InstalledAgent, dirs: LaunchDirs) -> None:
        self.found: list[Imported] = []
        self.notices: list[str] = []
        self.secret_files: list[str] = []
        self.secrets: list[str] = []  # also of servers that are off, or are another project's
        self._agent = agent
        self._dirs = dirs
        dialect = dialect_of(agent.name)
        for name, file in agent.agent.files.items():
            if file.mcp and file.variants:
                self._add_secret_variants(file.variants, file.mcp, dialect)
            if file.mcp and (source := agent.source(name)):
                try:
                    self._read(source, file.mcp, dialect)
                except EnforcerError as error:
                    self.notices.append(
                        f"the MCP servers in {quoted(source)} are left out: {error}"
                    )
        self._add_files_of_variables()
        if dialect.logins and os.path.isfile(path := f"{agent.directory}/{dialect.logins.file}"):
            with contextlib.suppress(EnforcerError):  # a run's link chooses nothing to hide
                self.secret_files.append(trusted_path(path))

    def _read(self, source: str, key: str, dialect: Dialect) -> None:
        document = self._agent.document(source)
        project = self._project_settings(document, dialect)
        everywhere, here = _table(document, key), _table(project, key)
        self._add_secrets(source, document, key, dialect)
        if not (entries := everywhere | here):
            return
        self._require_users_own(source)
        _require_no_policy(dialect)
        if len(entries) > MAX_SERVERS:
            raise EnforcerError(f"there are more than {MAX_SERVERS}")
        variables = {**dict(self._dotenv(dialect)), **self._agent.variables}
        if dialect.project_variable:
            variables[dialect.project_variable] = self._dirs.base
        logins = LoginFile(self._agent.directory, dialect.logins) if dialect.logins else None
        for label in self._switched_on(entries, document, project, dialect):
            entry, problem = entries[label], None
            try:
                definition = define(entry, dialect, variables)
            except EnforcerError as error:
                definition, problem = Definition(Server()), str(error)
            self.secrets += definition.secrets
            above = [dialect.projects or "", self._project_keys()[0]] if label in here else []
            place = [*above, *key.split("."), label]
            kept = {
                k: v for k, v in _table(entries, label, whole=True).items() if k in dialect.keep
            }
            self.found.append(
                Imported(
                    label,
                    place,
                    source,
                    kept,
                    definition,
                    problem,
                    logins,
                    dialect.project_variable,
                )
            )

    def _add_secrets(self, source: str, document: Document, key: str, dialect: Dialect) -> None:
        """Of every server in the file, whether or not this launch has it."""
        projects = _table(document, dialect.projects)
        tables = [document, *(_table(projects, name, whole=True) for name in projects)]
        entries = [entry for table in tables for entry in _table(table, key).values()]
        if any(spells_out_secret(entry, dialect) for entry in entries):
            self.secret_files.append(os.path.realpath(source))
        # A project's or a run's file must not choose which of the user's values are blanked.
        with contextlib.suppress(EnforcerError):
            self._require_users_own(source)
            for entry in entries:
                with contextlib.suppress(EnforcerError):
                    self.secrets += define(entry, dialect, self._agent.variables).secrets

    def _add_secret_variants(self, pattern: str, key: str, dialect: Dialect) -> None:
        for path in view_additions.expand(f"{escape(self._agent.directory)}/{pattern}"):
            with contextlib.suppress(EnforcerError):  # the launch says so
                self._add_secrets(path, self._agent.document(trusted_path(path)), key, dialect)

    def _add_files_of_variables(self) -> None:
        """A server's secret may come from the variables in another of the agent's files."""
        secrets = set(self.secrets)
        for name, file in self._agent.agent.files.items():
            if secrets and file.variables and (path := self._agent.source(name)):
                values = _table(self._agent.document(path), file.variables).values()
                if secrets.intersection(map(str, values)):
                    self.secret_files.append(os.path.realpath(path))

    def _require_users_own(self, source: str) -> None:
        real, agent, project = trusted_file(source), self._agent, self._dirs.untrusted_root
        # Without such a variable, the user's own link led there, as into a dotfiles repository.
        moving = (agent.agent.directory_variable, agent.agent.home_variable)
        is_moved = any(agent.variables.get(name or "") for name in moving)
        if (
            project
            and is_moved
            and (is_within(real, project) or is_within(agent.directory, project))
        ):
            raise EnforcerError("that file is the project's; declare them in a profile of yours")

    def _project_keys(self) -> list[str]:
        """A linked worktree shares the settings of its repository's main one."""
        dirs = self._dirs
        repository = (dirs.project and git.external_repository(dirs.project, dirs.home)) or ""
        main = [repository.removesuffix("/.git")] if repository.endswith("/.git") else []
        return [*main, dirs.base]

    def _project_settings(self, document: Document, dialect: Dialect) -> Document:
        if not (projects := _table(document, dialect.projects)):
            return {}
        found = (_table(projects, key, whole=True) for key in self._project_keys())
        return next(filter(None, found), {})

    def _switched_on(
        self, entries: Document, document: Document, project: Document, dialect: Dialect
    ) -> Iterator[str]:
        off = [*_names(project, dialect.project_disabled), *_names(document, dialect.excluded)]
        allowed = _names(document, dialect.allowed)
        switches: Document = {}
        if dialect.switches and is_present(path := f"{self._agent.directory}/{dialect.switches}"):
            switches = agent_settings.load(trusted_file(path))
        for label in entries:
            own = _table(entries, label, whole=True)
            switch = _table(switches, label.lower().strip(), whole=True)
            is_off = label in off or False in (own.get("enabled"), switch.get("enabled"))
            if not is_off and (label in allowed or not allowed):
                yield label

    def _dotenv(self, dialect: Dialect) -> Iterator[tuple[str, str]]:
        if dialect.dotenv and is_present(path := f"{self._agent.directory}/{dialect.dotenv}"):
            self.secret_files.append(real := trusted_file(path))
            text = peek(real, 1 << 20).removeprefix("\ufeff")
            for name, double, single, bare in _ASSIGNMENT.findall(text):
                yield name, double or single or bare.strip()


def _require_no_policy(dialect: Dialect) -> None:
    """The agent would apply such rules to our command, and not to the server behind it."""
    for pattern, keys in dialect.policies.items():
        for path in sorted(glob.glob(pattern)):
            if agent_settings.load(path).keys() & keys:
                raise EnforcerError(
                    f"the administrator's {quoted(path)} says which may be used, and enforcer "
                    "cannot apply that; declare those that it allows in a profile, as [mcp.NAME]"
                )


def _table(document: Mapping[str, Any], key: str | None, *, whole: bool = False) -> Document:
    """With `whole`, a dot is part of the key."""
    value = key and (document.get(key) if whole else agent_settings.get(dict(document), key))
    return value if isinstance(value, dict) else {}


def _names(document: Document, key: str | None) -> list[Any]:
    value = key and agent_settings.get(document, key)
    return value if isinstance(value, list) else []
