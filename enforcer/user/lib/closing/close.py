"""Closes a run whose sandboxes are gone, as its user.

It removes the placeholders from the host, makes the end check, and lists what waits for `enforcer
accept`.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from enforcer.kernel import copying
from enforcer.kernel.files import opened, reopening_path
from enforcer.protocol import findings
from enforcer.protocol.findings import Finding
from enforcer.user.lib.closing import (
    active_hooks,
    audit,
    flagging,
    indexes,
    reminders,
    skipped,
)
from enforcer.user.lib.closing.audit import RunChanges
from enforcer.user.lib.guard import gitfiles, leftovers, waiting
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import ChangeKind
from enforcer.user.lib.guard.guard import Guard, GuardPolicy
from enforcer.user.lib.guard.held import HoldTable, after_moves, stamp_of
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.rules import Fact
from enforcer.user.lib.guard.run_lock import RunLock
from enforcer.user.lib.guard.runlog import LogEntry, RunLog
from enforcer.user.lib.guard.waiting import HeldFile, Waiting
from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.keeper import Keeper


def close(directory: Path) -> list[Finding]:
    """`directory` is the run's undo directory. A run that is closed already has no findings."""
    for log in directory.glob("*" + store.LOG_SUFFIX):
        with log.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # a broker may still be exiting
    root = os.open("/", os.O_PATH)
    with (
        opened(root, str(directory), os.O_RDONLY | os.O_DIRECTORY) as run,
        opened(run, waiting.DIRECTORY) as held,
        RunLock(run, lambda: None),
    ):
        if waiting.load(held) is not None:
            return []
        closer = _Closer(root, run, directory)
        found = closer.close()
        waiting.save(held, Waiting(closer.policy.base, closer.files))
        if closer.files:
            with contextlib.suppress(OSError):  # the user has been told once
                reminders.add(directory, closer.policy.base)
        items = filter(str.isdigit, os.listdir(reopening_path(held)))
        for item in set(items) - {file.item for file in closer.files}:
            os.unlink(item, dir_fd=held)
        return found


def close_abandoned(directory: Path, cwd: str) -> list[str]:
    """Closes a run whose monitor was killed. Returns what to tell the user."""
    found, run = close(directory), directory.name
    lines = findings.remarks(found, run, cwd) + findings.warnings(found, run, cwd)
    return [f"run {run} was cut short, and has now been checked:", *lines] if lines else []


