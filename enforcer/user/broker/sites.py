"""Where a change is made: on the host, through the door, or in the run's private files."""

from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.lib.guard.door import Change, Door, Warrant
from enforcer.user.lib.guard.site import Site


class Sites:
    def __init__(self, layout: Layout, door: Door) -> None:
        self._layout = layout
        self._door = door

    def enter(self, path: str, warrant: Warrant, change: Change) -> Site:
        """The place at which the sandbox will see the change."""
        if self._layout.zone(path) is Zone.HOST:
            return self._door.enter(path, warrant, change)
        return self.private(path)

    def private(self, path: str) -> Site:
        return Site.at(self._layout.private_root(path), path)
