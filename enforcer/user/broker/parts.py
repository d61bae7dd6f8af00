"""The state that the broker's file handlers share, and its upkeep."""

import os
from collections.abc import Sequence

from enforcer import locations
from enforcer.authority.kinds.base import has_wildcard
from enforcer.authority.state import Grant
from enforcer.kernel.files import open_unlinked
from enforcer.paths import is_within
from enforcer.protocol.messages import Shown
from enforcer.protocol.plan import Plan
from enforcer.protocol.wire import Channel
from enforcer.user.broker import kill_writers
from enforcer.user.broker.caller import Call
from enforcer.user.broker.collisions import Collisions
from enforcer.user.broker.confinement import Writable
from enforcer.user.broker.endings import Endings
from enforcer.user.broker.holding import Holding
from enforcer.user.broker.inodes import Drafts
from enforcer.user.broker.landing import Lander
from enforcer.user.broker.layout import Layout
from enforcer.user.broker.mirror import Mirror
from enforcer.user.broker.monitor_client import Gate
from enforcer.user.broker.moves import Moves
from enforcer.user.broker.publishing import Publisher
from enforcer.user.broker.remasking import Remasker
from enforcer.user.broker.resolve import Resolver
from enforcer.user.broker.routes import Router
from enforcer.user.broker.saves import Saves
from enforcer.user.broker.sites import Sites
from enforcer.user.broker.temps import Temps
from enforcer.user.broker.watches import Watches
from enforcer.user.lib.guard.door import Door
from enforcer.user.lib.guard.from_plan import setting_of
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import HeldFiles
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.known import Known
from enforcer.user.lib.guard.leftovers import Leftovers
from enforcer.user.lib.guard.rules import Fact
from enforcer.user.lib.guard.runlog import RunLog
from enforcer.user.lib.guard.turns import Turns
from enforcer.user.lib.undo.keeper import Keeper
from enforcer.user.lib.writelog import store as writelog


