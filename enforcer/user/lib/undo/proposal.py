"""Compares a run's history with the files as they are now. It changes nothing."""

import os
from collections.abc import Sequence

from enforcer.user.lib.undo import progress, reach, repositories
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.overlap import overlaps
from enforcer.user.lib.undo.selection import select
from enforcer.user.lib.undo.sources import Sources, has_content
from enforcer.user.lib.undo.steps import Obstacle, Step
from enforcer.user.lib.undo.store import State, is_same, state_of


def propose(history: History, chosen: Sequence[str] = (), *, force: bool = False) -> list[Step]:
    """In order of path, so a directory comes before what is in it. With `chosen`, only for
    those paths and what is below them."""
    present, steps = {}, []
    for path, before in history.before.items():
        try:
            present[path] = state_of(history.host, path)
        except OSError:
            steps.append(Step(path, before, None, obstacle=Obstacle.UNREACHABLE))
    sources, judge = Sources(history, present, force=force), _Judge(history)
    for path, now in present.items():
        step = _past_edits(history, Step(path, history.before[path], now, sources.of(path)))
        if not _is_as_found(history, step):
            step = step if force else judge.judged(step)
            is_lacking = step.before and step.before.is_regular and not step.source
            steps.append(step.held(Obstacle.NOT_KEPT) if is_lacking else step)
    steps = repositories.spare(history, sorted(steps), force=force)
    steps = _spare_only_copies(history, steps)
    steps = select(history, steps, chosen) if chosen else steps
    # A directory that stays can be in the way of a moved file, which then keeps another in use.
    while (spared := _spare_directories(history, steps)) != steps:
        steps = _spare_only_copies(history, spared)
    return steps


class _Judge:
    """Tells whether a path holds anybody's work but the run's."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._overlaps = overlaps(history)
        self._half_done = progress.unfinished(history.directory).paths

    def judged(self, step: Step) -> Step:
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
                return step.held(Obstacle.CHANGED)
        elif now and not now.is_directory and self._changed_at(path) > history.ended:
            return step.held(Obstacle.UNSURE)
        return step.held(Obstacle.SHARED)._replace(other_run=others[0].run) if others else step

    def _is_half_restored(self, step: Step) -> bool:
        """By an undo that was interrupted."""
        before, now, left = step.before, step.now, self._history.after.get(step.path)
        if step.path not in self._half_done:  # it may have been opened up, for what is in it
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
        with reach.node(self._history.host, path) as node:
            return os.fstat(node).st_ctime_ns


def _past_edits(history: History, step: Step) -> Step:
    """If the run set only a file's mode or time, a write was the user's, and keeps its date."""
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


def _has_attributes(now: State, before: State) -> bool:
    is_groups = now.group == before.group or before.group not in (*os.getgroups(), os.getegid())
    is_file = now.is_regular or now.is_directory
    return not is_file or (is_groups and before.attributes in (None, now.attributes))


def _spare_only_copies(history: History, steps: list[Step]) -> list[Step]:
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
        holders = {source.path for _, source in stranded if source}
        spared = [
            step.held(Obstacle.ONLY_COPY)
            if step.now
            and step.now.is_regular
            and (
                step.now.identity in inodes
                or step.path in holders
                or history.moved.get(step.path) in contents
            )
            else step
            for step in steps
        ]
        if spared == steps:
            return steps
        steps = spared


def _spare_directories(history: History, steps: list[Step]) -> list[Step]:
    leaving: set[str] = set()
    result = []
    for step in reversed(steps):
        if step.now and step.now.is_directory and step.needs_clearing:
            try:
                names = reach.listing(history.host, step.path)
                if any(f"{step.path}/{name}" not in leaving for name in names):
                    step = step.held(Obstacle.OCCUPIED)
            except OSError:
                step = step.held(Obstacle.UNREACHABLE)
        if step.before is None and not step.obstacle:
            leaving.add(step.path)
        result.append(step)
    return result[::-1]
