"""`enforcer mcp NAME`, inside a run: a pipe to the gateway, which does all the checking."""

import contextlib
import json
import os
import socket
import sys
import threading

from enforcer.errors import EnforcerError
from enforcer.locations import RUN_SOCKET
from enforcer.protocol.addresses import MCP_ADDRESS

USAGE = """\
usage: enforcer mcp NAME
       enforcer mcp login|logout NAME [--help] ...

Inside a run, speak MCP on standard input and output with a server of your agent's settings, or
one that a profile declares as [mcp.NAME]. Give this to an MCP client as the server's command.

Outside a run, log in to a remote server with OAuth, or forget that login."""
_PIECE = 256 * 1024


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    # Outside a run, the gateway's address would be somebody else's.
    is_inside = os.path.exists(RUN_SOCKET)
    if len(arguments) != 1 or (arguments[0] in ("login", "logout") and not is_inside):
        print(USAGE, file=sys.stderr)
        return 2
    if not is_inside:
        raise EnforcerError("this command works only inside `enforcer run`")
    try:
        gateway = socket.create_connection(MCP_ADDRESS)
    except OSError as error:
        raise EnforcerError("no profile of this run declares an MCP server, [mcp.NAME]") from error
    gateway.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        gateway.sendall(json.dumps({"server": arguments[0]}).encode() + b"\n")
        answers = gateway.makefile("rb")
        if refusal := json.loads(answers.readline()).get("refusal"):
            raise EnforcerError(refusal)
        threading.Thread(target=_pass_input, args=[gateway], daemon=True).start()
        while piece := answers.read1(_PIECE):
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
    except (ConnectionResetError, ValueError) as error:
        raise EnforcerError("the gateway ended the connection") from error
    return 0


def _pass_input(gateway: socket.socket) -> None:
    with contextlib.suppress(OSError):
        try:
            while piece := os.read(0, _PIECE):
                gateway.sendall(piece)
        finally:
            gateway.shutdown(socket.SHUT_WR)
