"""When a tree's grant ends, stops the descriptors and hard links that could still change it."""

import os
import stat
from collections.abc import Callable, Iterator

from enforcer.errors import EnforcerError
from enforcer.paths import is_within, overlaps
from enforcer.text import quoted
from enforcer.user.broker import kill_writers
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient, StandingTree
from enforcer.user.broker.open_files import Inode, OpenFiles
from enforcer.user.broker.temps import Temps
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import inode_key
from enforcer.user.lib.guard.rules import GIT_FILE, Fact
from enforcer.user.lib.guard.runlog import LogEntry, RunLog


class TreeWriters:
    def __init__(
        self,
        layout: Layout,
        monitor: MonitorClient,
        guard: Guard,
        log: RunLog,
        open_files: OpenFiles,
        temps: Temps,
        holder: str,
    ) -> None:
        self._layout = layout
        self._monitor = monitor
        self._guard = guard
        self._log = log
        self._open_files = open_files
        self._temps = temps
        self._holder = holder
        # The trees in which the run's other sandboxes may have put a file that is open here.
        self._others: set[str] = set()
        log.readers.append(self._on_log_entry)

    def note_first_use(self, tree: StandingTree) -> None:
        if self._log.has_begun:
            self._log.append("tree", tree.root, self._holder)

    def end(self, tree: StandingTree) -> int:
        """Call it once the tree is no longer live. Returns how many processes were killed."""
        named = self._close_links(tree.root)
        if not (tree.may_have_writers or named or self._was_used_by_others(tree.root)):
            return 0
        return self._kill_orphans(
            named,
            lambda path, inode: is_within(path, tree.root) or self._is_in_others_tree(path, inode),
        )

    def end_others(self, root: str) -> int:
        """Like `end`, for another sandbox's tree."""
        if not (self._monitor.patterns and self._was_used_by_others(root)):
            return 0
        return self._kill_orphans(
            self._close_links(root),
            lambda path, inode: is_within(path, root) and self._is_in_others_tree(path, inode),
        )

    def end_stray(self, stray: Inode) -> int:
        """Kills the writers of a temp that the user has renamed, unless a grant allows them."""
        return kill_writers.kill_matching(
            self._layout, lambda path, inode: inode == stray and not self._is_allowed(path, inode)
        )

    def _kill_orphans(
        self, named: dict[Inode, str], is_affected: Callable[[str, Inode], bool]
    ) -> int:
        def is_orphaned(path: str, inode: Inode) -> bool:
            if inode in named and not self._is_allowed(named[inode], inode):
                return True
            return is_affected(path, inode) and not self._is_allowed(path, inode)

        return kill_writers.kill_matching(self._layout, is_orphaned)

    def _close_links(self, root: str) -> dict[Inode, str]:
        """Has the door refuse the other names of a protected tree's files.

        Returns the files by inode, since one may be open under another name, or one that is gone.
        """
        try:
            files = list(self._protected_files(root))
        except OSError as error:
            cause = f"{quoted(root)} could not be checked for hard links when its grant ended"
            raise EnforcerError(cause) from error
        self._guard.add_facts(
            Fact("twin", inode_key(status), path) for path, status in files if status.st_nlink > 1
        )
        return {(status.st_dev, status.st_ino): path for path, status in files}

    def _was_used_by_others(self, root: str) -> bool:
        return overlaps(root, self._others)

    def _is_in_others_tree(self, path: str, inode: Inode) -> bool:
        """This sandbox's private files can have the same paths as the host's."""
        layout = self._layout
        is_private = inode[0] == layout.scratch_device or layout.zone(path) is Zone.CACHE
        return not is_private and any(is_within(path, root) for root in self._others)

    def _is_allowed(self, path: str, inode: Inode) -> bool:
        """A tree that allows an open file answers for it from then on, even if it is never used."""
        file = self._open_files.file(inode)
        if path in self._temps.files or (file and path in (file.path, f"{file.path} (deleted)")):
            return True
        tree = self._monitor.tree_over(path, explicit_for=self._guard.rules.protection(path))
        if tree:
            tree.may_have_writers = True
        return tree is not None

    def _protected_files(self, root: str) -> Iterator[tuple[str, os.stat_result]]:
        """The protected files that a grant of this tree may have let the run write in place."""
        rules, host = self._guard.rules, self._guard.host
        around = rules.protection(root)
        if not around or around.reason == GIT_FILE or rules.is_around_project(around):
            return
        for path, _ in host.walk(root):
            status = host.status(path)
            if status and stat.S_ISREG(status.st_mode):
                yield path, status

    def _on_log_entry(self, entry: LogEntry) -> None:
        match entry:
            case ["tree", root, holder] if holder != self._holder:
                self._others.add(root)
