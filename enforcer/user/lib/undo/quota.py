"""Limits the size of a run's undo data, and evicts the least valuable content first."""

import contextlib
import errno
import os
from collections import Counter
from collections.abc import Callable
from enum import Enum, auto

from enforcer.user.lib.undo import store

QUOTA = 1 << 30
LARGE = 1 << 20  # a file above this size
_BLOCK = 4096
# Tools can regenerate what is in these directories.
_GENERATED = frozenset(
    {
        "node_modules",
        "site-packages",
        "__pycache__",
        ".venv",
        ".tox",
        ".nox",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".cache",
        ".gradle",
        ".next",
        ".terraform",
    }
)
_BUILT = frozenset({"build", "dist", "target"})  # as a rule; some projects have source there


class Priority(Enum):
    SMALL = auto()
    LARGE = auto()
    BUILT = auto()
    GENERATED = auto()
    # The run wrote these, and the user may have edited them since. Each has its own limit.
    SMALL_REWRITE = auto()
    LARGE_REWRITE = auto()


_LIMITS = {
    Priority.SMALL: QUOTA + (256 << 20),
    Priority.LARGE: QUOTA,
    Priority.BUILT: QUOTA,
    Priority.GENERATED: QUOTA,
    Priority.SMALL_REWRITE: 64 << 20,
    Priority.LARGE_REWRITE: 192 << 20,
}
# What may be evicted to make room for each priority, in this order.
_EVICTS = {
    Priority.SMALL: (Priority.GENERATED, Priority.BUILT),
    Priority.LARGE: (Priority.GENERATED, Priority.BUILT),
    Priority.BUILT: (Priority.GENERATED,),
}
REWRITES = (Priority.SMALL_REWRITE, Priority.LARGE_REWRITE)
_SMALL_KEEP_FREE = store.KEEP_FREE // 2


def tool_output_priority(path: str, base: str) -> Priority | None:
    """The priority of a file that a tool can probably regenerate, or None. Only names below `base`
    count, since the project itself may lie in a `build`."""
    names = set(path.removeprefix(base + "/").split("/")[:-1])
    return Priority.GENERATED if names & _GENERATED else Priority.BUILT if names & _BUILT else None


class Quota:
    def __init__(self, directory: int, on_eviction: Callable[[str, OSError], None]) -> None:
        self._directory = directory
        self._on_eviction = on_eviction
        self._used: Counter[Priority | None] = Counter()  # None stands for all but the rewrites
        # Path, content name and size.
        self._evictable: dict[Priority, list[tuple[str, str, int]]] = {
            priority: [] for priority in _EVICTS[Priority.SMALL]
        }
        self._evictable_size: Counter[Priority] = Counter()
        # The run's other sandboxes draw on the same quota.
        for name in os.listdir(directory):
            with contextlib.suppress(FileNotFoundError):
                self._used[None] += os.lstat(name, dir_fd=directory).st_size + _BLOCK

    def is_spent(self, priority: Priority, size: int) -> bool:
        """Whether `size` would exceed the limit even after every possible eviction."""
        return (
            self._used[_account(priority)] - self._evictable_bytes(priority) + size + _BLOCK
            > _LIMITS[priority]
        )

    def require(self, priority: Priority, size: int) -> None:
        error = OSError(errno.EDQUOT, f"the quota of {QUOTA >> 20} MiB was exceeded")
        if self.is_spent(priority, size):
            raise error
        while self._used[_account(priority)] + size + _BLOCK > _LIMITS[priority]:
            self._evict(priority, error)

    def require_room(self, priority: Priority, size: int) -> None:
        """Makes sure that the disk has room for a copy, by eviction if need be."""
        is_small = priority in (Priority.SMALL, Priority.SMALL_REWRITE)
        keep_free = _SMALL_KEEP_FREE if is_small else store.KEEP_FREE
        while True:
            try:
                store.require_room(self._directory, size, keep_free)
                return
            except OSError as error:
                if self._evictable_bytes(priority) < size:
                    raise
                self._evict(priority, error)

    def charge(self, priority: Priority, path: str, name: str, size: int) -> None:
        self._used[_account(priority)] += size + _BLOCK
        if priority in self._evictable:
            self._evictable[priority].append((path, name, size + _BLOCK))
            self._evictable_size[priority] += size + _BLOCK

    def _evictable_bytes(self, priority: Priority) -> int:
        return sum(self._evictable_size[each] for each in _EVICTS.get(priority, ()))

    def _evict(self, priority: Priority, cause: OSError) -> None:
        lesser = next(each for each in _EVICTS[priority] if self._evictable[each])
        path, name, size = self._evictable[lesser].pop()
        self._used[None] -= size
        self._evictable_size[lesser] -= size
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._directory)
            self._on_eviction(path, cause)


def _account(priority: Priority) -> Priority | None:
    return priority if priority in REWRITES else None
