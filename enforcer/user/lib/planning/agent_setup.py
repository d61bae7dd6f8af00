"""Adds each agent's settings files, grants and credentials to the launch plan.

An agent's directory is private to the run and its settings are generated, so nothing that one run
writes there configures the next run or the host. Only what `history` names is kept.
"""

import base64
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from enforcer import rootless
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, escape
from enforcer.authority.operations import Operation
from enforcer.authority.selections import Selection, parse
from enforcer.authority.sources import Source, Witness
from enforcer.config import agent_settings
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.config.agents import REFRESH, Account, File, Layer
from enforcer.config.profile import Profile
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.histories import History
from enforcer.protocol.plan import Launch, Offer, Plan
from enforcer.protocol.view_paths import shows, within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import agent_history, agent_watch, view_additions
from enforcer.user.lib.planning.agent_accounts import ChosenAccount, InstalledAgent
from enforcer.user.lib.planning.agent_history import ALTERNATE_HOME, Imports
from enforcer.user.lib.planning.agent_references import References
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.mcp_roster import Roster
from enforcer.user.lib.planning.offers import patterns_of, resolve_selection
from enforcer.user.lib.planning.profile_files import SHIPPED, LoadedProfile
from enforcer.user.lib.planning.provenance import trusted_path
from enforcer.user.lib.planning.toolchains import own_command

MAX_GENERATED_BYTES = 2 << 20
_SLOT = re.compile(r"\{(api|project|directory|enforcer|placeholder)\}")
_READ_ONLY_NOTICE = (
    "nothing may be written in this run; add --grant 'write ./' for the whole directory, "
    "or --grant 'write FILE' for one file"
)


class AgentSetup:
    """All the agents that a launch's profiles describe."""

    def __init__(
        self, launch: Launch, files: Sequence[LoadedProfile], profile: Profile, dirs: LaunchDirs
    ) -> None:
        self._agents = []
        self._unused_secrets: set[str] = set()
        own_operations = {schema.name for schema in profile.operations}
        for name, agent in profile.agents.items():
            installed = InstalledAgent(name, agent, dirs, launch.environment)
            origin = [loaded.entry.path for loaded in files if name in loaded.profile.agents][-1]
            choice = installed.choose(
                launch.credentials, profile.credentials, launch.command, own_operations
            )
            self._unused_secrets |= installed.files_of_others(choice, launch.command)
            self._agents.append(_Agent(installed, choice, origin, dirs))

    @property
    def installed(self) -> list[InstalledAgent]:
        return [agent.installed for agent in self._agents]

    @property
    def choices(self) -> list[ChosenAccount]:
        return [agent.choice for agent in self._agents if agent.choice]

    @property
    def accounts(self) -> list[Account]:
        return [account for each in self._agents for account in each.agent.accounts.values()]

    @property
    def imports(self) -> dict[str, Imports]:
        """By the kept directory that they go into. It is known after `apply`."""
        return {path: each for agent in self._agents for path, each in agent.imports.items()}

    def offers(self, operations: Mapping[str, Operation], forbidden: Sequence[str]) -> list[Offer]:
        return [offer for each in self._agents for offer in each.offers(operations, forbidden)]

    def extend(self, profile: Profile) -> Profile:
        readable, hide = list(profile.view.readable), list(profile.view.hide)
        hide += map(escape, sorted(self._unused_secrets))
        for agent in self._agents:
            readable += map(escape, agent.carried)
            hide += map(escape, sorted(agent.installed.secret_paths() | agent.managed_targets()))
            hide += (f"{escape(agent.installed.directory)}/{name}" for name in agent.agent.hide)
        view = profile.view.model_copy(update={"readable": readable, "hide": hide})
        return profile.model_copy(update={"view": view})

    def apply(self, plan: Plan, operations: Mapping[str, Operation], servers: Roster) -> Plan:
        for agent in self._agents:
            plan = agent.apply(plan, operations, servers)
        return plan.model_copy(update={"notices": [*plan.notices, *self._notices(plan)]})

    def _notices(self, plan: Plan) -> Iterator[str]:
        name = os.path.basename(plan.command[0])
        if self._agents and not patterns_of(plan.offers, "write") and not plan.ask:
            yield _READ_ONLY_NOTICE
        if not self._agents and os.path.exists(f"{SHIPPED}/{name}.toml"):
            yield f"{name} has no model, login or settings in this run; add --profile {name}"


