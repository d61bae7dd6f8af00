"""Predicts which files tools would obey once `accept` or `undo` has put files in place.

A link, a git setting or a directory called `objects` can make tools obey files that a run was free
to write. So the scan is made twice: of the host as it is, and as it would be.
"""

import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from enforcer.kernel.files import opened
from enforcer.paths import is_within, lineage
from enforcer.user.lib.guard import runlog
from enforcer.user.lib.guard.content import Content
from enforcer.user.lib.guard.gitstate import has_shape
from enforcer.user.lib.guard.guard import Guard, GuardPolicy
from enforcer.user.lib.guard.host import Host, ListedName
from enforcer.user.lib.guard.rules import PINNING, Fact, Rules
from enforcer.user.lib.guard.scan import Scan

DIRECTORY = Content(stat.S_IFDIR | 0o700, b"")
# What is to be at a path: this content, that of the file at this other path, or nothing.
Pending = Content | str | None


def recorded_rules(root: int, directory: Path) -> tuple[GuardPolicy, Rules]:
    """The policy and rules of the run with this undo directory.

    Little is logged if it changed no tree.
    """
    entries: list[runlog.LogEntry] = []
    with opened(root, str(directory), os.O_RDONLY | os.O_DIRECTORY) as run:
        log = runlog.RunLog(run)
        log.readers.append(entries.append)
        log.catch_up()
    policy = next(
        (GuardPolicy(**each[2]) for each in entries if each[0] == "began"), GuardPolicy(home="")
    )
    repositories = {own for each in entries if each[0] == "surveyed" for own in each[2]}

    def existed(path: str) -> bool:
        """The rules ask only about the names that make a directory a repository."""
        directory = os.path.dirname(path)
        is_unscanned = directory.endswith(".git") and not is_within(path, policy.base)
        return directory in repositories or is_unscanned

    rules = Rules(policy.base, policy.protected, policy.held, existed)
    rules.add(Fact._make(fact) for each in entries if each[0] == "facts" for fact in each[1])
    return policy, rules


def newly_obeyed(root: int, policy: GuardPolicy, pending: Mapping[str, Pending]) -> list[str]:
    """The files that tools would newly obey, including any pending one. Raises OSError."""
    host = Host(root, may_open=lambda _: True)
    before, after = Guard(policy, host), Guard(policy, _SimulatedHost(root, host, pending))
    above = {step for path in pending for step in lineage(os.path.dirname(path))}
    had, has = full_scan(before, above), full_scan(after, above)
    # The scan lists only so much below a pointer's target, and none of git's state.
    facts = (each for each in after.rules.facts if each not in before.rules.facts)
    tops = {each.path for each in facts if each.kind in PINNING}
    tops |= has.repositories - had.repositories
    files = {*has.files, *(path for top in tops for path, _ in after.host.walk(top))}
    files.update(path for path, what in pending.items() if what not in (None, DIRECTORY))
    return sorted(path for path in files if _gains_protection(before, after, path, path in pending))


def _gains_protection(before: Guard, after: Guard, path: str, is_pending: bool) -> bool:
    link = after.host.target(path)
    gained = {*after.rules.protections(path, link)}
    if gained and not is_pending:
        gained.difference_update(before.rules.protections(path, link))
    content = after.host.content(path) if any(each.shape for each in gained) else None
    return not all(content and each.shape and has_shape(content, each.shape) for each in gained)


def full_scan(guard: Guard, directories: Collection[str]) -> Scan:
    """Scans the whole project, and these directories outside it."""
    host, policy = guard.host, guard.policy
    guard.protection(policy.base)  # reads the user's own git settings
    scan = guard.new_scan()
    scan.settings(policy.git_configs, None)
    if policy.project:
        scan.directory(policy.project, deep=True)
    for directory in sorted(directories):
        is_done = policy.project and is_within(directory, policy.project)
        is_direct = not (is_done or host.follow("/", directory).links)
        if is_direct and host.is_directory(directory):
            scan.directory(directory)
    guard.add_facts(scan.facts)
    return scan


class _SimulatedHost(Host):
    """The host as it would be with the pending files in place."""

    def __init__(self, root: int, real: Host, pending: Mapping[str, Pending]) -> None:
        super().__init__(root)
        self._real = real
        self._pending = dict(pending)
        self._changed_in: dict[str, set[str]] = {}
        for path in [path for path in pending if pending[path] is not None]:
            for step in lineage(os.path.dirname(path)):
                if step in self._pending or self._real.status(step):
                    break
                self._pending[step] = DIRECTORY
        for directory, name in map(os.path.split, self._pending):
            self._changed_in.setdefault(directory, set()).add(name)

    def status(self, path: str) -> os.stat_result | None:
        found = self._at(path)
        if isinstance(found, Content):
            return os.stat_result((found.mode, 0, 0, 1, 0, 0, len(found.data), 0, 0, 0))
        return self._real.status(found) if found else None

    def content(self, path: str) -> Content | None:
        found = self._at(path)
        return self._real.content(found) if isinstance(found, str) else found

    def target(self, path: str) -> str | None:
        found = self._at(path)
        return self._real.target(found) if isinstance(found, str) else found and found.target

    def entries(self, directory: str) -> list[ListedName]:
        changed = self._changed_in.get(directory, set())
        had = self._real.entries(directory) if self._is_kept(directory) else []
        entries = [entry for entry in had if entry.name not in changed]
        for name in sorted(changed):
            if status := self.status(f"{directory}/{name}"):
                kind = status.st_mode
                entries.append(ListedName(name, stat.S_ISDIR(kind), stat.S_ISLNK(kind)))
        return entries

    def _at(self, path: str) -> Pending:
        if path in self._pending:
            return self._pending[path]
        return path if self._is_kept(os.path.dirname(path)) else None

    def _is_kept(self, directory: str) -> bool:
        """Whether what the host has in this directory is to stay there."""
        steps = [step for step in lineage(directory) if step in self._pending]
        return all(
            self._pending[step] == DIRECTORY and self._real.is_directory(step)
            for step in reversed(steps)
        )
