"""Builds the components that the broker's handlers share, and passes events on to them."""

import os
from collections.abc import Sequence

from enforcer import user_state
from enforcer.authority.kinds.base import has_wildcard
from enforcer.authority.state import Grant
from enforcer.kernel.files import open_unlinked
from enforcer.protocol.messages import Shown
from enforcer.protocol.plan import Plan
from enforcer.protocol.startup import Writable
from enforcer.protocol.wire import Channel
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.copy_out import CopyOut
from enforcer.user.broker.dirent_opener import DirentOpener
from enforcer.user.broker.discards import Discards
from enforcer.user.broker.file_mounts import FileMounts
from enforcer.user.broker.held_ops import HeldOps
from enforcer.user.broker.inodes import Staging
from enforcer.user.broker.layout import Layout
from enforcer.user.broker.linked_packages import LinkedPackages
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.moved_roots import MovedRoots
from enforcer.user.broker.open_files import OpenFiles
from enforcer.user.broker.remasking import Remasker
from enforcer.user.broker.resolve import PathResolver
from enforcer.user.broker.routes import WriteRouter
from enforcer.user.broker.saves import Saves
from enforcer.user.broker.temps import Temps
from enforcer.user.broker.trapped_call import Call
from enforcer.user.broker.tree_writers import TreeWriters
from enforcer.user.broker.watches import Watches
from enforcer.user.broker.write_back import WriteBack
from enforcer.user.lib.guard.door import Door
from enforcer.user.lib.guard.from_plan import policy_of
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import HoldTable
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.known import KnownContent
from enforcer.user.lib.guard.leftovers import Leftovers
from enforcer.user.lib.guard.rules import Fact
from enforcer.user.lib.guard.run_lock import RunLock
from enforcer.user.lib.guard.runlog import RunLog
from enforcer.user.lib.undo.keeper import Keeper
from enforcer.user.lib.writelog import store as writelog


