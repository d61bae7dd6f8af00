"""The planner's part of a run's MCP servers: their sandboxes, their pins and their paths."""

import errno
import hashlib
import json
import os
from collections.abc import Sequence

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.config.files import Resolution, resolve_links
from enforcer.config.mcp import Server
from enforcer.config.mcp_operations import with_shipped_tools
from enforcer.protocol.gateway import McpServer, ResolvedPath
from enforcer.protocol.plan import Launch, Plan
from enforcer.protocol.view_paths import shows, within_any
from enforcer.user.lib.guard.from_plan import policy_of
from enforcer.user.lib.guard.guard import preview
from enforcer.user.lib.planning.launch import PreparedLaunch
from enforcer.user.lib.planning.mcp_servers import ServerPlanner, Start
from enforcer.user.planner.pins import Pin


class McpServers:
    def __init__(
        self, launch: Launch, prepared: PreparedLaunch, plan: Plan, forbidden: Sequence[str]
    ) -> None:
        operations = BUILT_IN | {operation.name: operation for operation in plan.operations}
        profile = prepared.profile
        planner = ServerPlanner(launch, plan, profile.view, operations, forbidden, prepared.hiding)
        self.for_gateway: dict[str, McpServer] = {}
        self._planner = planner
        self._plan = plan
        self._pins: dict[str, Pin] = {}
        self._sandboxes = {}
        for name, declared in profile.mcp.items():
            server, line = _described(declared), None
            if server.command:
                start = planner.start(name, server)
                sandbox, line = planner.sandbox(name, server, start), start_line(server, start)
                command = [*sandbox.command, hashlib.sha256(line.encode()).hexdigest()]
                self._sandboxes[name] = sandbox.model_copy(update={"command": command})
            pin = self._pins[name] = Pin(plan.home, name, server)
            self.for_gateway[name] = McpServer(
                server=server, start=line, pin_path=pin.path, offered_path=pin.offered_path
            )

    def extended_plan(self) -> Plan:
        plan, planner = self._plan, self._planner
        changes = {
            "servers": self._sandboxes,
            "protected_paths": [*plan.protected_paths, *planner.code],
            "notices": [*plan.notices, *planner.notices],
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
