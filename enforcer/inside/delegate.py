"""`enforcer delegate`, inside a run. It relays its command's I/O, as `enforcer run` does."""

import argparse
import json
import os

from enforcer.errors import OWN_FAILURE, EnforcerError
from enforcer.inside import monitor_client
from enforcer.protocol.wire import MAX_FROM_SANDBOX, ChannelClosed
from enforcer.text import quoted
from enforcer.user.lib.terminal import streams
from enforcer.user.lib.terminal.relay import Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import sandbox


def main(arguments: list[str]) -> int:
    streams.fill_closed()
    parser = argparse.ArgumentParser(
        prog="enforcer delegate",
        usage="%(prog)s [--grant SELECTION]... -- COMMAND...",
        description="Run COMMAND in a sandbox of its own, with only the authority that you hand "
        "on. It spends your budget, and ends when you do.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--grant",
        metavar="SELECTION",
        action="append",
        default=[],
        help="part of what `enforcer lease list` shows; may be repeated",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    try:
        options = parser.parse_args(arguments)
    except SystemExit as stop:
        return OWN_FAILURE if stop.code else 0  # 2 could be the command's own status
    command = _command(options.command, bool(options.grant))
    try:
        cwd = os.getcwd()
    except OSError as error:
        raise EnforcerError(f"cannot find the current directory: {error.strerror}") from error
    os.umask(umask := os.umask(0o077))
    layout = streams.StreamLayout()
    request: sandbox.Delegate = {
        "type": "delegate",
        "command": command,
        "grants": options.grant,
        "cwd": cwd,
        "environment": dict(os.environ),
        "umask": umask,
        "streams": layout.describe(),
    }
    if len(json.dumps(request)) > MAX_FROM_SANDBOX:
        raise EnforcerError(
            f"the command and its environment are longer than {MAX_FROM_SANDBOX // 1024} KiB; "
            "pass long text on standard input"
        )
    monitor = monitor_client.connect()
    try:
        monitor.send(request)
    except ChannelClosed as error:
        raise EnforcerError("the run's monitor did not accept the request") from error
    relay = Relay(monitor, layout, quiet=True, nested=True)
    status = relay.run()
    relay.pass_on_interrupt(status)
    return status


def _command(words: list[str], has_grants: bool) -> list[str]:
    if words[:1] == ["--"]:
        words = words[1:]
    elif has_grants and "--" in words:
        raise EnforcerError(
            f"{quoted(words[0])} is not an option: quote a whole selection, "
            "as in --grant 'write out.csv', and put -- before the command"
        )
    if not words:
        raise EnforcerError("no command was given; see `enforcer delegate --help`")
    return words