class _Agent:
    def __init__(
        self, installed: InstalledAgent, choice: ChosenAccount | None, origin: str, dirs: LaunchDirs
    ) -> None:
        self.installed = installed
        self.agent = agent = installed.agent
        self.choice = choice
        self._references = References(installed, dirs)
        self.carried = [*installed.carried(), *self._references.imported]
        self.imports: dict[str, Imports] = {}
        self._format = agent_history.format_of(installed.name, agent)
        self._where = f"{origin} agents.{installed.name}"
        self._dirs = dirs
        self._layers: list[Layer] = [agent, choice.account] if choice else [agent]
        if choice and choice.found:
            self._layers.append(layer := choice.found[0].layer)
            if layer.grants:  # the user has chosen another provider
                others = [text for text in agent.grants if "{api}" not in text]
                self._layers[0] = agent.model_copy(update={"grants": others})
        self._unless: list[tuple[Selection, Layer]] = []
        self._notices = list(installed.notices)
        self._slots = {
            "api": self._api(),
            "project": dirs.base,
            "directory": f"{dirs.home}/{installed.in_home}",
            "enforcer": shlex.quote(own_command() or "enforcer"),
            "placeholder": PLACEHOLDER,
        }

    def offers(self, operations: Mapping[str, Operation], forbidden: Sequence[str]) -> list[Offer]:
        texts = [text for layer in self._layers for text in layer.grants]
        if self.choice and self.choice.login and (url := self.choice.login.keys.url):
            texts.append(f"{REFRESH} {url.rpartition('/')[0]}")
        dirs, offers = self._dirs, []
        self._unless = [
            (self._parse(text, operations), layer) for text, layer in self.agent.unless.items()
        ]
        for template in dict.fromkeys(texts):
            text = _SLOT.sub(lambda slot: shlex.quote(self._slots[slot[1]]), template)
            witness = Witness(Source.USER, "profile", self._where, text)
            try:
                offers += resolve_selection(
                    text, witness, operations, dirs.origin, dirs.untrusted_root, forbidden
                )
            except Malformed as error:
                raise Malformed(f"{printable(self._where)}: {error}") from error
        return offers

    def apply(self, plan: Plan, operations: Mapping[str, Operation], servers: Roster) -> Plan:
        view, agent, name = plan.view, self.agent, self.installed.name
        home, usual = plan.home, self._slots["directory"]
        if shows(view.visible, usual, home) or within_any(usual, view.links):
            home = ALTERNATE_HOME
        directory = self._slots["directory"] = f"{home}/{self.installed.in_home}"
        self._layers += [
            layer
            for wanted, layer in self._unless
            if not _is_granted(wanted, plan.offers, operations)
        ]
        if agent.accounts and not self.choice:
            self._notices.append(self._no_account_notice())
        command = plan.command
        if os.path.basename(command[0]) == name:
            extra = [self._fill(word) for layer in self._layers for word in layer.arguments]
            command = [command[0], *extra, *command[1:]]
        histories, links = self._history(plan, directory)
        files = dict(self._files(directory, servers)) | dict(self._variants(directory))
        files = dict(self._managed_copies()) | files
        watched = agent_watch.watched(agent, self._layers, plan.home, directory, self._split)
        changes = {
            "files": view.files | files,
            "managed": view.managed or any(path.startswith("/etc/") for path in files),
            "links": view.links | dict(self._links_to_carried(directory)) | links,
            "persistent": sorted({*view.persistent, *histories}),
        }
        return plan.model_copy(
            update={
                "command": command,
                "environment": self._environment(plan.environment, home, directory),
                "view": view.model_copy(update=changes),
                "protected_paths": sorted({*plan.protected_paths, *self.installed.config_paths()}),
                "histories": plan.histories | histories,
                "watched": plan.watched | watched,
                "notices": plan.notices + self._notices + self._references.notices(plan),
            }
        )

    def _api(self) -> str:
        if own := self.installed.custom_api():
            try:
                return KINDS["base-url"].pattern(own[0], self._dirs.origin).removesuffix("/")
            except Malformed as error:
                raise EnforcerError(f"{printable(own[1])}: {error}") from None
        return (self.choice and self.choice.account.api) or self.agent.api

    def _fill(self, text: str) -> str:
        return _SLOT.sub(lambda slot: self._slots[slot[1]], text)

    def _parse(self, text: str, operations: Mapping[str, Operation]) -> Selection:
        try:
            return parse(text, operations, self._dirs.origin)
        except Malformed as error:
            raise Malformed(f"{printable(self._where)}.unless: {error}") from error

    def _no_account_notice(self) -> str:
        accounts = self.agent.accounts.values()
        variables = dict.fromkeys(name for each in accounts for name in each.variables)
        ways = [f"set {' or '.join(variables)}"] if variables else []
        ways += ["log in outside enforcer" for each in accounts if each.login][:1]
        return f"found no key or login for {self.installed.name}; {', or '.join(ways)}"

    def _environment(self, given: Mapping[str, str], home: str, directory: str) -> dict[str, str]:
        agent = self.agent
        keys = {name for account in agent.accounts.values() for name in account.variables}
        inside = {name: value for name, value in given.items() if name not in keys}
        if self.choice and self.choice.variable:
            inside[self.choice.variable] = PLACEHOLDER
        if agent.api_variable and self.installed.custom_api():
            inside[agent.api_variable] = self._slots["api"]
        for variable, value in ((agent.home_variable, home), (agent.directory_variable, directory)):
            if variable:
                inside[variable] = value
        for layer in self._layers:
            inside |= {name: self._fill(value) for name, value in layer.environment.items()}
        return inside

    def _history(self, plan: Plan, directory: str) -> tuple[dict[str, History], dict[str, str]]:
        histories, links = agent_history.kept_directories(self.installed, directory)
        form = self._format
        if form is None or (path := f"{directory}/{form.directory}") not in histories:
            return histories, links
        if imports := agent_history.plan_imports(self.installed, form, plan):
            self.imports[path] = imports
            histories[path] = histories[path].model_copy(update={"takes_imports": True})
        return histories, links

    def _links_to_carried(self, directory: str) -> Iterator[tuple[str, str]]:
        """Carried files are mounted at their host paths, so link to them from where it looks."""
        real = self.installed.directory
        carried = set(self.carried if real != directory else ())
        for path in carried:
            if is_within(path, real) and not within_any(os.path.dirname(path), carried):
                yield directory + path.removeprefix(real), path

    def _files(self, directory: str, servers: Roster) -> Iterator[tuple[str, str]]:
        described: dict[str, list[File]] = {}
        for layer in self._layers:
            for name, file in layer.files.items():
                described.setdefault(name, []).append(file)
        login = self.choice and self.choice.login
        if login:
            described.setdefault(login.keys.file, [])
        moved = self._move_managed(described, servers) if rootless.is_this_run() else {}
        for name, files in described.items():
            source = self.installed.source(name)
            is_login = login and name == login.keys.file
            if is_login or name in moved or any(file.is_document for file in files):
                document = self._document(source, files, servers)
                document = agent_settings.overlay(document, moved.get(name, {}))
                if login and is_login:
                    copy = login.sandbox_copy(self.installed.document(login.path))
                    document = agent_settings.overlay(document, copy)
                content = agent_settings.dump(document, name)
            else:
                text = "".join(self._fill(file.text or "") for file in files).encode()
                content = (agent_settings.read(source) if source else b"") + text
                if not content:
                    continue
            if len(content) > MAX_GENERATED_BYTES:
                raise EnforcerError(
                    f"{quoted(source or name)} has more than {MAX_GENERATED_BYTES >> 20} MiB to "
                    "carry in; shorten it"
                )
            yield os.path.join(directory, name), base64.b64encode(content).decode()

    def _variants(self, directory: str) -> Iterator[tuple[str, str]]:
        for file in self.agent.files.values():
            pattern = file.variants and f"{escape(self.installed.directory)}/{file.variants}"
            for source in view_additions.expand(pattern) if pattern else ():
                name = os.path.relpath(source, self.installed.directory)
                try:
                    whole = self.installed.document(trusted_path(source))
                except EnforcerError as error:  # the agent may not be told to load it
                    self._notices.append(f"left out: {error}")
                    continue
                if file.mcp and agent_settings.get(whole, file.mcp):
                    self._notices.append(f"the MCP servers in {quoted(source)} are left out")
                dropped = map(self._split, [*file.drop, *filter(None, [file.mcp])])
                content = agent_settings.dump(agent_settings.without_keys(whole, dropped), name)
                yield f"{directory}/{name}", base64.b64encode(content).decode()

    def managed_targets(self) -> set[str]:
        """A copy takes the place of a link, and so leaves the file behind it in sight."""
        copied = dict(self._managed_copies())
        return set(map(os.path.realpath, copied)).difference(copied)

    def _managed_copies(self) -> Iterator[tuple[str, str]]:
        """In place of each of an administrator's files that holds something to leave out."""
        for name, paths in self.installed.managed.items():
            files = [layer.files[name] for layer in self._layers if name in layer.files]
            dropped = [self._split(key) for file in files for key in file.drop]
            for path in paths:
                whole = self.installed.document(path)
                if (copy := agent_settings.without_keys(whole, dropped)) != whole:
                    yield path, base64.b64encode(agent_settings.dump(copy, path)).decode()

    def _move_managed(
        self, described: dict[str, list[File]], servers: Roster
    ) -> dict[str, agent_settings.Document]:
        """Takes out the files that would have to be root's. Returns them by where they now go."""
        moved: dict[str, agent_settings.Document] = {}
        for name, files in list(described.items()):
            if target := next((file.rootless for file in files if file.rootless), None):
                document = self._document(self.installed.source(name), described.pop(name), servers)
                moved[target] = agent_settings.overlay(moved.get(target, {}), document)
                described.setdefault(target, [])
                self._notices.append(
                    f"{self.installed.name} takes managed settings only from root, so in this run "
                    "a project can switch off the hooks that explain refusals"
                )
        return moved

    def _document(
        self, source: str | None, files: list[File], servers: Roster
    ) -> agent_settings.Document:
        own = whole = self.installed.document(source)
        for file in files:
            self._notices += (
                text for key, text in file.left_out.items() if agent_settings.get(whole, key)
            )
            if file.keep is not None:
                own = agent_settings.only_keys(own, map(self._split, file.keep))
            own = agent_settings.without_keys(
                own, map(self._split, [*file.drop, *filter(None, [file.mcp])])
            )
        tables = [agent_settings.map_strings(file.defaults, self._fill) for file in files]
        tables += [own, *(agent_settings.map_strings(file.set, self._fill) for file in files)]
        tables += [servers.settings(self.installed.name, file.mcp) for file in files if file.mcp]
        document: agent_settings.Document = reduce(agent_settings.overlay, tables)
        return document

    def _split(self, key: str) -> list[str]:
        return [self._fill(name) for name in key.split(".")]


def _is_granted(
    wanted: Selection, offers: Sequence[Offer], operations: Mapping[str, Operation]
) -> bool:
    field = operations[wanted.operation].destination
    return any(
        KINDS[field.kind].covers(given.patterns[field.name], wanted.patterns[field.name])
        for given, _ in offers
        if given.operation == wanted.operation
    )
