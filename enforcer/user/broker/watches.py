"""The broker's one inotify instance. A user may have only 128."""

import contextlib
import os

from enforcer.kernel import inotify
from enforcer.kernel.files import reopening_path


class Watches:
    def __init__(self) -> None:
        self.descriptor: int | None = None  # once there is something to watch
        # Paths that were created or removed. An empty one means that anything may have changed.
        self.changed: set[str] = set()
        # By watch, how often a writer closed the file. Two at the same instant can count as one.
        self.closes: dict[int, int] = {}
        self._directories: dict[int, str] = {}
        self._parents: dict[int, int] = {}  # by a file's watch, that of its directory

    def add_directory(self, directory: str, events: int) -> None:
        """Ignores a missing directory, so watch its parent too."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            self._directories[self._add(directory, events | inotify.IN_ONLYDIR)] = directory

    def add_file(self, node: int, directory: str) -> int:
        """The kernel merges equal events that are unread. The directory's keep them apart."""
        number = self._add(reopening_path(node), inotify.IN_CLOSE_WRITE)
        self.closes[number] = 0
        try:
            events = inotify.IN_CLOSE_WRITE | inotify.IN_ONLYDIR
            self._parents[number] = self._add(directory, events)
        except OSError:
            self.remove_file(number)
            raise
        return number

    def remove_file(self, number: int) -> None:
        del self.closes[number]
        self._remove(number)
        parent = self._parents.pop(number, None)
        if parent and parent not in self._directories and parent not in self._parents.values():
            self._remove(parent)

    def read(self) -> None:
        for number, event, name in inotify.events(self.descriptor) if self.descriptor else ():
            if number in self.closes:
                self.closes[number] += 1
            elif event & inotify.IN_CLOSE_WRITE:
                continue
            elif name and number in self._directories:
                self.changed.add(os.path.join(self._directories[number], name))
            elif number == inotify.OVERFLOW or number in self._directories:
                self._directories.pop(number, None)
                self.changed.add("")

    def _add(self, path: str, events: int) -> int:
        self.descriptor = self.descriptor or inotify.create()
        return inotify.watch(self.descriptor, path, events)

    def _remove(self, number: int) -> None:
        if self.descriptor:
            with contextlib.suppress(OSError):  # it went with its file
                inotify.unwatch(self.descriptor, number)
