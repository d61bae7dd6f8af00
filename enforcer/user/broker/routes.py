"""Decides how a change to a path is handled: as scratch, in a standing tree, held or counted."""

import errno
import os
import re
import stat
from enum import Enum, auto
from typing import NoReturn

from enforcer.authority.codes import Code
from enforcer.authority.denials import ONLY_OUTSIDE, UNREVIEWED, Denial, allowed_by
from enforcer.authority.selections import as_flag
from enforcer.kernel.files import open_unlinked
from enforcer.kernel.filesystems import is_kernel_interface
from enforcer.protocol.messages import CacheLimit
from enforcer.text import quoted
from enforcer.user.broker.held_ops import HeldOps, is_git
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import MonitorClient, StandingTree
from enforcer.user.broker.moved_roots import MovedRoots
from enforcer.user.broker.resolve import ResolvedPath
from enforcer.user.broker.temps import derived_target
from enforcer.user.broker.trapped_call import Call, fail
from enforcer.user.lib.guard.door import write_selection
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.rules import GIT_FILE

# Python tries to cache bytecode beside whatever it imports, and does well without. Journalling
# those refusals would bury the ones that matter.
_BYTECODE = re.compile(r"/__pycache__(/[^/]+\.pyc\.[0-9]+)?\Z")
LINKING = "linking to a file"
MAKING_AN_ENDPOINT = "making a FIFO or a socket"
_NEVER_HELD = (LINKING, MAKING_AN_ENDPOINT)
_ALLOWED_BY_A_TREE: tuple[Code, ...] = ("not-granted", "budget-spent", "protected")


class Route(Enum):
    """The fourth route, an ordinary path in a standing tree, is given as the StandingTree."""

    SCRATCH = auto()  # private: no lease needed
    HELD = auto()  # a protected file in a standing tree: it lands only if the door allows it
    COUNTED = auto()  # everything else: a counted save, or a refusal


