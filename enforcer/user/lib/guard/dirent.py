"""A directory entry, as a dirfd and a name: the place where one change is made."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

from enforcer.kernel.files import open_unlinked, opened


@dataclass(slots=True)
class Dirent:
    dirfd: int
    name: str
    path: str
    is_host: bool

    @classmethod
    def at(cls, root: int, path: str, *, is_host: bool = False) -> Self:
        directory, _, name = path.rpartition("/")
        return cls(open_unlinked(root, directory, os.O_PATH | os.O_DIRECTORY), name, path, is_host)

    def open(self, flags: int, mode: int = 0) -> int:
        return open_unlinked(self.dirfd, self.name, flags, mode)

    def node(self) -> AbstractContextManager[int]:
        return opened(self.dirfd, self.name)

    def status(self) -> os.stat_result | None:
        try:
            return os.lstat(self.name, dir_fd=self.dirfd)
        except FileNotFoundError:
            return None

    def close(self) -> None:
        os.close(self.dirfd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
