"""Sets the variables by which programs find the user's ssh-agent and display."""

import os
import re
import socket
import stat
import struct
from collections.abc import Iterator, Mapping

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import NOWHERE, Selection, as_flag, spell
from enforcer.config.files import read_start
from enforcer.errors import EnforcerError
from enforcer.protocol.plan import Plan
from enforcer.user.lib.planning import run_sight
from enforcer.user.lib.planning.provenance import trusted_path

MAX_AUTHORITY_BYTES = 1024 * 1024
_AUTHORITY = "/run/enforcer/Xauthority"
_DISPLAY = re.compile(r"(unix|localhost|127\.0\.0\.1|):([0-9]{1,5})(\.[0-9]+)?")
_X_PORT = 6000
_FAMILY_LOCAL, _FAMILY_WILD = 256, 65535


def apply(plan: Plan, environment: Mapping[str, str]) -> Plan:
    """What a profile sets or passes is left as it is."""
    granted, files, variables = granted_endpoints(plan), {}, {}
    # Set even with no grant, so that a refusal names the socket, and a later grant works.
    if agent := _socket_at(environment.get("SSH_AUTH_SOCK", "")):
        variables["SSH_AUTH_SOCK"] = agent
    if name := environment.get("WAYLAND_DISPLAY"):
        wayland = _socket_at(os.path.join(environment.get("XDG_RUNTIME_DIR", ""), name))
        if wayland and wayland in granted:
            variables["WAYLAND_DISPLAY"] = wayland
    display = _DISPLAY.fullmatch(environment.get("DISPLAY", ""))
    if display and not granted.isdisjoint(_x_endpoints(display[1], int(display[2]))):
        variables["DISPLAY"] = display[0]
        authority = environment.get("XAUTHORITY") or f"{plan.home}/.Xauthority"
        if cookies := _cookies(authority, display[2].encode()):
            files[_AUTHORITY], variables["XAUTHORITY"] = cookies, _AUTHORITY
    unset = {name: value for name, value in variables.items() if name not in plan.environment}
    return run_sight.extended(plan, files, unset, []) if unset else plan


def granted_endpoints(plan: Plan) -> set[str]:
    return {
        selection.patterns["endpoint"]
        for selection, _ in plan.offers
        if selection.operation == "connect" and not selection.selectors
    }


def grant_flag(path: str) -> str:
    selection = Selection("connect", {"endpoint": escape(path)}, uses=None)
    return as_flag(spell(selection, BUILT_IN["connect"], NOWHERE))


def how_to_grant_ssh_agent(plan: Plan, environment: Mapping[str, str]) -> str | None:
    """None if it is granted."""
    agent = _socket_at(environment.get("SSH_AUTH_SOCK", ""))
    if agent is None:
        return "put the key in an ssh-agent, and grant `connect` to its socket"
    return None if agent in granted_endpoints(plan) else f"add {grant_flag(agent)}"


def _socket_at(path: str) -> str | None:
    """Its real path, which is what a grant holds."""
    try:
        is_socket = os.path.isabs(path) and stat.S_ISSOCK(os.stat(path).st_mode)
        return trusted_path(path) if is_socket else None
    except (OSError, EnforcerError):
        return None


def _x_endpoints(host: str, number: int) -> list[str]:
    if host in ("", "unix"):
        return [os.path.realpath(f"/tmp/.X11-unix/X{number}")]
    return [f"{name}:{_X_PORT + number}" for name in ("localhost", "127.0.0.1")]  # ssh -X


def _cookies(authority: str, number: bytes) -> bytes:
    """This display's entries of an X authority file. It also holds those of other displays."""
    try:
        entries = list(_entries(read_start(trusted_path(authority), MAX_AUTHORITY_BYTES)))
    except (OSError, EnforcerError, struct.error):
        return b""
    here = socket.gethostname().encode()
    return b"".join(
        struct.pack(">H", family) + b"".join(struct.pack(">H", len(f)) + f for f in fields)
        for family, fields in entries
        if fields[1] in (number, b"")
        and (family == _FAMILY_WILD or (family, fields[0]) == (_FAMILY_LOCAL, here))
    )


def _entries(content: bytes) -> Iterator[tuple[int, list[bytes]]]:
    """Each has a family, then an address, a display's number, a scheme and a cookie."""
    at = 0
    while at < len(content):
        (family,), fields, at = struct.unpack_from(">H", content, at), [], at + 2
        for _ in range(4):
            (size,) = struct.unpack_from(">H", content, at)
            fields.append(content[at + 2 : at + 2 + size])
            at += 2 + size
        yield family, fields