class WriteRouter:
    def __init__(
        self,
        layout: Layout,
        monitor: MonitorClient,
        guard: Guard,
        held_ops: HeldOps,
        moved_roots: MovedRoots,
    ) -> None:
        self._moved_roots = moved_roots
        self._layout = layout
        self._monitor = monitor
        self._guard = guard
        self._held_ops = held_ops
        self.cache_limit = CacheLimit()
        self._kernel_interfaces: dict[int, bool] = {}

    def route(
        self,
        call: Call,
        resolved: ResolvedPath,
        *,
        directory: bool = False,
        link: str | None = None,
    ) -> StandingTree | Route:
        """`directory`: the change is to a directory. `link`: it makes a link with this target."""
        path = resolved.path
        zone = self._layout.zone(path)
        if zone is Zone.SYSTEM or self.is_kernel_interface(resolved):
            fail(errno.EACCES)
        if zone is Zone.HIDDEN:
            if not directory and self._may_hold_hidden(call, resolved):
                return Route.HELD
            cause = f"{quoted(path)} is hidden from this run"
            if not self._layout.may_be_named(path):
                self._monitor.refuse(call, path, Denial("hidden", cause, "no grant reaches it"))
            selection = write_selection(path)
            remedy = f"allow it from outside the sandbox, in a new run with {as_flag(selection)}"
            self._monitor.refuse(call, path, Denial("hidden", cause, remedy, selection))
        if self._held_ops.hold_at(resolved) and self._monitor.tree_over(path):
            return Route.HELD
        route = self.classify(path, zone, directory, link)
        if (
            route is Route.COUNTED
            and _BYTECODE.search(path)
            and not self._monitor.was_granted(path)
        ):
            fail(errno.EACCES)
        if zone is Zone.HOST and (route is not Route.COUNTED or self._monitor.was_granted(path)):
            self._moved_roots.require_unmoved(path)
        if resolved.status and (isinstance(route, StandingTree) or route is Route.HELD):
            self._require_same_on_host(path, resolved.status)
        return route

    def require_room(self, call: Call, path: str) -> None:
        """Refuses a change that could add to a full cache. Removing from one still works."""
        if self.cache_limit.denial and self._layout.zone(path) is Zone.CACHE:
            self._monitor.record_refusal(call, path, self.cache_limit.denial)
            fail(self.cache_limit.errno)

    def refuse_closing(self, call: Call, directory: str, mode: int) -> None:
        """Refuses a chmod that locks the owner out of a directory of protected or hidden files.

        Git would skip a hook that it cannot reach, and the next run would miss a secret's other
        names.
        """
        if mode & 0o500 == 0o500 or self._layout.zone(directory) is not Zone.HOST:
            return
        protection = self._guard.protection(directory)
        is_obeyed = (protection and protection.reason != GIT_FILE) or any(
            self._guard.rules.below(directory)
        )
        if is_obeyed and not mode & stat.S_IXUSR:
            cause = f"this mode would switch off the protected files in {quoted(directory)}"
            self._monitor.refuse(call, directory, Denial("protected", cause, "remove them instead"))
        for secret in self._layout.secrets_below(directory):
            status = self._guard.host.status(secret)
            if status and (status.st_nlink > 1 or not stat.S_ISREG(status.st_mode)):
                cause = (
                    f"{quoted(directory)} must stay readable: it holds the hidden {quoted(secret)}"
                )
                remedy = "that can be done only outside a run"
                self._monitor.refuse(call, directory, Denial("hidden", cause, remedy))

    def classify(
        self, path: str, zone: Zone, directory: bool, link: str | None = None
    ) -> StandingTree | Route:
        """Picks the route, with none of the checks and refusals of `route`."""
        if zone is Zone.SCRATCH or zone is Zone.CACHE:
            return (
                Route.COUNTED
                if not directory and self._monitor.was_granted(path)
                else Route.SCRATCH
            )
        tree = self._monitor.tree_over(path) if zone is Zone.HOST else None
        if tree is None:
            return Route.COUNTED
        protection = self._guard.protection(path, link)
        if protection is None:
            return tree
        if own_tree := self._monitor.tree_over(path, explicit_for=protection):
            return own_tree
        if protection.is_strict:
            return Route.COUNTED
        return tree if directory else Route.HELD

    def confirmed_tree(self, path: str) -> StandingTree | None:
        """The standing tree around a host path, if it has already had its verdict."""
        tree = self._monitor.tree_over(path.rpartition("/")[0])
        return tree if tree and tree.confirmed and self._layout.zone(path) is Zone.HOST else None

    def is_kernel_interface(self, resolved: ResolvedPath) -> bool:
        if resolved.status is None:
            return False
        device = resolved.status.st_dev
        if device not in self._kernel_interfaces:
            self._kernel_interfaces[device] = is_kernel_interface(resolved.node)
        return self._kernel_interfaces[device]

    def require_parent(self, call: Call, path: str) -> None:
        """Fail as the kernel would, before anything is spent."""
        try:
            os.close(open_unlinked(self._layout.view, os.path.dirname(path.rstrip("/")) + "/."))
        except FileNotFoundError:
            # It may well exist on the host. Then the true answer is a refusal, with its remedy.
            if self._layout.zone(path) is Zone.SKELETON:
                target = None if self._monitor.was_granted(path) else derived_target(path)
                self._monitor.require_allowed(call, target or path)
            raise

    def refuse_uncounted(
        self, call: Call, what: str, *paths: str, onto: str | None = None
    ) -> NoReturn:
        """Refuses a change that no counted save includes.

        `onto` is an end that a save does include.
        """
        ends = [*paths, onto] if onto else paths
        for path in ends:
            if (denial := self._monitor.preview(path)) and denial.code not in _ALLOWED_BY_A_TREE:
                self._monitor.refuse(call, path, denial)
        is_never_held = what in _NEVER_HELD
        what += " is not part of saving a file"
        for path in paths:
            protection = self._guard.protection(path.rstrip("/"))
            if not (protection and (protection.is_strict or is_never_held)):
                continue
            if protection.anchor == path and not self._guard.host.is_directory(path):
                cause = f"{what}, and {quoted(path)} is protected"
                self._monitor.refuse(call, path, Denial("protected", cause, ONLY_OUTSIDE))
            if not self._monitor.tree_over(path.rstrip("/"), explicit_for=protection):
                anchor = protection.anchor
                cause = f"{what}, so the protected {quoted(anchor)} needs a tree grant of its own"
                denial = self._needs_tree(anchor, cause)
                self._monitor.refuse(call, path, denial._replace(code="protected"))
        cause = f"{what}, so {quoted(paths[0])} needs a tree grant"
        tree = os.path.commonpath([os.path.dirname(path.rstrip("/")) for path in ends])
        denial = self._needs_tree(tree, cause)
        if (around := self._guard.protection(tree)) and not self._guard.rules.is_around_project(
            around
        ):
            denial = denial._replace(code="protected", cause=f"{denial.cause} ({UNREVIEWED})")
        self._monitor.refuse(call, paths[0], denial)

    def _may_hold_hidden(self, call: Call, resolved: ResolvedPath) -> bool:
        """Git has to be able to rewrite a hidden file that it tracks, now or on another branch."""
        path = resolved.path
        if self._layout.zone(os.path.dirname(path)) is not Zone.HOST:
            return False
        is_wanted = path in self._held_ops.stand_ins or (resolved.is_regular and is_git(call))
        return is_wanted and self._monitor.tree_over(path) is not None

    def _needs_tree(self, tree: str, cause: str) -> Denial:
        if tree == "/":
            remedy = (
                "from outside the sandbox, grant both directories, "
                "with a trailing slash and no uses="
            )
            return Denial("needs-tree", cause, remedy)
        usual = self._monitor.preview(tree + "/")
        if usual and usual.code != "budget-spent":
            return usual._replace(code="needs-tree", cause=cause)
        # The tree is granted, but counted, and more uses would not help.
        return allowed_by(write_selection(tree + "/"), "needs-tree", f"{cause} with no uses=")

    def _require_same_on_host(self, path: str, seen: os.stat_result) -> None:
        """Checks that the view and the host agree, since we decide by one and act on the other.

        A run can move the scratch directory that a tree is mounted below, and build a look-alike in
        its place.
        """
        real = self._guard.host.status(path) or fail(errno.ENOENT)
        is_same_kind = stat.S_IFMT(real.st_mode) == stat.S_IFMT(seen.st_mode)
        if not is_same_kind or seen.st_dev == self._layout.scratch_device:
            fail(errno.EACCES)
