"""The broker's line to the monitor. Nothing on the host changes without a verdict from there."""

import errno
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Literal, NoReturn

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import escape
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.broker.caller import AwaitsUser, Call, fail
from enforcer.broker.protected import Guard
from enforcer.daemon import protocol
from enforcer.daemon.protocol import Check, Outcome, Permit, Refused, Release, Tally, Verdict
from enforcer.paths import is_within, lineage
from enforcer.wire import Channel

_SAMPLES = 8
_PATH = KINDS["path"]


class Tree:
    """A standing grant on a directory. After one verdict, its changes are only counted."""

    def __init__(self, grant: Grant) -> None:
        self.grant = grant
        self.root = fixed_prefix(grant.patterns["path"])
        self.confirmed = False
        self.count = 0
        self.samples: list[str] = []


class Gate:
    def __init__(self, monitor: Channel, holder: str, guard: Guard) -> None:
        self.events: deque[protocol.Model] = deque()
        self.trees: dict[str, Tree] = {}
        self.has_tally = False
        self._monitor = monitor
        self._holder = holder
        self._guard = guard
        self._ids = itertools.count(1)
        # Ended grants stay, so that their paths never turn back into plain scratch.
        self._filed: dict[str, list[Grant]] = {}
        self.ended: set[str] = set()
        self._below: dict[str, list[str]] = {}  # directory -> ids of the grants it leads to

    def learn(self, grant: Grant) -> None:
        pattern = grant.patterns["path"]
        self._filed.setdefault(_PATH.key(pattern), []).append(grant)
        for directory in lineage(fixed_prefix(pattern)):
            if escape(directory) != pattern:  # a granted file is no directory
                self._below.setdefault(directory, []).append(grant.id)
        if grant.uses is None and pattern.endswith("/"):
            self.trees[grant.id] = Tree(grant)

    def grants_near(self, path: str) -> Iterator[Grant]:
        """Those that could cover the path or, if it is a directory, a file directly in it."""
        for key in _PATH.keys(path):
            yield from self._filed.get(key, ())

    def grants_in(self, directory: str) -> Iterator[Grant]:
        for key, grants in self._filed.items():
            if is_within(directory, key) or key.rpartition("/")[0] == directory:
                yield from grants

    def names(self, path: str) -> bool:
        """Whether any grant, live or not, was about this path."""
        return any(_PATH.covers(grant.patterns["path"], path) for grant in self.grants_near(path))

    def leads_to_grant(self, directory: str) -> bool:
        return not self.ended.issuperset(self._below.get(directory, ()))

    def tree_over(self, path: str, inside: str | None = None) -> Tree | None:
        """A live standing tree that holds the path. With `inside`, one rooted within that."""
        for tree in self.trees.values():
            expires = tree.grant.expires
            if (
                is_within(path, tree.root)
                and (inside is None or is_within(tree.root, inside))
                and (expires is None or clock.now() < expires)
            ):
                return tree
        return None

    def count(self, call: Call, tree: Tree, path: str) -> None:
        """Account for one change in a standing tree, or fail with EACCES."""
        if not tree.confirmed:
            within = escape(tree.root) + "/" if self._guard.anchor(tree.root) else None
            self._require(call, "use", Effect("write", {"path": path}, within))
            tree.confirmed = True
            return
        tree.count += 1
        self.has_tally = True
        if len(tree.samples) < _SAMPLES and path not in tree.samples:
            tree.samples.append(path)

    def send_tallies(self) -> None:
        for tree in self.trees.values():
            if tree.count:
                self.tell(Tally(grant=tree.grant.id, count=tree.count, samples=tree.samples))
                tree.count, tree.samples = 0, []
        self.has_tally = False

    def spend(self, call: Call, path: str) -> Permit:
        """Use a lease on the path, or fail with EACCES. It is in the journal on return."""
        return self._require(call, "use", self.effect(path))

    def insist(self, call: Call, path: str) -> None:
        """Like `spend`, with the same refusal in the journal, but nothing is used up."""
        if self.preview(path):
            permit = self._require(call, "reserve", self.effect(path))
            self.tell(Release(leases=[permit.lease]))

    def preview(self, path: str) -> Denial | None:
        return self._ask("preview", self.effect(path), None).denial

    def refuse(self, call: Call, path: str, denial: Denial) -> NoReturn:
        effect = Effect("write", {"path": path})
        self.tell(Refused(effect=effect, denial=denial, holder=self._holder, pid=call.pid))
        fail(errno.EACCES)

    def report(
        self,
        event: Literal["staged", "saved", "cut-off", "restored", "discarded", "failed", "not-kept"],
        path: str,
        lease: str | None = None,
        pid: int | None = None,
        **detail: str | int,
    ) -> None:
        # What would let a file be deleted depends on whether it is protected.
        effect = self.effect(path) if event == "restored" else Effect("write", {"path": path})
        self.tell(Outcome(event=event, effect=effect, lease=lease, pid=pid, detail=detail))

    def tell(self, message: protocol.Model) -> None:
        protocol.send(self._monitor, message)

    def effect(self, path: str) -> Effect:
        anchor = self._guard.anchor(path.rstrip("/"))
        return Effect("write", {"path": path}, anchor and escape(anchor) + "/")

    def listen(self, readable: bool) -> None:
        """Queue in `events` what the monitor has sent unasked."""
        messages = self._monitor.drain() if readable else self._monitor.buffered()
        self.events.extend(map(protocol.FROM_MONITOR.validate_python, messages))

    def _require(self, call: Call, step: Literal["use", "reserve"], effect: Effect) -> Permit:
        verdict = self._ask(step, effect, call)
        if verdict.waiting:
            raise AwaitsUser(verdict.id)
        if verdict.denial:
            # Not EPERM or EXDEV, which tools work around by writing some other way.
            fail(errno.EACCES)
        return verdict.permits[0]

    def _ask(
        self,
        step: Literal["use", "reserve", "preview"],
        effect: Effect,
        call: Call | None,
    ) -> Verdict:
        number = next(self._ids)
        self.tell(
            Check(
                id=number,
                step=step,
                effects=[effect],
                holder=self._holder,
                pid=call.pid if call else None,
                parks=True,
                may_ask=call is not None and call.may_ask,
                unlinks=call is not None and call.unlinks,
            )
        )
        while True:
            message = protocol.FROM_MONITOR.validate_python(self._monitor.receive())
            if isinstance(message, Verdict) and message.id == number:
                self.listen(readable=False)
                return message
            self.events.append(message)
