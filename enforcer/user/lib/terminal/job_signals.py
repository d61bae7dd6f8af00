"""Signals our whole job, as the terminal would, even after we have dropped root."""

import fcntl
import os


class JobSignaller:
    """Create it while still root. A script under sudo is root's, so a later `kill` would skip it.

    The kernel sends a file's I/O signal with the rights of whoever set its owner. So this pipe
    keeps root's right to signal our process group, and no other right.
    """

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe()
        fcntl.fcntl(self._reading, fcntl.F_SETOWN, -os.getpgrp())

    def signal(self, number: int) -> None:
        fcntl.fcntl(self._reading, fcntl.F_SETSIG, number)
        fcntl.fcntl(self._reading, fcntl.F_SETFL, os.O_ASYNC)
        try:
            os.write(self._writing, b"\0")
        finally:
            fcntl.fcntl(self._reading, fcntl.F_SETFL, 0)  # Or closing the pipe would signal too.
            os.read(self._reading, 1)
