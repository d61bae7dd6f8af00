"""Finds an agent's own files on the host, and the account that it will use."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property, reduce
from typing import NamedTuple

from enforcer.authority.kinds.base import escape
from enforcer.config import agent_settings
from enforcer.config.agent_logins import LoginFile
from enforcer.config.agents import Account, Agent
from enforcer.errors import EnforcerError
from enforcer.integrations.common.accounts import FoundAccount
from enforcer.integrations.registry import ACCOUNT_FINDERS
from enforcer.text import quoted
from enforcer.user.lib.planning import view_additions
from enforcer.user.lib.planning.agent_host import Host
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import is_present, trusted_file, trusted_path


class ChosenAccount(NamedTuple):
    """For the planner and the gateway alone: `value` is a real key."""

    account: Account
    variable: str | None = None
    value: str | None = None
    login: LoginFile | None = None
    files: tuple[str, ...] = ()  # the settings files that contain the key
    found: tuple[FoundAccount, Host] | None = None  # if the account has a finder


class InstalledAgent:
    """An agent's files and variables on the host."""

    def __init__(
        self, name: str, agent: Agent, dirs: LaunchDirs, host_environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self.agent = agent
        self.in_home = (agent.directory or f"~/.{name}").removeprefix("~/")
        self.notices: list[str] = []
        self._dirs = dirs
        self._home = dirs.home
        home = host_environment.get(agent.home_variable or "") or dirs.home
        directory = host_environment.get(agent.directory_variable or "") or f"{home}/{self.in_home}"
        self.directory = trusted_path(os.path.join(dirs.cwd, directory))
        self._documents: dict[str, agent_settings.Document] = {}
        self._commented = {self.source(name) for name, file in agent.files.items() if file.comments}
        self.variables = {
            **host_environment,
            **{key: text for _, key, text in self._variables_in_files(managed=True)},
        }

    @cached_property
    def managed(self) -> dict[str, list[str]]:
        """An administrator's files by the file that they overrule, the strongest last."""
        found: dict[str, list[str]] = {}
        for name, file in self.agent.files.items():
            for path in (each for p in file.managed for each in sorted(view_additions.expand(p))):
                if os.path.isfile(path) and os.access(path, os.R_OK):  # or no run can read it
                    self.document(path)  # no key could be left out of one that does not parse
                    found.setdefault(name, []).append(path)
        return found

    def source(self, file: str) -> str | None:
        """The user's own file that a generated one starts from."""
        described = self.agent.files.get(file)
        if described is None:
            return None
        # These can name the API's address or hold a key. Other settings act only inside the run.
        resolve = trusted_file if described.api or described.variables else trusted_path
        paths = map(self._path, described.sources)
        return next((path for path in paths if is_present(resolve(path))), None)

    def document(self, path: str | None) -> agent_settings.Document:
        if path and path not in self._documents:
            self._documents[path] = agent_settings.load(path, comments=path in self._commented)
        return self._documents[path] if path else {}

    def carried(self) -> list[str]:
        """The paths that `carry` names, and links directly in them, which dotfile managers make."""
        found = []
        for name in self.agent.carry:
            start = self._home if name.startswith("~/") else self.directory
            pattern = f"{escape(start)}/{name.removeprefix('~/').removesuffix('/')}"
            for path in filter(os.path.exists, view_additions.expand(pattern)):
                found += [path, *filter(os.path.islink, view_additions.expand(f"{escape(path)}/*"))]
        return found

    def config_paths(self) -> set[str]:
        """The paths that configure the agent on the host, and so also in the next run."""
        sources = filter(None, map(self.source, self.agent.files))
        return {self.directory, *map(os.path.realpath, sources)}

    def secret_paths(self) -> set[str]:
        """Login files, and settings files that contain a key."""
        accounts = self.agent.accounts.values()
        keys = {name for account in accounts for name in account.variables}
        logins = {login.path for login in map(self.login, accounts) if login}
        return logins | {path for path, key, _ in self._variables_in_files() if key in keys}

    def custom_api(self) -> tuple[str, str] | None:
        """The API address that the user has set, if any, and where it is set."""
        variable = self.agent.api_variable or ""
        if address := self.variables.get(variable, "").strip():
            return address, variable
        for name, file in self.agent.files.items():
            if file.api and (path := self.source(name)):
                named = agent_settings.get(self.document(path), file.api)
                if named and isinstance(named, str):
                    return named, f"{path}: {file.api}"
        return None

    def login(self, account: Account) -> LoginFile | None:
        if (keys := account.login) is None:
            return None
        path = trusted_path(self.source(keys.file) or self._path(keys.file))
        return LoginFile(keys, path, keys.lock and self._path(keys.lock))

    def choose(
        self,
        flags: Iterable[str],
        of_profiles: Mapping[str, str],
        command: Sequence[str],
        own_operations: Set[str],
    ) -> ChosenAccount | None:
        """A `--credential` flag comes first, and then the first account that the user has."""
        given = (self._keyed(*flag.partition("=")[::2]) for flag in flags)
        choice = next(filter(None, given), None)
        choice = choice or self._first_account(of_profiles, command, own_operations)
        if choice is None or choice.found:
            return choice
        # A finder also has the user's headers, which go with any key of the same name.
        alike = (
            each for each in self._with_finders if each.credential == choice.account.credential
        )
        return choice._replace(found=next((self._find(each, command) for each in alike), None))

    def files_of_others(self, choice: ChosenAccount | None, command: Sequence[str]) -> set[str]:
        """The secrets of the accounts that are set up, but that this run does not use."""
        files = set[str]()
        for account in self._with_finders:
            if not choice or account.credential != choice.account.credential:
                with contextlib.suppress(EnforcerError):
                    if found := self._find(account, command):
                        files.update(found[1].secret_files(found[0], None))
        return files

    @property
    def _with_finders(self) -> list[Account]:
        return [account for account in self.agent.accounts.values() if account.finder]

    def _keyed(self, name: str, source: str) -> ChosenAccount | None:
        """The account for a key that is given as NAME=SOURCE."""
        accounts = self.agent.accounts.values()
        keyed = [each for each in accounts if each.credential == name.strip() and each.variables]
        given = source.removeprefix("env:").strip()
        keyed.sort(key=lambda each: (given not in each.variables, each.header is not None))
        return ChosenAccount(keyed[0], keyed[0].variables[0]) if keyed else None

    def _first_account(
        self, of_profiles: Mapping[str, str], command: Sequence[str], own_operations: Set[str]
    ) -> ChosenAccount | None:
        for account in self.agent.accounts.values():
            # In its turn: a profile is for many runs, and must not take one to another provider.
            source = of_profiles.get(account.credential)
            if source and (keyed := self._keyed(account.credential, source)):
                return keyed
            if account.finder and (found := self._find(account, command)) and found[0].issue:
                # A profile that describes this provider itself has its own way to log in.
                named = (text.split()[0] for text in found[0].layer.grants)
                if own_operations.isdisjoint(named):
                    return ChosenAccount(account, found=found)
            for variable in account.variables:
                if value := self.variables.get(variable, "").strip():
                    held = self._variables_in_files()
                    files = (os.path.realpath(path) for path, key, _ in held if key == variable)
                    return ChosenAccount(account, variable, value, files=tuple(files))
            login = self.login(account)
            if login is None or not is_present(login.path):
                continue
            trusted_file(login.path)  # a planted login would expose all that the agent sends
            if login.token(self.document(login.path), login.keys.access):
                return ChosenAccount(account, login=login)
        return None

    def _find(self, account: Account, command: Sequence[str]) -> tuple[FoundAccount, Host] | None:
        if (find := ACCOUNT_FINDERS.get(account.finder or "")) is None:
            known = " or ".join(map(quoted, ACCOUNT_FINDERS))
            raise EnforcerError(f"agents.{self.name}: an account's finder is {known}")
        names = [name for name, file in self.agent.files.items() if file.variables]
        own = list(filter(None, map(self.source, names)))
        paths = [*own, *(path for name in names for path in self.managed.get(name, ()))]
        settings: agent_settings.Document = {}
        settings = reduce(agent_settings.overlay, map(self.document, paths), settings)
        host = Host(self.variables, settings, own, command, self._dirs)
        found = find(host)
        self.notices += [text for text in host.warnings if text not in self.notices]
        return (found, host) if found else None

    def _path(self, text: str) -> str:
        return self._home + text[1:] if text[:2] == "~/" else os.path.join(self.directory, text)

    def _variables_in_files(self, *, managed: bool = False) -> Iterator[tuple[str, str, str]]:
        """The file, name and value of each variable that a settings file sets."""
        for name, file in self.agent.files.items():
            if not file.variables:
                continue
            others = self.managed.get(name, ()) if managed else ()
            for path in filter(None, [self.source(name), *others]):
                table = agent_settings.get(self.document(path), file.variables)
                for key, value in table.items() if isinstance(table, dict) else ():
                    if isinstance(value, str | int):
                        yield path, key, value if isinstance(value, str) else json.dumps(value)