class Parts:
    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        monitor: Channel,
        holder: str,
        log: Leftovers,
        undo: int,
        writable: Writable,
    ) -> None:
        self.layout = layout
        self.binder = writable.binder
        self._run_log = RunLog(undo)
        host = Host(writable.root, lambda path: self.gate.tree_over(path) is not None)
        own = open_unlinked(writable.root, locations.user_directory(os.geteuid()))
        writelog.reach_through(own)
        setting = setting_of(plan)
        self.guard = Guard(setting, host, self._run_log, Known(own, setting.base))
        self.guard.rules.add(Fact("held", path, "it is hidden") for path in plan.view.stand_ins)
        self.held = HeldFiles(undo, self._run_log)
        self.door = Door(writable.root, self.guard, self.held)
        self.door.secrets_below = layout.secrets_below
        self.sites = Sites(layout, self.door)
        self.gate = Gate(monitor, holder, self.guard)
        self.keeper = Keeper(
            undo, writable.root, lambda path, why: self.gate.report("not-kept", path, reason=why)
        )
        drafts = Drafts(log, self.keeper)
        lander = Lander(self.gate, self.guard, self.door, self.held, drafts)
        collisions = Collisions(undo, layout.view, host, self.held, self.gate)
        self.holding = Holding(
            layout, self.gate, self.guard, self.door, self.held, lander, self.keeper, collisions
        )
        self.holding.stand_ins = plan.view.stand_ins
        self.guard.is_secret, self.door.capture = self.holding.is_secret, self.holding.capture
        watches = Watches()
        self.mirror = Mirror(layout, self.gate, drafts, watches)
        self._moves = Moves(layout, self.gate)
        self.door.require_unmoved = self._moves.require_unmoved
        self._follow([*plan.view.visible, *plan.view.missing_trees])
        self.remasker = Remasker(layout, self.gate, self.held, watches, self.mirror)
        self.remasker.watch([*plan.view.hidden, *plan.view.secrets])
        self.asks = plan.ask
        self.turn = Turns(undo, self._after_another_turn)
        self.resolver = Resolver(layout.view)
        self.router = Router(layout, self.gate, self.guard, self.holding, self._moves)
        publisher = Publisher(layout, self.door, host, drafts, collisions)
        shared = self.mirror, publisher, collisions
        self.endings = Endings(layout, self.gate, self.guard, *shared, watches)
        self.saves = Saves(layout, self.gate, drafts, log, host, self.held, *shared, self.endings)
        self.temps = Temps(self.sites, self.gate, log, self.endings)
        # FIFOs and sockets that this run made on the host. Any other leads out of the sandbox.
        # Each is held open, so that its inode number cannot pass to another file.
        self.own_endpoints: dict[tuple[int, int], int] = {}
        self._prune_endpoints_at = 0
        # Trees that were made so that they could be mounted. The first mkdir of each succeeds.
        self.made_early = set(plan.view.missing_trees)

    @property
    def is_unsettled(self) -> bool:
        has_temps = self.temps.files or self.temps.strays
        return bool(self.saves.is_unsettled or has_temps or self.holding.is_unsettled)

    def settle(self) -> None:
        """Finish whatever has been closed, and drop whatever has waited too long."""
        with self.turn:
            self.holding.settle()
            self.saves.settle()
            self.temps.settle()

    def own_endpoint(self, parent: int, name: str) -> None:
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
        if not self.gate.names(path):
            self.temps.refuse_for_target(call, path)
        return False

    def show(self, shown: Shown) -> None:
        self.layout.update_secrets(shown.secrets, shown.unhidden)
        for path in shown.unhidden:
            if self.layout.secrets_below(path):
                self.guard.learn([Fact("strict", path, "the rest of it is hidden")])
        for path in shown.visible:
            self.layout.show(path)
        self.layout.hide(shown.hidden)
        self._follow(shown.visible)
        self.remasker.watch([*shown.hidden, *shown.secrets])
        self.made_early.update(shown.made)
        for directory in shown.made:
            self.keeper.made(directory)

    def learn(self, grant: Grant, origin: str | None) -> None:
        self.gate.learn(grant, origin)
        if origin is None or origin.endswith("/") or has_wildcard(origin):
            self.guard.needs_survey = True
        self.mirror.learn(grant)

    def end(self, grants: Sequence[str], how: str) -> None:
        reason = "the grant expired" if how == "expired" else "the grant was revoked"
        self.gate.send_tallies()
        self.gate.ended.update(grants)
        trees = [self.gate.trees.pop(grant) for grant in grants if grant in self.gate.trees]
        self.saves.end(grants)
        for path in list(self.temps.files):
            if not self._has_live_target(path):
                self.temps.discard(path, reason)
        self.endings.cut_off(reason)
        for tree in trees:
            if tree.confirmed and (killed := self._end_writers(root=tree.root)):
                ended = f"{reason}, which ended the {killed} process(es) that held files there open"
                self.gate.report("cut-off", tree.root + "/", reason=ended)
        for stray in self.temps.strays:
            is_over = stray.has_writers and not self._has_live_target(stray.path)
            if is_over and (killed := self._end_writers(stray=stray.inode)):
                ended = f"{reason}, which ended the {killed} process(es) that held it open"
                self.gate.report("cut-off", stray.path, reason=f"{ended} under its new name")

    def finish(self) -> None:
        """The sandbox is gone."""
        with self.turn:
            self.holding.settle(is_last=True)
            self.saves.finish()
            for path in list(self.temps.files):
                self.temps.discard(path, "it never became a granted file")
        self.gate.send_tallies()

    def _follow(self, mounted: Sequence[str]) -> None:
        self._moves.note(mounted)
        self.mirror.adopt(mounted)

    def _after_another_turn(self) -> None:
        self._run_log.catch_up()
        self.keeper.interrupted()

    def _has_live_target(self, temp: str) -> bool:
        return any(
            self.saves.awaits_content(target) or not self.gate.preview(target)
            for target in self.temps.targets(temp)
        )

    def _end_writers(self, root: str = "", stray: tuple[int, int] | None = None) -> int:
        """Of the files in a tree, or of one inode, unless a live grant allows them."""

        def is_orphaned(path: str, inode: tuple[int, int]) -> bool:
            if not (is_within(path, root) if root else inode == stray):
                return False
            file = self.endings.file(inode)
            if file and path in (file.path, f"{file.path} (deleted)"):
                return False
            return not self.gate.tree_over(path, naming=self.guard.rules.protection(path))

        return kill_writers.end(self.layout, is_orphaned)
