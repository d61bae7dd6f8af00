"""Decides which rules a path falls under."""

import errno
import os
import re
import stat
from enum import Enum, auto
from typing import NoReturn

from enforcer.authority.denials import ONLY_OUTSIDE, Denial, allowed_by
from enforcer.authority.selections import as_flag
from enforcer.kernel.files import is_kernel_interface, open_unlinked
from enforcer.protocol.messages import CacheLimit
from enforcer.text import quoted
from enforcer.user.broker.caller import Call, fail
from enforcer.user.broker.holding import Holding, is_git
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.broker.monitor_client import Gate, Tree
from enforcer.user.broker.moves import Moves
from enforcer.user.broker.resolve import Place
from enforcer.user.lib.guard.door import write_selection
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.rules import GIT_FILE

# Python tries to cache bytecode beside whatever it imports, and does well without. Journalling
# those refusals would bury the ones that matter.
_BYTECODE = re.compile(r"/__pycache__(/[^/]+\.pyc\.[0-9]+)?\Z")
LINKING = "linking to a file"
MAKING_AN_ENDPOINT = "making a FIFO or a socket"
_NEVER_HELD = (LINKING, MAKING_AN_ENDPOINT)
_CURED_BY_A_TREE = ("not-granted", "budget-spent", "protected")


class Route(Enum):
    SCRATCH = auto()  # private: no lease needed
    HELD = auto()  # a protected file in a standing tree: it lands only if its content may
    COUNTED = auto()  # everything else: a counted save, or a refusal


