"""The first program in a stdio server's sandbox. It reads two JSON lines, then execs the server.

The first has the command, its directory and its variables, and the second its credentials. Both
come from the gateway, so they never pass through the monitor. The gateway must not choose what
runs, so the planner gives the first line's SHA-256 as this program's argument.
"""

import hashlib
import json
import os
import signal
import sys


def main() -> None:
    line = _read_line()
    if hashlib.sha256(line).hexdigest() != sys.argv[1]:
        sys.exit("the gateway sent a command other than the planned one")
    start, credentials = json.loads(line), json.loads(_read_line())
    if not set(credentials) <= set(start["credentials"]):
        sys.exit("the gateway sent a variable other than the planned ones")
    command, directory = start["command"], start["directory"]
    given = os.environ | start["variables"] | credentials | {"PWD": directory}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(directory)
        os.execvpe(command[0], command, {k: v for k, v in given.items() if v is not None})
    except OSError as error:
        sys.exit(f"cannot run {command[0]!a}: {error.strerror}")


def _read_line() -> bytes:
    """A byte at a time, since all that follows is for the server."""
    line = bytearray()
    while (byte := os.read(0, 1)) not in (b"", b"\n"):
        line += byte
    return bytes(line)


if __name__ == "__main__":
    main()