class _Closer:
    def __init__(self, root: int, run: int, directory: Path) -> None:
        self.policy, self._began = GuardPolicy(home=""), 0
        self.files: list[HeldFile] = []
        self._found: list[Finding] = []
        self._unjudged: dict[str, str] = {}  # by path, content that only later came to be obeyed
        self._flagged_directories: list[str] = []
        self._repositories: list[str] = []
        self._facts: list[Fact] = []
        self._moves_back: list[dict[str, str]] = []  # each directory rename, from new to old
        self._removals: set[tuple[str, str]] = set()  # the path then, and at the start
        self._directory = directory
        self._host = Host(root, may_open=lambda _: True)
        self._door = leftovers.plain_door(root, self._host)
        self._keeper = Keeper(run, root, lambda *_: None)
        log = RunLog(run)
        self._held = HoldTable(run, log)
        log.readers.append(self._on_log_entry)
        log.catch_up()

    def close(self) -> list[Finding]:
        history = History(self._directory)
        for path in list(self._held.holds):
            with self._reporting_failure(path, "its placeholder could not be removed"):
                self._release(path)
        with self._reporting_failure(self.policy.base, "the check at the end failed"):
            changes = RunChanges(history, self._host, self.policy, self._began)
            checks = self._audit, self._check_indexes, self._report_removed
            warnings = self._flag_hard_links, self._flag_hooks, self._flag_skipped, self._flag
            for step in (*checks, *warnings):
                with self._reporting_failure(self.policy.base, "a check at the end failed"):
                    step(changes)
            self._found += [Finding("failed", *problem) for problem in changes.problems.items()]
        self._keeper.seal()
        return self._found

    def _release(self, path: str) -> None:
        """Lists a held file as waiting unless it has landed, and removes its placeholder."""
        hold = self._held.holds[path]
        content = self._held.content(hold.item)
        waits = content.fingerprint != hold.host_fingerprint or not content.is_whole
        if hold.is_withheld:
            return
        # With an earlier to-do list, `--continue` would silently repeat or drop commits.
        is_stale = waits and path.endswith("/git-rebase-todo") and self._stamp(path) == hold.stamp
        if waits:
            self._add_waiting(
                Finding("held", path, hold.reason),
                hold.item,
                None if is_stale else hold.host_fingerprint,
            )
        # The same inode, and still empty. Another run may have changed its time.
        is_unused = self._stamp(path).rpartition(":")[0] == hold.stamp.rpartition(":")[0]
        if is_stale or (hold.host_fingerprint is None and is_unused):
            with self._removing(path):
                pass

    def _audit(self, changes: RunChanges) -> None:
        judged = dict(self._held.judged)
        for path, fingerprint in self._unjudged.items():
            content = self._host.content(path) if self._stamp(path) else None
            if content and content.fingerprint == fingerprint and not judged.get(path):
                judged.pop(path, None)
        for path, reason in audit.unjudged(changes, self.policy, judged).items():
            if self._is_users(path, changes.history):
                continue
            with self._reporting_failure(path, f"{reason}, and it could not be set aside"):
                self._set_aside(Finding("set-aside", path, reason))

    def _is_users(self, path: str, history: History) -> bool:
        """Whether it is the user's file: no write by the run is logged, as the door would have."""
        if path in self._unjudged:
            return False
        if path in self._held.removed:
            return True
        origin = next((each.origin for each in history.carried_along if each.path == path), None)
        if origin is None and path in history.before:
            return False
        try:
            rules = Guard(self.policy, self._host).rules
            return path in self._held.original_paths or rules.protection(origin or path) is not None
        except OSError:
            return False  # a run can cause that, and must not end the check by it

    def _report_removed(self, changes: RunChanges) -> None:
        """Names each file by its path at the start, since its directory may have moved."""
        history, gone = changes.history, set[str]()
        rules = Guard(self.policy, self._host).rules
        rules.add(self._facts)
        for path, was in (*self._removals, *self._held.original_paths.items()):
            was_changed = history.before.get(was) or not history.is_complete
            if not was_changed or was.endswith(("/.git", "/commondir")):
                continue
            # Rewritten settings are checked on their own, and may lack the old ones.
            is_config = os.path.basename(path) in gitfiles.CONFIGS and path in self._held.removed
            is_kept = self._is_file(was) or (
                self._is_file(path) and rules.protection(path, self._host.target(path))
            )
            if is_config or not is_kept:
                gone.add(was)
        self._found += [Finding("removed", path, "it is protected") for path in sorted(gone)]

    def _is_file(self, path: str) -> bool:
        return bool(self._stamp(path)) and not self._host.is_directory(path)

    def _check_indexes(self, changes: RunChanges) -> None:
        for own in indexes.directories(changes, self._repositories):
            with self._reporting_failure(own, "git's index or packed refs could not be checked"):
                for path, reason in indexes.faults(changes, own):
                    self._set_aside(Finding("set-aside", path, reason))
        with self._reporting_failure(
            self.policy.base, "git's index could not be checked for hidden files"
        ):
            self._found += indexes.committable_secrets(changes, self.policy)
            self._found += indexes.committed_stand_ins(changes, self.policy, self._began)

    def _flag_hard_links(self, changes: RunChanges) -> None:
        self._found += changes.hard_links.findings()

    def _flag_hooks(self, changes: RunChanges) -> None:
        found = active_hooks.findings(changes, self.policy)
        self._found += {each.path: each for each in found}.values()

    def _flag_skipped(self, changes: RunChanges) -> None:
        self._found += skipped.findings(changes, self.policy)

    def _flag(self, changes: RunChanges) -> None:
        told = {file.path for file in self.files}
        told.update(each.path for each in self._found if each.topic == "run-by-hook")
        flagged = flagging.flagged(changes, self.policy, self._flagged_directories).items()
        self._found += [Finding("flagged", path, why) for path, why in flagged if path not in told]

    def _set_aside(self, finding: Finding) -> None:
        path = finding.path
        with self._removing(path) as dirent, dirent.node() as node:
            if stat.S_IFMT(os.fstat(node).st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                # If the run has a later version, that one waits, and undo keeps this one.
                if not (item := next((f.item for f in self.files if f.path == path), "")):
                    with self._held.new_item() as (directory, item):
                        copying.duplicate(node, directory, item)
                self.files = [file for file in self.files if file.path != path]
                self._add_waiting(finding, item, None)

    def _add_waiting(self, finding: Finding, item: str, found: str | None) -> None:
        with self._held.node(item) as node:
            if stat.S_ISREG(mode := os.fstat(node).st_mode):
                os.chmod(reopening_path(node), mode & 0o777 | stat.S_IRUSR)  # to be reviewed
        self.files.append(HeldFile(finding.path, item, finding.reason, found))
        self._found.append(finding)

    @contextlib.contextmanager
    def _removing(self, path: str) -> Iterator[Dirent]:
        """Removes the file after the block, whatever mode the run gave to the directories above."""
        with (
            self._host.with_owner_access(os.path.dirname(path), os.W_OK | os.X_OK),
            self._door.enter(path, leftovers.authorize_cleanup(path), ChangeKind.REMOVE) as dirent,
        ):
            yield dirent
            with self._keeper.replacing(path):
                os.unlink(dirent.name, dir_fd=dirent.dirfd)

    def _stamp(self, path: str) -> str:
        """Empty if nothing is there, or if a link has taken the place of a directory above."""
        is_direct = not self._host.follow("/", os.path.dirname(path)).links
        return stamp_of(self._host.status(path)) if is_direct else ""

    @contextlib.contextmanager
    def _reporting_failure(self, path: str, failure: str) -> Iterator[None]:
        """Reports a failed step and goes on, so that a run cannot skip the rest by breaking one."""
        try:
            yield
        except OSError as error:
            self._found.append(Finding("failed", path, f"{failure}: {error.strerror}"))

    def _on_log_entry(self, entry: LogEntry) -> None:
        if entry[0] == "began" and not self._began:
            self._began, self.policy = entry[1], GuardPolicy(**entry[2])
        elif entry[0] == "unjudged":
            self._unjudged[entry[1]] = entry[2]
        elif entry[0] == "surveyed":
            self._flagged_directories += entry[1]
            self._repositories += entry[2]
        elif entry[0] == "facts":
            self._facts += map(Fact._make, entry[1])
        elif entry[0] == "moved":
            self._moves_back.append({new: old for old, new in entry[1].items()})
        elif entry[0] == "removed":
            was = entry[1]
            for moves in reversed(self._moves_back):
                was = after_moves(moves, was)
            self._removals.add((entry[1], was))
