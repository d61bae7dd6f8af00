"""Closes a run whose sandboxes are gone, as its user: takes the placeholders off the host, makes
the second check, and lists what waits for `enforcer accept`."""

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
from enforcer.user.lib.closing import audit, flagging, indexes, reminders
from enforcer.user.lib.closing.audit import Changes
from enforcer.user.lib.guard import gitfiles, leftovers, waiting
from enforcer.user.lib.guard.door import Act
from enforcer.user.lib.guard.guard import Guard, Setting
from enforcer.user.lib.guard.held import HeldFiles, stamp_of
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.runlog import Entry, RunLog
from enforcer.user.lib.guard.site import Site
from enforcer.user.lib.guard.turns import Turns
from enforcer.user.lib.guard.waiting import HeldFile, Waiting
from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.history import History
from enforcer.user.lib.undo.keeper import Keeper


def close(directory: Path) -> list[Finding]:
    """`directory` is the run's undo directory. A run that is closed already has no findings."""
    for log in directory.glob("*" + store.LOG_SUFFIX):
        with log.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # a broker may still be on its way out
    root = os.open("/", os.O_PATH)
    with (
        opened(root, str(directory), os.O_RDONLY | os.O_DIRECTORY) as run,
        opened(run, waiting.DIRECTORY) as held,
        Turns(run, lambda: None),
    ):
        if waiting.load(held) is not None:
            return []
        closer = _Closer(root, run, directory)
        found = closer.close()
        waiting.save(held, Waiting(closer.setting.base, closer.files))
        if closer.files:
            with contextlib.suppress(OSError):  # the user has been told once
                reminders.add(directory, closer.setting.base)
        items = filter(str.isdigit, os.listdir(reopening_path(held)))
        for item in set(items) - {file.item for file in closer.files}:
            os.unlink(item, dir_fd=held)
        return found


def close_abandoned(directory: Path, cwd: str) -> list[str]:
    """For a run whose monitor was killed. Returns what to tell the user."""
    found, run = close(directory), directory.name
    lines = findings.remarks(found, run, cwd) + findings.warnings(found, run, cwd)
    return [f"run {run} was cut short, and has now been checked:", *lines] if lines else []


