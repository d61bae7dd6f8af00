"""The command's standard streams: a fresh pty or fresh pipes, never the caller's own."""

import fcntl
import os
import termios
from typing import NamedTuple

from enforcer.protocol.plan import Streams, Terminal


class Ends(NamedTuple):
    outer: dict[str, int]  # for the client, by name
    inner: tuple[int, int, int]
    terminal: int | None


def create(streams: Streams) -> Ends:
    """Also makes the pty this session's controlling terminal."""
    outer: dict[str, int] = {}
    terminal = None
    if streams.terminal:
        outer["pty"], terminal = _new_terminal(streams.terminal)
    inner: list[int] = []
    for name in ("stdin", "stdout", "stderr"):
        kind = getattr(streams, name)
        if kind == "stdout":
            inner.append(inner[1])
        elif kind == "pty" and terminal is not None:
            inner.append(terminal)
        else:
            reading, writing = os.pipe()
            outer[name] = writing if name == "stdin" else reading
            inner.append(reading if name == "stdin" else writing)
    return Ends(outer, (inner[0], inner[1], inner[2]), terminal)


def _new_terminal(settings: Terminal) -> tuple[int, int]:
    master, terminal = os.openpty()
    attributes: list[int | list[int]] = [*settings.attributes, settings.control_characters]
    termios.tcsetattr(terminal, termios.TCSANOW, attributes)
    termios.tcsetwinsize(terminal, (settings.rows, settings.columns))
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    return master, terminal
