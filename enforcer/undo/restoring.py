"""Carries out a proposal. The run chose these paths, so no link on the way is followed."""

import contextlib
import errno
import filecmp
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from enforcer.kernel import copying
from enforcer.kernel.files import opened, parent_of, reopening_path
from enforcer.undo.proposal import Obstacle, Step, is_same
from enforcer.undo.store import State, state_of


class Restorer:
    def __init__(self, directory: Path) -> None:
        self.failures: dict[str, str] = {}
        self._directory = directory
        self._host = os.open("/", os.O_PATH)
        self._draft = f".enforcer-undo-{os.urandom(4).hex()}"

    def carry_out(self, steps: list[Step]) -> None:
        """The old content must all be in the store: see `aside.secure`."""
        for action, order in (
            (self._check, steps),
            (self._clear, steps[::-1]),
            (self._put_back, steps),
            (self._close_directory, steps[::-1]),
        ):
            for step in order:
                self._attempt(action, step)

    def _attempt(self, action: Callable[[Step], None], step: Step) -> None:
        try:
            if step.path not in self.failures:
                action(step)
        except OSError as error:
            self.failures[step.path] = (error.strerror or str(error)).rpartition(": ")[2]

    def _check(self, step: Step) -> None:
        # The user may have gone on working while the proposal was on the screen.
        if not is_same(step.now, state_of(self._host, step.path)):
            raise OSError(errno.ESTALE, Obstacle.CHANGED.value)
        if step.now and step.now.is_directory and ~step.now.mode & stat.S_IRWXU:
            with opened(self._host, step.path) as node:
                os.chmod(reopening_path(node), step.now.mode | stat.S_IRWXU)

    def _clear(self, step: Step) -> None:
        if step.now is None or (step.before and step.before.is_directory == step.now.is_directory):
            return
        with parent_of(self._host, step.path) as (parent, name):
            (os.rmdir if step.now.is_directory else os.unlink)(name, dir_fd=parent)

    def _put_back(self, step: Step) -> None:
        before = step.before
        if before is None or (before.is_directory and step.now and step.now.is_directory):
            return
        with parent_of(self._host, step.path) as (parent, name):
            if before.is_directory:
                os.mkdir(name, 0o700, dir_fd=parent)
            elif before.is_regular:
                with opened(self._host, str(self._directory / before.content)) as node:
                    if step.is_in_place:
                        self._rewrite(node, step.path, before)
                    else:
                        self._copy(node, parent, name, before)
            else:
                with self._drafting(parent, name):
                    if before.target:
                        os.symlink(before.target, self._draft, dir_fd=parent)
                    else:
                        os.mknod(self._draft, before.mode, dir_fd=parent)
                        os.chmod(self._draft, before.mode, dir_fd=parent)

    def _close_directory(self, step: Step) -> None:
        if step.before and step.before.is_directory:
            with opened(self._host, step.path, os.O_PATH | os.O_DIRECTORY) as node:
                _set_attributes(reopening_path(node), step.before)

    def _copy(self, node: int, parent: int, name: str, state: State) -> None:
        with self._drafting(parent, name), open(copying.reader(node), "rb") as source:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(self._draft, flags, 0o600, dir_fd=parent), "wb") as copy:
                copying.copy_content(source.fileno(), copy.fileno())
                _set_attributes(reopening_path(copy.fileno()), state)

    def _rewrite(self, node: int, path: str, state: State) -> None:
        with opened(self._host, path) as shared, open(copying.reader(node), "rb") as source:
            target = reopening_path(shared)
            if not os.path.isfile(target):
                raise OSError(errno.ESTALE, Obstacle.CHANGED.value)
            os.chmod(target, state.mode | stat.S_IRUSR | stat.S_IWUSR)
            filecmp.clear_cache()  # it goes by name, and the names of descriptors repeat
            if not filecmp.cmp(reopening_path(source.fileno()), target, shallow=False):
                with open(target, "wb") as file:
                    copying.copy_content(source.fileno(), file.fileno())
            _set_attributes(target, state)

    @contextlib.contextmanager
    def _drafting(self, parent: int, name: str) -> Iterator[None]:
        try:
            yield
            os.rename(self._draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._draft, dir_fd=parent)
            raise


def _set_attributes(path: str, state: State) -> None:
    wanted = state.attributes or {}
    with contextlib.suppress(OSError):  # as `cp -p` does, keep what the user is allowed to
        os.chown(path, -1, state.group)
    with contextlib.suppress(OSError):
        for name in set(os.listxattr(path)) - wanted.keys():
            os.removexattr(path, name)
    for name, value in wanted.items():
        with contextlib.suppress(OSError):
            os.setxattr(path, name, bytes.fromhex(value))
    os.chmod(path, state.mode)
    if state.is_regular:
        os.utime(path, ns=(state.modified, state.modified))
