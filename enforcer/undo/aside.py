"""Before undo changes anything, it puts all that it needs, and all that it would destroy, in the
store. Nothing tells a run's write from the user's own at the same time, so neither is thrown away.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.kernel import copying
from enforcer.kernel.files import opened, parent_of
from enforcer.text import quoted
from enforcer.undo import store
from enforcer.undo.history import History
from enforcer.undo.proposal import Step


def secure(history: History, steps: list[Step]) -> str | None:
    """Returns the directory with the files that the steps replace or remove, if there are any."""
    leaving = {step.path for step in steps if not step.is_in_place}
    with opened(history.host, str(history.directory)) as kept:
        for step in steps:
            if (
                step.before
                and step.source
                and not (history.directory / step.before.content).exists()
            ):
                with _explained(step.source), opened(history.host, step.source) as node:
                    store.keep(node, kept, step.before.content, may_link=step.source in leaving)
    doomed = [step for step in steps if step.now and (step.now.is_regular or step.now.target)]
    if not doomed:
        return None
    # A moved file is in the store by now, so a link to that will do.
    stored = {step.source: history.directory / step.before.content for step in steps if step.before}
    common = os.path.commonpath([os.path.dirname(step.path) for step in doomed])
    with _explained(common):
        top = Path(tempfile.mkdtemp(prefix="replaced-", dir=history.directory))
    try:
        with opened(history.host, str(top)) as root:
            for step in doomed:
                with _explained(step.path):
                    _put(history.host, step, root, stored.get(step.path))
    except BaseException:
        shutil.rmtree(top)
        raise
    return f"{top}{common}"


def _put(host: int, step: Step, root: int, stored: Path | None) -> None:
    names = step.path.split("/")[1:]
    for depth in range(1, len(names)):
        with contextlib.suppress(FileExistsError):
            os.mkdir("/".join(names[:depth]), dir_fd=root)
    with parent_of(root, step.path) as (parent, name):
        if step.now and step.now.target:
            os.symlink(step.now.target, name, dir_fd=parent)
        elif stored:
            os.link(stored, name, dst_dir_fd=parent)
        else:
            with opened(host, step.path) as node:
                if not store.keep(node, parent, name, may_link=not step.is_in_place):
                    with opened(parent, name, os.O_RDONLY) as copy:
                        copying.copy_attributes(node, copy, times=True)


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or "").rpartition(": ")[2]
        raise EnforcerError(
            f"nothing was undone, since {quoted(path)} cannot be set aside first: {cause}\n"
            "make room there, or move that file away yourself, and undo again"
        ) from error
