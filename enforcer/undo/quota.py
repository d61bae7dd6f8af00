"""What a run may keep, and what gives way when there is no more room."""

import contextlib
import errno
import os
from collections import Counter
from collections.abc import Callable
from enum import Enum, auto

from enforcer.undo import store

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
        "build",
        "dist",
        "target",
    }
)


class Worth(Enum):
    SMALL = auto()
    LARGE = auto()
    GENERATED = auto()
    # The run wrote these, and the user may have edited them since. Each has an allowance apart.
    SMALL_REWRITE = auto()
    LARGE_REWRITE = auto()


_LIMITS = {
    Worth.SMALL: QUOTA + (256 << 20),
    Worth.LARGE: QUOTA,
    Worth.GENERATED: QUOTA,
    Worth.SMALL_REWRITE: 64 << 20,
    Worth.LARGE_REWRITE: 192 << 20,
}
REWRITES = (Worth.SMALL_REWRITE, Worth.LARGE_REWRITE)
_SMALL_KEEP_FREE = store.KEEP_FREE // 2


def is_generated(path: str) -> bool:
    return not _GENERATED.isdisjoint(path.split("/")[:-1])


class Quota:
    def __init__(self, directory: int, on_eviction: Callable[[str, OSError], None]) -> None:
        self._directory = directory
        self._on_eviction = on_eviction
        self._used: Counter[Worth | None] = Counter()  # None stands for all but the rewrites
        self._generated: list[tuple[str, str, int]] = []  # path, content name, size
        self._generated_size = 0
        # The run's other sandboxes draw on the same quota.
        for name in os.listdir(directory):
            with contextlib.suppress(FileNotFoundError):
                self._used[None] += os.lstat(name, dir_fd=directory).st_size + _BLOCK

    def is_spent(self, worth: Worth, size: int) -> bool:
        """Even if all that can give way did."""
        spare = self._generated_size if worth in (Worth.SMALL, Worth.LARGE) else 0
        return self._used[_account(worth)] - spare + size + _BLOCK > _LIMITS[worth]

    def require(self, worth: Worth, size: int) -> None:
        error = OSError(errno.EDQUOT, f"the quota of {QUOTA >> 20} MiB was exceeded")
        if self.is_spent(worth, size):
            raise error
        while self._used[_account(worth)] + size + _BLOCK > _LIMITS[worth]:
            self._evict(error)

    def require_room(self, worth: Worth, size: int) -> None:
        """On the disk, for a copy."""
        is_small = worth in (Worth.SMALL, Worth.SMALL_REWRITE)
        keep_free = _SMALL_KEEP_FREE if is_small else store.KEEP_FREE
        while True:
            try:
                store.require_room(self._directory, size, keep_free)
                return
            except OSError as error:
                if worth not in (Worth.SMALL, Worth.LARGE) or self._generated_size < size:
                    raise
                self._evict(error)

    def charge(self, worth: Worth, path: str, name: str, size: int) -> None:
        self._used[_account(worth)] += size + _BLOCK
        if worth is Worth.GENERATED:
            self._generated.append((path, name, size + _BLOCK))
            self._generated_size += size + _BLOCK

    def _evict(self, cause: OSError) -> None:
        path, name, size = self._generated.pop()
        self._used[None] -= size
        self._generated_size -= size
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._directory)
            self._on_eviction(path, cause)


def _account(worth: Worth) -> Worth | None:
    return worth if worth in REWRITES else None