class Context:
    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        channel: Channel,
        holder: str,
        log: Leftovers,
        undo: int,
        writable: Writable,
    ) -> None:
        self.layout = layout
        self.binder = writable.binder
        self._run_log = RunLog(undo)
        host = Host(writable.root, lambda path: self.monitor.tree_over(path) is not None)
        own = open_unlinked(writable.root, user_state.directory(os.geteuid()))
        writelog.reach_through(own)
        policy = policy_of(plan)
        self.guard = Guard(policy, host, self._run_log, KnownContent(own, policy.base))
        self.guard.rules.add(Fact("held", path, "it is hidden") for path in plan.view.stand_ins)
        self.held = HoldTable(undo, self._run_log)
        self.door = Door(writable.root, self.guard, self.held)
        self.dirents = DirentOpener(layout, self.door)
        self.monitor = MonitorClient(channel, holder, self.guard)
        self.keeper = Keeper(
            undo, writable.root, lambda path, why: self.monitor.report("not-kept", path, reason=why)
        )
        self.discards = Discards(layout, host, self.monitor.was_granted, plan, holder)
        self.staging = staging = Staging(log, self.keeper)
        write_back = WriteBack(self.monitor, self.guard, self.door, self.held, staging)
        collisions = Collisions(undo, layout.view, host, self.held, self.monitor)
        self.held_ops = HeldOps(
            layout,
            self.monitor,
            self.guard,
            self.door,
            self.held,
            write_back,
            self.keeper,
            collisions,
        )
        self.held_ops.stand_ins = plan.view.stand_ins
        self.guard.is_secret, self.door.capture = self.held_ops.is_secret, self.held_ops.capture
        watches = Watches()
        self.file_mounts = FileMounts(layout, self.monitor, staging, watches)
        self._moved_roots = MovedRoots(layout, self.monitor)
        self.door.require_unmoved = self._moved_roots.require_unmoved
        self._track_mounted([*plan.view.visible, *plan.view.missing_trees])
        self.remasker = Remasker(layout, self.monitor, self.held, watches, self.file_mounts)
        self.remasker.watch([*plan.view.hidden, *plan.view.secrets])
        self.door.secrets_below = self._secrets_below
        self.may_ask = plan.ask
        self.run_lock = RunLock(undo, self._on_other_broker)
        self.resolver = PathResolver(layout.view)
        self.linked_packages = LinkedPackages(staging, self.resolver)
        self.router = WriteRouter(
            layout, self.monitor, self.guard, self.held_ops, self._moved_roots
        )
        copy_out = CopyOut(layout, self.door, host, staging, collisions)
        shared = self.file_mounts, copy_out, collisions
        self.open_files = OpenFiles(layout, self.monitor, self.guard, *shared, watches)
        self.saves = Saves(
            layout, self.monitor, staging, log, host, self.held, *shared, self.open_files
        )
        self.temps = Temps(self.dirents, self.monitor, log, self.open_files)
        self._tree_writers = TreeWriters(
            layout, self.monitor, self.guard, self._run_log, self.open_files, self.temps, holder
        )
        self.monitor.on_first_use = self._tree_writers.note_first_use
        # FIFOs and sockets that this run made on the host. Any other leads out of the sandbox.
        # Each is kept open, so that its inode number cannot be reused.
        self.own_endpoints: dict[tuple[int, int], int] = {}
        self._prune_endpoints_at = 0
        # Trees that were made so that they could be mounted. The first mkdir of each succeeds.
        self.premade_trees = set(plan.view.missing_trees)

    @property
    def has_pending(self) -> bool:
        has_temps = self.temps.files or self.temps.strays
        return bool(self.saves.has_pending or has_temps or self.held_ops.has_pending)

    def process_pending(self) -> None:
        """Finishes whatever has been closed, and drops whatever has timed out."""
        with self.run_lock:
            self.held_ops.process_pending()
            self.saves.process_pending()
            self.temps.process_pending()

    def add_endpoint(self, parent: int, name: str) -> None:
        if len(self.own_endpoints) >= self._prune_endpoints_at:
            for inode, node in list(self.own_endpoints.items()):
                if not os.fstat(node).st_nlink:
                    os.close(self.own_endpoints.pop(inode))
            self._prune_endpoints_at = 2 * len(self.own_endpoints)
        node = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        status = os.fstat(node)
        self.own_endpoints[status.st_dev, status.st_ino] = node

    def is_private(self, status: os.stat_result) -> bool:
        inode = status.st_dev, status.st_ino
        return status.st_dev == self.layout.scratch_device or inode in self.own_endpoints

    def is_temp_name(self, call: Call, path: str) -> bool:
        """Whether a new file here is a step towards an allowed save. It may refuse instead."""
        if self._has_live_target(path):
            return True
        if not self.monitor.was_granted(path):
            self.temps.refuse_for_target(call, path)
        return False

    def show(self, shown: Shown) -> None:
        """Records the mounts and masks that the monitor has added to the view."""
        self.layout.update_secrets(shown.secrets, shown.unhidden)
        for path in shown.unhidden:
            if self.layout.secrets_below(path):
                self.guard.add_facts([Fact("strict", path, "the rest of it is hidden")])
        for path in shown.visible:
            self.layout.show(path)
        self.layout.hide(shown.hidden)
        self._track_mounted(shown.visible)
        self.remasker.watch([*shown.hidden, *shown.secrets])
        self.premade_trees.update(shown.made)
        for directory in shown.made:
            self.keeper.made(directory)

    def add_grant(self, grant: Grant, origin: str | None) -> None:
        self.monitor.add_grant(grant, origin)
        if origin is None or origin.endswith("/") or has_wildcard(origin):
            self.guard.needs_scan = True
        self.file_mounts.add_grant(grant)

    def end_grants(self, grants: Sequence[str], how: str, others_trees: Sequence[str]) -> None:
        """Stops every write that depended on these grants."""
        reason = "the grant expired" if how == "expired" else "the grant was revoked"
        self.monitor.send_tallies()
        self.monitor.ended.update(grants)
        trees = [self.monitor.trees.pop(grant) for grant in grants if grant in self.monitor.trees]
        self.saves.end_grants(grants)
        for path in list(self.temps.files):
            if not self._has_live_target(path):
                self.temps.discard(path, reason)
        self.open_files.cut_off(reason)
        kills = [(tree.root, self._tree_writers.end(tree)) for tree in trees]
        kills += [(root, self._tree_writers.end_others(root)) for root in others_trees]
        for root, killed in kills:
            if killed:
                ended = f"{reason}, which ended the {killed} process(es) that held files there open"
                self.monitor.report("cut-off", root + "/", reason=ended)
        for stray in self.temps.strays:
            is_over = stray.has_writers and not self._has_live_target(stray.path)
            if is_over and (killed := self._tree_writers.end_stray(stray.inode)):
                ended = f"{reason}, which ended the {killed} process(es) that held it open"
                self.monitor.report("cut-off", stray.path, reason=f"{ended} under its new name")

    def finish(self) -> None:
        """Called when the sandbox is gone."""
        with self.run_lock:
            self.held_ops.process_pending(is_last=True)
            self.saves.finish()
            for path in list(self.temps.files):
                self.temps.discard(path, "it never became a granted file")
        self.monitor.send_tallies()

    def _track_mounted(self, mounted: Sequence[str]) -> None:
        self._moved_roots.track_mounted(mounted)
        self.file_mounts.track_mounted(mounted)

    def _secrets_below(self, directory: str) -> Sequence[str]:
        """Does not wait for inotify: in another of the run's trees, a secret would have no mask."""
        self.remasker.follow_renames()
        return self.layout.secrets_below(directory)

    def _on_other_broker(self) -> None:
        self._run_log.catch_up()
        self.keeper.interrupted()

    def _has_live_target(self, temp: str) -> bool:
        return any(
            self.saves.awaits_content(target) or not self.monitor.preview(target)
            for target in self.temps.targets(temp)
        )
