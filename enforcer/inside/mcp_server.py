"""The first program in a stdio server's sandbox. It reads one JSON line, then execs the server.

The line has the command, its directory and its variables. It comes straight from the gateway, so
the credentials in it never pass through root.
"""

import json
import os
import signal
import sys


def main() -> None:
    line = bytearray()
    # A byte at a time, since all that follows the line is for the server.
    while (byte := os.read(0, 1)) not in (b"", b"\n"):
        line += byte
    command, directory, variables = json.loads(line)
    given = os.environ | variables | {"PWD": directory}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(directory)
        os.execvpe(command[0], command, {k: v for k, v in given.items() if v is not None})
    except OSError as error:
        sys.exit(f"cannot run {command[0]!a}: {error.strerror}")


if __name__ == "__main__":
    main()
