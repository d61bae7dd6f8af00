"""Opens the directory entry for a change: through the door on the host, or in private storage."""

from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Authorization, Change, Door


class DirentOpener:
    def __init__(self, layout: Layout, door: Door) -> None:
        self._layout = layout
        self._door = door

    def enter(self, path: str, auth: Authorization, change: Change) -> Dirent:
        """Opens the entry at which the sandbox will see the change."""
        if self._layout.zone(path) is Zone.HOST:
            return self._door.enter(path, auth, change)
        return self.private(path)

    def private(self, path: str) -> Dirent:
        return Dirent.at(self._layout.private_root(path), path)
