"""Maps each path of the sandbox's view to what backs it, and so to where the broker must act."""

import os
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from enforcer.authority.kinds.path import leads_through
from enforcer.paths import is_within, lineage
from enforcer.protocol.mounts import OWN_DIRECTORY, SCRATCH, Roots
from enforcer.protocol.plan import Plan


class Zone(Enum):
    HOST = auto()  # a read-only bind of the host's file at the same path
    SCRATCH = auto()  # private, and gone with the run
    CACHE = auto()  # private, and kept for later runs
    SKELETON = auto()  # stands in for a host directory that the run does not see
    SYSTEM = auto()  # /proc, /sys, /dev and our own files
    HIDDEN = auto()


PRIVATE = (Zone.SCRATCH, Zone.CACHE, Zone.SKELETON)


class Layout:
    def __init__(self, plan: Plan, roots: Roots, forbidden: Sequence[str]) -> None:
        self.view = roots.view
        self.backing = roots.backing
        self.scratch_device = os.fstat(roots.backing).st_dev
        self.home = plan.home
        self._forbidden = set(forbidden)
        self._home_names = set(plan.view.home_names)
        self._zones = dict.fromkeys(("/proc", "/sys", "/dev", OWN_DIRECTORY), Zone.SYSTEM)
        self._zones |= dict.fromkeys((*SCRATCH, plan.home), Zone.SCRATCH)
        self._zones |= dict.fromkeys(plan.view.persistent, Zone.CACHE)
        self.mount_points = set(self._zones)
        self._secrets = set(plan.view.secrets)
        self._masked: set[str] = set()
        self._last_public_directory: str | None = None  # a directory known to be no secret
        self._granted: set[str] = set()
        layers = set(plan.view.layers)
        # Sorted, since a layer can lie in what is shown, and what is shown in a layer.
        for path in sorted({*plan.view.visible, *plan.view.missing_trees, *layers, "/etc"}):
            self.show(path)
            if path in layers:
                self._zones[path] = Zone.CACHE
        for path in (plan.home, plan.cwd):
            self.add_skeleton(path)
        self.hide((*plan.view.hidden, *forbidden))

    def hide(self, paths: Sequence[str]) -> None:
        """Records these masks.

        Call it after each `show`, which may have brought a secret into view.
        """
        self._masked.update(paths)
        self._zones |= dict.fromkeys(paths, Zone.HIDDEN)
        # In scratch, the name of a secret is the run's own, such as its ~/.npmrc.
        exposed = [path for path in self._secrets if self.zone(path) in (Zone.HOST, Zone.SKELETON)]
        self._zones |= dict.fromkeys(exposed, Zone.HIDDEN)

    def is_secret(self, path: str) -> bool:
        """Whether the host's file at this path, or a directory above it, is hidden from the run."""
        directory = path.rpartition("/")[0]
        if directory != self._last_public_directory:
            if any(step in self._secrets or step in self._forbidden for step in lineage(directory)):
                return True
            self._last_public_directory = directory
        return path in self._secrets or path in self._forbidden

    def secrets_below(self, directory: str) -> list[str]:
        return [path for path in (*self._secrets, *self._forbidden) if is_within(path, directory)]

    def update_secrets(self, added: Sequence[str], named: Sequence[str]) -> None:
        self._last_public_directory = None
        self._secrets.update(added)
        self._secrets.difference_update(named)
        for path in named:
            if self._zones.get(path) is Zone.HIDDEN and path not in self._masked:
                del self._zones[path]
        for pattern in self._granted if added else ():
            self._hide_covered(pattern, added)

    def hide_granted_secrets(self, pattern: str) -> None:
        """A grant makes a path in scratch refer to the host's file, which may be a secret."""
        self._granted.add(pattern)
        self._hide_covered(pattern, self._secrets)

    def _hide_covered(self, pattern: str, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if leads_through(pattern, secret):
                self._zones[secret] = Zone.HIDDEN

    def show(self, path: str) -> None:
        """Records that the host's path is now mounted in the view."""
        self.add_skeleton(os.path.dirname(path))
        for covered in [other for other in self._zones if is_within(other, path)]:
            if self._zones[covered] in PRIVATE:
                del self._zones[covered]
        self._zones[path] = Zone.HOST
        below = {other for other in self.mount_points if is_within(other, path)}
        self.mount_points -= {each for each in below if self._zones.get(each) is Zone.HOST}
        # A file that is shown over its mask can be replaced, which takes both mounts off.
        if not (self.zone(os.path.dirname(path)) is Zone.HOST and os.path.isfile(path)):
            self.mount_points.add(path)

    def unshow(self, path: str) -> None:
        """Treats a file that is mounted on its own as part of its private directory again."""
        self._zones.pop(path, None)
        self.mount_points.discard(path)

    def add_skeleton(self, directory: str) -> None:
        """Marks a directory that looks like the host's, so a write there is not silently lost."""
        for path in lineage(directory):
            parent, _, name = path.rpartition("/")
            is_dot_directory = parent == self.home and name.startswith(".")
            if self._zones.get(parent) is Zone.SCRATCH and not is_dot_directory:
                self._zones.setdefault(path, Zone.SKELETON)

    def zone(self, path: str) -> Zone:
        zones, name = self._zones, ""
        while (zone := zones.get(path)) is None:
            path, _, name = path.rpartition("/")
            if not path:
                return Zone.SKELETON
        if zone is Zone.SCRATCH and path == self.home and name[:1] not in ("", "."):
            return Zone.SCRATCH if name in self._home_names else Zone.SKELETON
        return zone

    def may_be_named(self, path: str) -> bool:
        """Whether a grant at launch would bring this hidden path into view."""
        return self._forbidden.isdisjoint(lineage(path))

    def private_root(self, path: str) -> int:
        """The root through which to change a private path so that the sandbox sees the change."""
        return self.view if self.zone(path) is Zone.CACHE else self.backing
