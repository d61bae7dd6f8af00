"""What a run may keep, and what gives way when there is no more room."""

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
# Tools make what lies in these again.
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


class Worth(Enum):
    SMALL = auto()
    LARGE = auto()
    BUILT = auto()
    GENERATED = auto()
    # The run wrote these, and the user may have edited them since. Each has an allowance apart.
    SMALL_REWRITE = auto()
    LARGE_REWRITE = auto()


_LIMITS = {
    Worth.SMALL: QUOTA + (256 << 20),
    Worth.LARGE: QUOTA,
    Worth.BUILT: QUOTA,
    Worth.GENERATED: QUOTA,
    Worth.SMALL_REWRITE: 64 << 20,
    Worth.LARGE_REWRITE: 192 << 20,
}
# What gives way to each, in this order.
_YIELDING = {
    Worth.SMALL: (Worth.GENERATED, Worth.BUILT),
    Worth.LARGE: (Worth.GENERATED, Worth.BUILT),
    Worth.BUILT: (Worth.GENERATED,),
}
REWRITES = (Worth.SMALL_REWRITE, Worth.LARGE_REWRITE)
_SMALL_KEEP_FREE = store.KEEP_FREE // 2


def tool_worth(path: str, base: str) -> Worth | None:
    """If a tool can probably make it again. The project itself may lie in a `build`."""
    names = set(path.removeprefix(base + "/").split("/")[:-1])
    return Worth.GENERATED if names & _GENERATED else Worth.BUILT if names & _BUILT else None


class Quota:
    def __init__(self, directory: int, on_eviction: Callable[[str, OSError], None]) -> None:
        self._directory = directory
        self._on_eviction = on_eviction
        self._used: Counter[Worth | None] = Counter()  # None stands for all but the rewrites
        # Path, content name and size.
        self._evictable: dict[Worth, list[tuple[str, str, int]]] = {
            worth: [] for worth in _YIELDING[Worth.SMALL]
        }
        self._evictable_size: Counter[Worth] = Counter()
        # The run's other sandboxes draw on the same quota.
        for name in os.listdir(directory):
            with contextlib.suppress(FileNotFoundError):
                self._used[None] += os.lstat(name, dir_fd=directory).st_size + _BLOCK

    def is_spent(self, worth: Worth, size: int) -> bool:
        """Even if all that can give way did."""
        return self._used[_account(worth)] - self._spare(worth) + size + _BLOCK > _LIMITS[worth]

    def require(self, worth: Worth, size: int) -> None:
        error = OSError(errno.EDQUOT, f"the quota of {QUOTA >> 20} MiB was exceeded")
        if self.is_spent(worth, size):
            raise error
        while self._used[_account(worth)] + size + _BLOCK > _LIMITS[worth]:
            self._evict(worth, error)

    def require_room(self, worth: Worth, size: int) -> None:
        """On the disk, for a copy."""
        is_small = worth in (Worth.SMALL, Worth.SMALL_REWRITE)
        keep_free = _SMALL_KEEP_FREE if is_small else store.KEEP_FREE
        while True:
            try:
                store.require_room(self._directory, size, keep_free)
                return
            except OSError as error:
                if self._spare(worth) < size:
                    raise
                self._evict(worth, error)

    def charge(self, worth: Worth, path: str, name: str, size: int) -> None:
        self._used[_account(worth)] += size + _BLOCK
        if worth in self._evictable:
            self._evictable[worth].append((path, name, size + _BLOCK))
            self._evictable_size[worth] += size + _BLOCK

    def _spare(self, worth: Worth) -> int:
        return sum(self._evictable_size[each] for each in _YIELDING.get(worth, ()))

    def _evict(self, worth: Worth, cause: OSError) -> None:
        lesser = next(each for each in _YIELDING[worth] if self._evictable[each])
        path, name, size = self._evictable[lesser].pop()
        self._used[None] -= size
        self._evictable_size[lesser] -= size
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._directory)
            self._on_eviction(path, cause)


def _account(worth: Worth) -> Worth | None:
    return worth if worth in REWRITES else None
