"""The planner's part of a run's MCP servers: their sandboxes, pins, logins and paths."""

import base64
import errno
import hashlib
import json
import os
from collections.abc import Sequence

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.state import SERVER_PREFIX
from enforcer.config.files import Resolution, resolve_links
from enforcer.config.mcp import Server
from enforcer.config.mcp_operations import with_shipped_tools
from enforcer.config.mcp_settings import Definition
from enforcer.errors import EnforcerError
from enforcer.integrations.common.client_config import SPARE_PLACEHOLDER, RunSettings
from enforcer.integrations.registry import client_config
from enforcer.protocol import plan as launches
from enforcer.protocol.gateway import McpServer, ResolvedPath
from enforcer.protocol.plan import Launch, Offer, Plan
from enforcer.protocol.view_paths import shows, within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.guard.from_plan import policy_of
from enforcer.user.lib.guard.guard import preview
from enforcer.user.lib.planning import mcp_needs
from enforcer.user.lib.planning.launch import PreparedLaunch
from enforcer.user.lib.planning.mcp_import import Imported
from enforcer.user.lib.planning.mcp_logins import OwnLogins
from enforcer.user.lib.planning.mcp_servers import ServerPlanner, Start, offers_of
from enforcer.user.planner.logins import LoginStore
from enforcer.user.planner.mcp_logins import ServerLoginStore
from enforcer.user.planner.pins import Pin