class _Closer:
    def __init__(self, root: int, run: int, directory: Path) -> None:
        self.setting, self._began = Setting(home=""), 0
        self.files: list[HeldFile] = []
        self._found: list[Finding] = []
        self._unjudged: dict[str, str] = {}  # by path, content that only later came to be obeyed
        self._flagging: list[str] = []
        self._repositories: list[str] = []
        self._directory = directory
        self._host = Host(root, may_open=lambda _: True)
        self._door = leftovers.plain_door(root, self._host)
        self._keeper = Keeper(run, root, lambda *_: None)
        log = RunLog(run)
        self._held = HeldFiles(run, log)
        log.readers.append(self._hear)
        log.catch_up()

    def close(self) -> list[Finding]:
        history = History(self._directory)
        for path in list(self._held.holds):
            with self._trying(path, "its placeholder could not be removed"):
                self._release(path)
        with self._trying(self.setting.base, "the check at the end failed"):
            changes = Changes(history, self._host, self.setting, self._began)
            for step in (self._audit, self._check_indexes, self._name_removed, self._flag):
                with self._trying(self.setting.base, "a check at the end failed"):
                    step(changes)
        self._keeper.seal()
        return self._found

    def _release(self, path: str) -> None:
        hold = self._held.holds[path]
        content = self._held.content(hold.item)
        waits = content.fingerprint != hold.found or not content.is_whole
        if hold.is_withheld:
            return
        # With an earlier to-do list, `--continue` would silently repeat or drop commits.
        is_stale = waits and path.endswith("/git-rebase-todo") and self._stamp(path) == hold.stamp
        if waits:
            self._wait(
                Finding("held", path, hold.reason), hold.item, None if is_stale else hold.found
            )
        # The same inode, and still empty. Another run may have changed its time.
        is_unused = self._stamp(path).rpartition(":")[0] == hold.stamp.rpartition(":")[0]
        if is_stale or (hold.found is None and is_unused):
            with self._removing(path):
                pass

    def _audit(self, changes: Changes) -> None:
        judged = dict(self._held.judged)
        for path, fingerprint in self._unjudged.items():
            content = self._host.content(path) if self._stamp(path) else None
            if content and content.fingerprint == fingerprint and not judged.get(path):
                judged.pop(path, None)
        for path, reason in audit.unjudged(changes, self.setting, judged).items():
            if self._is_users(path, changes.history):
                continue
            with self._trying(path, f"{reason}, and it could not be set aside"):
                self._take(Finding("set-aside", path, reason))
        self._found += [Finding("failed", *problem) for problem in changes.problems.items()]

    def _is_users(self, path: str, history: History) -> bool:
        """The run did not write it, as far as is logged, and the door would have noted that."""
        if path in self._unjudged:
            return False
        if path in self._held.removed:
            return True
        origin = next((each.origin for each in history.carried_along if each.path == path), None)
        if origin is None and path in history.before:
            return False
        try:
            rules = Guard(self.setting, self._host).rules
            return path in self._held.had or rules.protection(origin or path) is not None
        except OSError:
            return False  # a run can cause that, and must not end the check by it

    def _name_removed(self, changes: Changes) -> None:
        history, gone = changes.history, set[str]()
        for path, was in ({path: path for path in self._held.removed} | self._held.had).items():
            was_changed = history.before.get(was) or not history.is_complete
            is_gits = was.endswith(("/.git", "/commondir"))
            # Settings that are written afresh are judged by themselves, and may lack the old ones.
            is_config = os.path.basename(path) in gitfiles.CONFIGS and path in self._held.removed
            is_gone = is_config or not self._stamp(path) or self._host.is_directory(path)
            if was_changed and is_gone and not is_gits:
                gone.add(was)
        self._found += [Finding("removed", path, "it is protected") for path in sorted(gone)]

    def _check_indexes(self, changes: Changes) -> None:
        for own in indexes.directories(changes, self._repositories):
            with self._trying(own, "git's index or packed refs could not be checked"):
                for path, reason in indexes.faults(changes, own):
                    self._take(Finding("set-aside", path, reason))
        with self._trying(self.setting.base, "git's index could not be checked for hidden files"):
            self._found += indexes.committable_secrets(changes, self.setting)
            self._found += indexes.committed_stand_ins(changes, self.setting, self._began)

    def _flag(self, changes: Changes) -> None:
        told = {file.path for file in self.files}
        flagged = flagging.flagged(changes, self.setting, self._flagging).items()
        self._found += [Finding("flagged", path, why) for path, why in flagged if path not in told]

    def _take(self, finding: Finding) -> None:
        path = finding.path
        with self._removing(path) as site, site.node() as node:
            if stat.S_IFMT(os.fstat(node).st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                # If the run has a later version, that one waits, and undo keeps this one.
                if not (item := next((f.item for f in self.files if f.path == path), "")):
                    with self._held.new_item() as (directory, item):
                        copying.duplicate(node, directory, item)
                self.files = [file for file in self.files if file.path != path]
                self._wait(finding, item, None)

    def _wait(self, finding: Finding, item: str, found: str | None) -> None:
        with self._held.node(item) as node:
            if stat.S_ISREG(mode := os.fstat(node).st_mode):
                os.chmod(reopening_path(node), mode & 0o777 | stat.S_IRUSR)  # to be reviewed
        self.files.append(HeldFile(finding.path, item, finding.reason, found))
        self._found.append(finding)

    @contextlib.contextmanager
    def _removing(self, path: str) -> Iterator[Site]:
        """Whatever mode the run gave to the directories above."""
        with (
            self._host.opened_up(os.path.dirname(path), os.W_OK | os.X_OK),
            self._door.enter(path, leftovers.own(path), Act.REMOVE) as site,
        ):
            yield site
            with self._keeper.replacing(path):
                os.unlink(site.name, dir_fd=site.parent)

    def _stamp(self, path: str) -> str:
        """Empty if nothing is there, or if a link has taken the place of a directory above."""
        is_direct = not self._host.follow("/", os.path.dirname(path)).links
        return stamp_of(self._host.status(path)) if is_direct else ""

    @contextlib.contextmanager
    def _trying(self, path: str, failure: str) -> Iterator[None]:
        """A run can make one step fail, which must not keep the others from being taken."""
        try:
            yield
        except OSError as error:
            self._found.append(Finding("failed", path, f"{failure}: {error.strerror}"))

    def _hear(self, entry: Entry) -> None:
        if entry[0] == "began" and not self._began:
            self._began, self.setting = entry[1], Setting(**entry[2])
        elif entry[0] == "unjudged":
            self._unjudged[entry[1]] = entry[2]
        elif entry[0] == "surveyed":
            self._flagging += entry[1]
            self._repositories += entry[2]
