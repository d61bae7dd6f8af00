"""All the MCP servers of a launch: those that profiles declare, and those in agents' settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from enforcer.authority.selections import Selection
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import SERVER_PREFIX
from enforcer.config import agent_settings
from enforcer.config.agent_settings import Document
from enforcer.config.mcp import Server
from enforcer.config.mcp_operations import check_server
from enforcer.protocol.plan import Offer
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import mcp_commands
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.mcp_import import AgentServers, Imported
from enforcer.user.lib.planning.toolchains import own_command

_SERVERS_GRANT = re.compile(rf"\s*{SERVER_PREFIX}(\S*)\s*(.*)", re.DOTALL)


class Roster:
    def __init__(
        self,
        declared: Mapping[str, Server],
        agents: Sequence[InstalledAgent],
        dirs: LaunchDirs,
        *,
        has_ceiling: bool = False,
    ) -> None:
        self.servers = {k: v for k, v in declared.items() if not _only_adds(v)}
        for name, server in self.servers.items():
            check_server(name, server)
        self.imported: dict[str, Imported] = {}
        self.flags: dict[str, list[tuple[str, Witness]]] = {}  # grants, by server
        self.secrets: list[str] = []
        self.secret_files: list[str] = []
        self.notices: list[str] = []
        self.has_agents = bool(agents)
        self._declared = declared
        self._complete = list(self.servers)
        self._of_agent: dict[str, list[tuple[str, Imported]]] = {}
        for agent in agents:
            theirs = AgentServers(agent, dirs)
            self.secrets += dict.fromkeys(theirs.secrets)
            self.secret_files += theirs.secret_files
            self.notices += theirs.notices
            wanted = [each for each in theirs.found if each.label not in self._complete]
            if wanted and has_ceiling:
                self.notices.append(
                    f"the MCP servers in {quoted(wanted[0].source)} are left out: under the "
                    "administrator's ceiling, only a profile of theirs can declare one"
                )
            elif wanted:
                self._of_agent[agent.name] = [(self._add(each), each) for each in wanted]

    @property
    def described(self) -> dict[str, Server]:
        """With those that are absent today, since a grant may still name their tools."""
        return {**self._declared, **self.servers}

    def offers(self) -> Iterator[Offer]:
        """A profile's own table has granted the others."""
        for name in sorted(self.imported.keys() - self._declared.keys()):
            place = f"{self.imported[name].source} {name}"
            witness = Witness(Source.USER, "profile", place, f"mcp.use {name}")
            yield Offer(Selection("mcp.use", {"server": name}, None), witness)

    def take_grant(self, witness: Witness) -> bool:
        """Whether this is `mcp:NAME SELECTION`, which is that server's and not the run's."""
        if not (parts := _SERVERS_GRANT.fullmatch(witness.span)):
            return False
        name = parts[1]
        if name in self.servers and not self.servers[name].url:
            self.flags.setdefault(name, []).append((parts[2], witness))
        else:
            local = ", ".join(k for k, server in self.servers.items() if server.command) or "none"
            self.notices.append(
                f"{printable(witness.place)} is not used: this run has no stdio MCP server "
                f"{quoted(name)}; it has {local}"
            )
        return True

    def settings(self, agent: str, key: str) -> Document:
        """What leads the agent to each server, under the name that the user knows it by."""
        tables = [agent_settings.nested(key, {name: _pipe(name) for name in self._complete})]
        for name, imported in self._of_agent.get(agent, ()):
            table = imported.kept | _pipe(name)
            for step in reversed(imported.place):
                table = {step: table}
            tables.append(table)
        document: Document = reduce(agent_settings.overlay, tables)
        return document

    def _add(self, imported: Imported) -> str:
        name = stem = re.sub(r"[^A-Za-z0-9_-]+", "-", imported.label).lstrip("_-")[:36] or "server"
        number = 1
        while name in self.servers:
            name = f"{stem}-{(number := number + 1)}"
        own, more = imported.definition.server, self._declared.get(name, Server())
        self.imported[name] = imported
        self.servers[name] = more.model_copy(
            update={
                "command": own.command,
                "url": own.url,
                "environment": own.environment | more.environment,
                "like": more.like or mcp_commands.description_of(own.command),
            }
        )
        return name


def _only_adds(table: Server) -> bool:
    """Whether it is for a server in an agent's settings, which this launch may not have."""
    return bool(table.model_fields_set) and not (table.command or table.url)


def _pipe(name: str) -> Document:
    return {"command": own_command() or "enforcer", "args": ["mcp", name]}