class McpServers:
    def __init__(
        self, launch: Launch, prepared: PreparedLaunch, plan: Plan, forbidden: Sequence[str]
    ) -> None:
        self.for_gateway: dict[str, McpServer] = {}
        self.logins: dict[str, LoginStore] = {}
        self._launch = launch
        self._prepared = prepared
        self._plan = plan
        self._forbidden = forbidden
        self._dirs = prepared.hiding.dirs
        self._planner = ServerPlanner(
            launch, plan, prepared.profile.view, forbidden, prepared.hiding
        )
        self._pins: dict[str, Pin] = {}
        self._sandboxes: dict[str, launches.Server] = {}
        self._notices: list[str] = []
        self._in_root: list[str] = []
        for name, declared in prepared.roster.servers.items():
            self._add(name, _described(declared), prepared.roster.imported.get(name))

    def _add(self, name: str, server: Server, imported: Imported | None) -> None:
        pin = self._pins[name] = Pin(self._plan.home, name, server)
        definition = imported.definition if imported else Definition(server)
        line, problem = None, imported.problem if imported else None
        if server.url and not (server.credentials or "authorization" in definition.headers):
            files = [OwnLogins.of(self._plan.home), *filter(None, [imported and imported.logins])]
            label = imported.label if imported else name
            store = ServerLoginStore(label, server.url, files, definition.client)
            self.logins[SERVER_PREFIX + name] = store
        elif server.command:
            offers = self._offers(name, server)
            try:
                line = self._add_sandbox(name, server, offers, imported)
            except EnforcerError as error:
                if not imported:  # the user asked for it in this very launch
                    raise
                problem = str(error).removeprefix(f"mcp.{name}: ")
        if problem:
            self._notices.append(f"the MCP server {quoted(name)} cannot start: {problem}")
        elif definition.unset:
            unset = printable(", ".join(definition.unset))
            self._notices.append(
                f"the MCP server {quoted(name)} refers to {unset}, which is not set"
            )
        self.for_gateway[name] = McpServer(
            server=server,
            start=line,
            pin_path=pin.path,
            offered_path=pin.offered_path,
            headers=dict(definition.headers),
            secrets=definition.secrets if imported else [],
            has_login=SERVER_PREFIX + name in self.logins,
            problem=problem,
            if_it_exits=mcp_needs.if_it_exits(name, server),
        )

    def _offers(self, name: str, server: Server) -> list[Offer]:
        operations = BUILT_IN | {operation.name: operation for operation in self._plan.operations}
        flags, environment = self._prepared.roster.flags.get(name, ()), self._launch.environment
        return offers_of(name, server, operations, self._dirs, self._forbidden, environment, flags)

    def _add_sandbox(
        self, name: str, server: Server, offers: list[Offer], imported: Imported | None
    ) -> str:
        """Returns the line that starts it."""
        plan, caches = self._plan, self._prepared.profile.view.caches
        indexes, files = self._client_config(offers) if offers else ({}, {})
        server = server.model_copy(update={"environment": indexes | server.environment})
        server, needs = mcp_needs.of_any(
            server, offers, caches, self._prepared.cache_users, self._dirs
        )
        if imported:
            server, needs = mcp_needs.of_imported(server, needs, imported, plan, self._dirs)
        start = self._planner.start(name, server, needs)
        if any(offer.selection.operation == "connect" for offer in offers):
            # What it sends there is passed on as it is, and a real server would refuse this.
            given = plan.environment | start.variables
            spare = dict.fromkeys(name for name in given if given[name] == SPARE_PLACEHOLDER)
            start = start._replace(variables=start.variables | spare)
        sandbox = self._planner.sandbox(name, server, needs, start)
        if imported:
            self._notices += mcp_needs.unseen_paths(name, server, offers, sandbox.view, self._dirs)
            self._notices += mcp_needs.missing_package(name, server, needs, plan)
            self._in_root += [name] * (start.directory == "/")
        line = start_line(server, start)
        command = [*sandbox.command, hashlib.sha256(line.encode()).hexdigest()]
        view = sandbox.view.model_copy(update={"files": sandbox.view.files | files})
        self._sandboxes[name] = sandbox.model_copy(update={"command": command, "view": view})
        return line

    def _client_config(self, offers: list[Offer]) -> tuple[dict[str, str], dict[str, str]]:
        """The variables and files that lead a package client to the index that it is granted."""
        plan, view = self._plan, self._plan.view
        copies = {path: base64.b64decode(text) for path, text in view.files.items()}
        shown = {*view.visible, *view.layers, *view.links}
        # It has grants of its own, so it starts in / and the project has no say.
        settings = RunSettings(plan.home, plan.home, plan.environment, copies, shown)
        config = client_config(self._prepared.schemas, offers, [], "/", settings)
        files = {k: base64.b64encode(os.fsencode(v)).decode() for k, v in config.files.items()}
        return dict(config.environment), files

    def extended_plan(self) -> Plan:
        plan, planner = self._plan, self._planner
        notices = [*plan.notices, *planner.notices, *self._notices]
        if self._in_root:
            notices.append(
                "these MCP servers have secrets or grants, so they start in / and not in the "
                f"project: {', '.join(self._in_root)}"
            )
        changes = {
            "servers": self._sandboxes,
            "protected_paths": [*plan.protected_paths, *planner.code],
            "notices": notices,
        }
        return plan.model_copy(update=changes)

    def pin(self, name: str) -> Pin:
        if name not in self._pins:
            raise PermissionError(errno.EACCES, "no profile declares that server")
        return self._pins[name]

    def check_code(self, name: str) -> None:
        self._planner.recheck(name)

    def resolve(self, text: str, *, writes: bool) -> ResolvedPath:
        plan = self._plan
        text = plan.home + text[1:] if text.startswith("~/") else text
        path = "/" + os.path.normpath(os.path.join(plan.cwd, text)).lstrip("/")
        try:
            route = resolve_links(path)
        except OSError:
            route = Resolution(path, {})
        # A refusal quotes the path, and must not tell where links that the run cannot see lead.
        if all(map(self._is_seen, route.links)):
            path = route.real
        # As the broker will judge it, so that the right grant is the one that is lent.
        protection = preview(policy_of(plan), path) if writes and path != "/" else None
        anchor = protection.anchor if protection else None
        return ResolvedPath(path=path, protected_by=escape(anchor) + "/" if anchor else None)

    def _is_seen(self, path: str) -> bool:
        view = self._plan.view
        return shows(view.visible, path, self._plan.home) and not within_any(path, view.hidden)


def start_line(server: Server, start: Start) -> str:
    """For `inside/mcp_server.py`. Its digest is public, so a salt keeps the rest unguessable."""
    names = [name for scope in server.credentials for name in scope.variables]
    return json.dumps({**start._asdict(), "credentials": names, "salt": os.urandom(16).hex()})


def _described(declared: Server) -> Server:
    """Without the shipped entries whose tools the profile has all described anew."""
    server = with_shipped_tools(declared)
    return server.model_copy(update={"tools": [tool for tool in server.tools if tool.name]})
