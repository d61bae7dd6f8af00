"""Works out undo's steps by comparing a run's history with the files now. It changes nothing."""

import os
from collections.abc import Sequence

from enforcer.user.lib.undo import file_access, progress, repositories
from enforcer.user.lib.undo.concurrent_runs import overlaps
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.path_filter import select
from enforcer.user.lib.undo.sources import Sources, has_content
from enforcer.user.lib.undo.steps import Obstacle, Step
from enforcer.user.lib.undo.store import FileState, is_same, state_of


def plan_undo(history: History, chosen: Sequence[str] = (), *, force: bool = False) -> list[Step]:
    """Returns the steps in order of path, so a directory comes before what is in it. `chosen`
    limits them to those paths and what is below them."""
    present, steps = {}, []
    for path, before in history.before.items():
        try:
            present[path] = state_of(history.host, path)
        except OSError:
            steps.append(Step(path, before, None, obstacle=Obstacle.UNREACHABLE))
    sources, conflicts = Sources(history, present, force=force), _ConflictCheck(history)
    for path, now in present.items():
        step = _keep_later_edit(history, Step(path, history.before[path], now, sources.of(path)))
        if not _is_as_found(history, step):
            step = step if force else conflicts.checked(step)
            is_lacking = step.before and step.before.is_regular and not step.source
            steps.append(step.blocked_by(Obstacle.NOT_KEPT) if is_lacking else step)
    steps = repositories.keep_whole(history, sorted(steps), force=force)
    steps = _keep_only_copies(history, steps)
    steps = select(history, steps, chosen) if chosen else steps
    # Repeat until stable: a directory that stays can block a moved file, which then keeps another
    # directory from being removed.
    while (spared := _keep_occupied_directories(history, steps)) != steps:
        steps = _keep_only_copies(history, spared)
    return steps


class _ConflictCheck:
    """Blocks a step if anyone but the run has changed its path."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._overlaps = overlaps(history)
        self._half_done = progress.unfinished(history.directory).paths

    def checked(self, step: Step) -> Step:
        history, path, now = self._history, step.path, step.now
        if self._is_half_restored(step):
            return step
        others = [] if now and now.is_directory else self._overlaps.get(path, [])
        if any(other.is_later and is_same(other.found, now) for other in others):
            return step  # that run has been undone
        if repositories.is_only_refreshed(history, path) and not others:
            return step
        if path in history.after:
            if not is_same(history.after[path], now):
                return step.blocked_by(Obstacle.CHANGED)
        elif now and not now.is_directory and self._changed_at(path) > history.ended:
            return step.blocked_by(Obstacle.UNSURE)
        return (
            step.blocked_by(Obstacle.SHARED)._replace(other_run=others[0].run) if others else step
        )

    def _is_half_restored(self, step: Step) -> bool:
        """Whether an interrupted undo left the path in this state."""
        before, now, left = step.before, step.now, self._history.after.get(step.path)
        if step.path not in self._half_done:  # undo may have added permissions to reach its files
            is_opened = now and left and now.is_directory and now.mode | 0o700 == left.mode | 0o700
            return bool(self._half_done and is_opened)
        if now is None or now.is_directory:
            return True
        # After a power cut a restored file can have its time, and lack its content.
        return before is not None and (
            now.modified == before.modified
            or (now.identity == before.identity and (step.is_in_place or step.is_adjustment))
        )

    def _changed_at(self, path: str) -> int:
        with file_access.node(self._history.host, path) as node:
            return os.fstat(node).st_ctime_ns


def _keep_later_edit(history: History, step: Step) -> Step:
    """If the run set only a file's mode or time, any write was the user's: keep its mtime."""
    before, now, left = step.before, step.now, history.after.get(step.path)
    if before and now and step.is_adjustment:
        is_later = left is not None and now.stamp not in (left.stamp, before.stamp)
        if is_later or now.size != before.size:
            return step._replace(before=before._replace(size=now.size, modified=now.modified))
    return step


def _is_as_found(history: History, step: Step) -> bool:
    if not is_same(step.before, step.now):
        return False
    if step.before and step.now and not _has_attributes(step.now, step.before):
        return False
    if step.before is None or not step.before.is_regular or step.is_adjustment:
        return True
    # A run can set a file's time back, so only the content tells.
    try:
        return step.source is not None and has_content(history.host, step.path, step.source)
    except OSError:
        return False


def _has_attributes(now: FileState, before: FileState) -> bool:
    is_groups = now.group == before.group or before.group not in (*os.getgroups(), os.getegid())
    is_file = now.is_regular or now.is_directory
    return not is_file or (is_groups and before.attributes in (None, now.attributes))


def _keep_only_copies(history: History, steps: list[Step]) -> list[Step]:
    """A moved file stays at its new name if it cannot have its old one back."""
    while True:
        stranded = [
            (step.before, step.source)
            for step in steps
            if step.obstacle and step.before and step.before.is_regular
            if not (step.source and step.source.is_stored)
        ]
        inodes = {state.identity for state, _ in stranded}
        contents = {state.content for state, _ in stranded}
        places = {source.path for _, source in stranded if source}
        spared = [
            step.blocked_by(Obstacle.ONLY_COPY)
            if step.now
            and step.now.is_regular
            and (
                step.now.identity in inodes
                or step.path in places
                or history.moved.get(step.path) in contents
            )
            else step
            for step in steps
        ]
        if spared == steps:
            return steps
        steps = spared


def _keep_occupied_directories(history: History, steps: list[Step]) -> list[Step]:
    leaving: set[str] = set()
    result = []
    for step in reversed(steps):
        if step.now and step.now.is_directory and step.needs_clearing:
            try:
                names = file_access.listing(history.host, step.path)
                if any(f"{step.path}/{name}" not in leaving for name in names):
                    step = step.blocked_by(Obstacle.OCCUPIED)
            except OSError:
                step = step.blocked_by(Obstacle.UNREACHABLE)
        if step.before is None and not step.obstacle:
            leaving.add(step.path)
        result.append(step)
    return result[::-1]
