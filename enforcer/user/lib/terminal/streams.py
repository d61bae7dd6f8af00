"""Looks at our three standard streams, so that the run gets ones of the same kind."""

import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client


def fill_closed() -> None:
    """Put /dev/null on closed standard descriptors, or a socket of ours would land there."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    os.close(descriptor)


def in_foreground(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return True  # It is not our controlling terminal, so job control does not apply.


def _device(terminal: int) -> int | None:
    """None for the controlling terminal, which has a second device number as /dev/tty."""
    try:
        os.tcgetpgrp(terminal)
    except OSError:
        return os.fstat(terminal).st_rdev
    return None


class StreamLayout:
    def __init__(self) -> None:
        files = [os.fstat(descriptor) for descriptor in range(3)]
        terminals = [descriptor for descriptor in range(3) if os.isatty(descriptor)]
        # A run has one pty. A stream that leads to a second terminal gets a pipe.
        self.on_terminal = [one for one in terminals if _device(one) == _device(terminals[0])]
        self.stderr_is_stdout = os.path.samestat(files[1], files[2])
        # Otherwise we may be in a pipeline, whose other programs read the terminal too.
        self.exclusive = self.on_terminal[:2] == [0, 1]
        # Whoever reads our pipes may print what it gets.
        pipes = [stat.S_ISFIFO(f.st_mode) or stat.S_ISSOCK(f.st_mode) for f in files]
        self.piped = any(pipes)
        # A program writes our input and may read our output, as an editor does with an agent.
        self.may_be_editor = pipes[0] and 1 not in self.on_terminal

    def describe(self) -> "client.Streams":
        kinds: list[client.StreamKind] = [
            "pty" if descriptor in self.on_terminal else "pipe" for descriptor in range(3)
        ]
        streams: client.Streams = {"stdin": kinds[0], "stdout": kinds[1], "stderr": kinds[2]}
        if self.stderr_is_stdout and streams["stderr"] == "pipe":
            streams["stderr"] = "stdout"
        if self.on_terminal:
            streams["terminal"] = self._describe_terminal(self.on_terminal[0])
        return streams

    def _describe_terminal(self, terminal: int) -> "client.Terminal":
        import termios

        *attributes, characters = termios.tcgetattr(terminal)
        if not (self.exclusive and in_foreground(terminal)):
            # These may be temporary modes of a shell's line editor or of a pager.
            attributes[0] |= termios.ICRNL
            attributes[1] |= termios.OPOST | termios.ONLCR
            attributes[3] |= termios.ICANON | termios.ECHO | termios.ISIG
        columns, rows = os.get_terminal_size(terminal)
        return {
            "rows": rows,
            "columns": columns,
            "attributes": attributes,
            "control_characters": [c if isinstance(c, int) else ord(c) for c in characters],
        }