class Router:
    def __init__(
        self, layout: Layout, gate: Gate, guard: Guard, holding: Holding, moves: Moves
    ) -> None:
        self._moves = moves
        self._layout = layout
        self._gate = gate
        self._guard = guard
        self._holding = holding
        self.cache_limit = CacheLimit()
        self._kernel_interfaces: dict[int, bool] = {}

    def route(
        self, call: Call, place: Place, *, directory: bool = False, link: str | None = None
    ) -> Tree | Route:
        """`directory`: the change is to one, which holds no content. `link`: it makes this link."""
        path = place.path
        zone = self._layout.zone(path)
        if zone is Zone.SYSTEM or self.is_kernel_interface(place):
            fail(errno.EACCES)
        if zone is Zone.HIDDEN:
            if not directory and self._may_hold_hidden(call, place):
                return Route.HELD
            cause = f"{quoted(path)} is hidden from this run"
            if not self._layout.may_be_named(path):
                self._gate.refuse(call, path, Denial("hidden", cause, "no grant reaches it"))
            selection = write_selection(path)
            remedy = f"at launch, the user can allow it with {as_flag(selection)}"
            self._gate.refuse(call, path, Denial("hidden", cause, remedy, selection))
        if self._holding.shown(place) and self._gate.tree_over(path):
            return Route.HELD
        route = self.quiet_route(path, zone, directory, link)
        if route is Route.COUNTED and _BYTECODE.search(path) and not self._gate.names(path):
            fail(errno.EACCES)
        if zone is Zone.HOST and (route is not Route.COUNTED or self._gate.names(path)):
            self._moves.require_unmoved(path)
        if place.status and (isinstance(route, Tree) or route is Route.HELD):
            self._require_genuine(path, place.status)
        return route

    def require_room(self, call: Call, path: str) -> None:
        """For a change that can add to a cache. Removing from a full one still works."""
        if self.cache_limit.denial and self._layout.zone(path) is Zone.CACHE:
            self._gate.record_refusal(call, path, self.cache_limit.denial)
            fail(self.cache_limit.errno)

    def refuse_closing(self, call: Call, directory: str, mode: int) -> None:
        """Git would skip a closed hook, and the next run would miss a secret's other names."""
        if mode & 0o500 == 0o500 or self._layout.zone(directory) is not Zone.HOST:
            return
        protection = self._guard.protection(directory)
        is_obeyed = (protection and protection.reason != GIT_FILE) or any(
            self._guard.rules.below(directory)
        )
        if is_obeyed and not mode & stat.S_IXUSR:
            cause = f"closing {quoted(directory)} would switch off the protected files in it"
            self._gate.refuse(call, directory, Denial("protected", cause, "remove them instead"))
        for secret in self._layout.secrets_below(directory):
            status = self._guard.host.status(secret)
            if status and (status.st_nlink > 1 or not stat.S_ISREG(status.st_mode)):
                cause = (
                    f"{quoted(directory)} cannot be closed: it holds the hidden {quoted(secret)}"
                )
                remedy = "that can be done only outside a run"
                self._gate.refuse(call, directory, Denial("hidden", cause, remedy))

    def quiet_route(
        self, path: str, zone: Zone, directory: bool, link: str | None = None
    ) -> Tree | Route:
        if zone is Zone.SCRATCH or zone is Zone.CACHE:
            return Route.COUNTED if not directory and self._gate.names(path) else Route.SCRATCH
        tree = self._gate.tree_over(path) if zone is Zone.HOST else None
        if tree is None:
            return Route.COUNTED
        protection = self._guard.protection(path, link)
        if protection is None:
            return tree
        if own_tree := self._gate.tree_over(path, naming=protection):
            return own_tree
        if protection.is_strict:
            return Route.COUNTED
        return tree if directory else Route.HELD

    def confirmed_tree(self, path: str) -> Tree | None:
        """The tree around a path of the host's, if it has had its verdict."""
        tree = self._gate.tree_over(path.rpartition("/")[0])
        return tree if tree and tree.confirmed and self._layout.zone(path) is Zone.HOST else None

    def is_kernel_interface(self, place: Place) -> bool:
        if place.status is None:
            return False
        device = place.status.st_dev
        if device not in self._kernel_interfaces:
            self._kernel_interfaces[device] = is_kernel_interface(place.node)
        return self._kernel_interfaces[device]

    def require_parent(self, call: Call, path: str) -> None:
        """Fail as the kernel would, before anything is spent."""
        try:
            os.close(open_unlinked(self._layout.view, os.path.dirname(path.rstrip("/")) + "/."))
        except FileNotFoundError:
            # It may well exist on the host. Then the true answer is a refusal, with its remedy.
            if self._layout.zone(path) is Zone.SKELETON:
                self._gate.insist(call, path)
            raise

    def refuse_uncounted(
        self, call: Call, what: str, *paths: str, onto: str | None = None
    ) -> NoReturn:
        """For changes that no counted save includes. `onto` is an end that a save does include."""
        ends = [*paths, onto] if onto else paths
        for path in ends:
            if (denial := self._gate.preview(path)) and denial.code not in _CURED_BY_A_TREE:
                self._gate.refuse(call, path, denial)
        is_never_held = what in _NEVER_HELD
        what += " is not part of saving a file"
        for path in paths:
            protection = self._guard.protection(path.rstrip("/"))
            if not (protection and (protection.is_strict or is_never_held)):
                continue
            if protection.anchor == path and not self._guard.host.is_directory(path):
                cause = f"{what}, and {quoted(path)} is protected"
                self._gate.refuse(call, path, Denial("protected", cause, ONLY_OUTSIDE))
            if not self._gate.tree_over(path.rstrip("/"), naming=protection):
                anchor = protection.anchor
                cause = f"{what}, so the protected {quoted(anchor)} needs a tree grant of its own"
                denial = self._needs_tree(anchor, cause)
                self._gate.refuse(call, path, denial._replace(code="protected"))
        cause = f"{what}, so {quoted(paths[0])} needs a tree grant"
        tree = os.path.commonpath([os.path.dirname(path.rstrip("/")) for path in ends])
        self._gate.refuse(call, paths[0], self._needs_tree(tree, cause))

    def _may_hold_hidden(self, call: Call, place: Place) -> bool:
        """Git has to be able to rewrite a hidden file that it tracks, now or on another branch."""
        path = place.path
        if self._layout.zone(os.path.dirname(path)) is not Zone.HOST:
            return False
        is_wanted = path in self._holding.stand_ins or (place.is_regular and is_git(call))
        return is_wanted and self._gate.tree_over(path) is not None

    def _needs_tree(self, tree: str, cause: str) -> Denial:
        if tree == "/":
            remedy = "the user can grant each end's tree, with a trailing slash and no uses="
            return Denial("needs-tree", cause, remedy)
        usual = self._gate.preview(tree + "/")
        if usual and usual.code != "budget-spent":
            return usual._replace(code="needs-tree", cause=cause)
        # The tree is granted, but counted, and more uses would not help.
        return allowed_by(write_selection(tree + "/"), "needs-tree", f"{cause} with no uses=")

    def _require_genuine(self, path: str, seen: os.stat_result) -> None:
        """We judge by what the view shows, and act on the host. The two can differ: a run can move
        the scratch directory that a tree is mounted below, and build a look-alike in its place."""
        real = self._guard.host.status(path) or fail(errno.ENOENT)
        is_same_kind = stat.S_IFMT(real.st_mode) == stat.S_IFMT(seen.st_mode)
        if not is_same_kind or seen.st_dev == self._layout.scratch_device:
            fail(errno.EACCES)
