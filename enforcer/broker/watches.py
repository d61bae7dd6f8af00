"""The broker's one inotify instance. A user may have only 128."""

import os
from collections.abc import Iterator

from enforcer.kernel import inotify


class Watches:
    def __init__(self) -> None:
        self.descriptor: int | None = None  # once there is something to watch
        self._directories: dict[int, str] = {}

    def add_directory(self, directory: str, events: int) -> None:
        """A missing one is passed over: watch the directory above it too."""
        self.descriptor = self.descriptor or inotify.create()
        try:
            number = inotify.watch(self.descriptor, directory, events | inotify.IN_ONLYDIR)
        except (FileNotFoundError, NotADirectoryError):
            return
        self._directories[number] = directory

    def wake_on_close(self, path: str) -> None:
        """Makes the descriptor readable when a writer next closes the file."""
        self.descriptor = self.descriptor or inotify.create()
        inotify.watch(self.descriptor, path, inotify.IN_CLOSE_WRITE | inotify.IN_ONESHOT)

    def paths(self) -> Iterator[str]:
        """Those that came or went. An empty one means that anything may have changed."""
        for number, name in inotify.events(self.descriptor) if self.descriptor else ():
            if name and number in self._directories:
                yield os.path.join(self._directories[number], name)
            elif number == inotify.OVERFLOW or self._directories.pop(number, "") != "":
                yield ""
