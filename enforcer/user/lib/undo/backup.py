"""Before undo changes anything, backs up the files that it needs and those that it would destroy.

A run's write cannot be told from one that the user made at the same time, so neither is discarded.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping

from enforcer.errors import EnforcerError
from enforcer.kernel import copying
from enforcer.kernel.files import link_descriptor, opened
from enforcer.kernel.filesystems import mount_id
from enforcer.text import quoted
from enforcer.user.lib.undo import file_access, store
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.scope import hidden_in
from enforcer.user.lib.undo.sources import backup_name
from enforcer.user.lib.undo.steps import Step
from enforcer.user.lib.undo.syncing import sync_paths


def back_up(
    history: History, steps: list[Step], renames: Mapping[str, str], elsewhere: str | None
) -> tuple[list[Step], list[str]]:
    """Returns the steps with their sources in the store, and the directories of set-aside files.

    Files that `renames` moves back need no backup. `elsewhere` is the user's `--set-aside`
    directory. A later run may see it, so hidden files do not go there.
    """
    moving = set(renames.values())
    replaced = [
        step
        for step in steps
        if step.now and (step.now.is_regular or step.now.target)
        if not (step.is_adjustment or step.path in moving)
    ]
    leaving = {step.path for step in replaced if not step.is_in_place}
    stored: dict[str, str] = {}  # by the file's path among the user's
    ready = []
    with contextlib.ExitStack() as on_failure:
        for step in steps:
            before, source = step.before, step.source
            if before and source and not (source.is_stored or step.is_adjustment):
                if step.path not in renames and source.path not in stored:
                    copy = f"{history.directory}/{backup_name(before)}"
                    _store(history, source.path, copy, may_link=source.path in leaving)
                    on_failure.callback(history.directory.joinpath(copy).unlink, missing_ok=True)
                    stored[source.path] = copy
                step = step._replace(source=source._replace(path=stored.get(source.path, "")))
            ready.append(step)
        written, places = list(stored.values()), []
        is_hidden, groups = hidden_in(history.scopes), dict[str | None, list[Step]]()
        for step in replaced:
            is_private = not elsewhere or is_hidden(step.path)
            groups.setdefault(None if is_private else elsewhere, []).append(step)
        for chosen, group in groups.items():
            common = os.path.commonpath([os.path.dirname(step.path) for step in group])
            with _explained(common):
                top = tempfile.mkdtemp(
                    prefix=store.SET_ASIDE_PREFIX, dir=chosen or history.directory
                )
            on_failure.callback(_remove_tree, history.host, top)
            keep_free = 0 if elsewhere else store.KEEP_FREE
            for step in group:
                with _explained(step.path):
                    _put(history.host, step, top + step.path, stored.get(step.path), keep_free)
            written += [top + step.path for step in group]
            places.append(top + common)
        with _explained(str(history.directory)):
            sync_paths(history.host, written)
        on_failure.pop_all()
    return ready, places


def _store(history: History, path: str, copy: str, *, may_link: bool) -> None:
    with (
        _explained(path),
        file_access.node(history.host, path) as node,
        file_access.parent(history.host, copy) as (directory, name),
        contextlib.suppress(FileExistsError),
    ):  # the file has two names
        _keep(node, directory, name, may_link, store.KEEP_FREE)


def _put(host: int, step: Step, path: str, stored: str | None, keep_free: int) -> None:
    """Sets one file aside. If it is already in the store, on the same mount, a link will do."""
    file_access.make_directories(host, os.path.dirname(path))
    may_link = not (stored or step.is_in_place)
    with (
        file_access.parent(host, path) as (parent, name),
        file_access.node(host, stored or step.path) as node,
    ):
        if step.now and step.now.target:
            os.symlink(step.now.target, name, dir_fd=parent)
        elif stored and mount_id(node) == mount_id(parent):
            link_descriptor(node, parent, name)
        else:
            _keep(node, parent, name, may_link, keep_free)


def _keep(node: int, directory: int, name: str, may_link: bool, keep_free: int) -> None:
    if not store.keep(node, directory, name, may_link=may_link, keep_free=keep_free):
        with opened(directory, name, os.O_RDONLY) as copy:
            copying.copy_attributes(node, copy, times=True)


def _remove_tree(host: int, top: str) -> None:
    for path, is_directory in reversed([(top, True), *file_access.walk(host, top)]):
        with file_access.parent(host, path) as (parent, name):
            (os.rmdir if is_directory else os.unlink)(name, dir_fd=parent)


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or "").rpartition(": ")[2]
        raise EnforcerError(
            f"nothing was undone, since {quoted(path)} cannot be set aside first: {cause}\n"
            "make room, or name another place with --set-aside DIRECTORY"
        ) from error
