"""Puts accepted files on the host. A run chose these paths, so no link on the way is followed."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from enforcer.kernel.files import opened, parent_of
from enforcer.paths import lineage
from enforcer.user.lib.accept.changes import HeldChange, content_at
from enforcer.user.lib.guard.content import Content, create
from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.keeper import Keeper


class Applier:
    """It adds a log to the run's undo data, so that `undo` takes these changes back as well."""

    def __init__(self, host: int, directory: Path, on_loss: Callable[[str, str], None]) -> None:
        self._host = host
        self._directory = directory
        self._keeper = Keeper(os.open(directory, os.O_RDONLY), host, on_loss, store.ACCEPT_PREFIX)

    def apply(self, change: HeldChange) -> str | None:
        """Returns where the user's own edit was kept, if it replaced one."""
        self._make_parents(change.path)
        with parent_of(self._host, change.path) as (parent, name):
            copy = self._keep(change.old, name) if change.old and change.is_conflict else None
            temporary = f".enforcer-accept-{os.urandom(8).hex()}"
            try:
                _create_durably(change.new, parent, temporary)
                # The user may have gone on working while the diff was on the screen.
                if content_at(parent, name) not in (change.old, change.new):
                    raise OSError(errno.ESTALE, "it changed after it was shown; accept again")
                with self._keeper.replacing(change.path):
                    os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=parent)
                raise
        return copy

    def close(self) -> None:
        self._keeper.seal()

    def _make_parents(self, path: str) -> None:
        for above in reversed(list(lineage(os.path.dirname(path)))):
            with parent_of(self._host, above) as (parent, name):
                try:
                    os.lstat(name, dir_fd=parent)
                except FileNotFoundError:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=parent)
                        self._keeper.made(above)

    def _keep(self, content: Content, name: str) -> str:
        """Copies the user's version. The undo log will not do: the run may have used up its
        quota."""
        place = tempfile.mkdtemp(prefix="edited-", dir=self._directory)
        with opened(self._host, place) as directory:
            _create_durably(content, directory, name)
        return f"{place}/{name}"


def _create_durably(content: Content, directory: int, name: str) -> None:
    create(content, directory, name)
    if not content.is_link:
        with opened(directory, name, os.O_RDONLY | os.O_NONBLOCK) as file:
            os.fsync(file)
