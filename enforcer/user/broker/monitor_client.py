"""The broker's connection to the monitor. Nothing on the host changes without its verdict."""

import errno
import itertools
import select
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal, NoReturn, TypeVar

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import escape
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.paths import is_within, lineage
from enforcer.protocol import messages as protocol
from enforcer.protocol.findings import WITHHELD, OutcomeEvent
from enforcer.protocol.messages import (
    Check,
    Cover,
    Covered,
    MountFiles,
    Outcome,
    Permit,
    Refused,
    Release,
    Tally,
    Verdict,
)
from enforcer.protocol.wire import Channel
from enforcer.text import quoted
from enforcer.user.broker.trapped_call import AwaitsUser, Call, fail
from enforcer.user.lib.guard.door import Authorization
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.rules import Protection

_SAMPLES = 8
_PATH = KINDS["path"]

Reply = TypeVar("Reply", Verdict, Covered)


class StandingTree:
    """A standing grant on a directory. After one verdict, its changes are only counted."""

    def __init__(self, grant: Grant, origins: list[str]) -> None:
        self.grant = grant
        self.root = fixed_prefix(grant.patterns["path"])
        self.auth = Authorization(self.root, origins, is_standing=True)
        self.confirmed = False
        self.may_have_writers = False
        self.count = 0
        self.samples: list[str] = []


class MonitorClient:
    """Asks for verdicts, reports outcomes, and keeps a copy of the sandbox's write grants."""

    def __init__(self, channel: Channel, holder: str, guard: Guard) -> None:
        self.events: deque[protocol.Model] = deque()
        self.trees: dict[str, StandingTree] = {}
        self.on_first_use: Callable[[StandingTree], None] = lambda _: None
        self.has_tally = False
        self.descriptor = channel.fileno()
        self._channel = channel
        self._sending = threading.Lock()
        self._holder = holder
        self._guard = guard
        self._ids = itertools.count(1)
        # Ended grants stay, so that their paths never turn back into plain scratch.
        self._grants_by_key: dict[str, list[Grant]] = {}
        self._origins: dict[str, list[str]] = {}
        self.ended: set[str] = set()
        self._grants_below: dict[str, list[str]] = {}  # directory -> ids of the grants it leads to

    def add_grant(self, grant: Grant, origin: str | None) -> None:
        """`origin` is the pattern that the user gave, unless a selector chose the path."""
        pattern = grant.patterns["path"]
        self._origins[grant.id] = [origin] if origin else []
        self._grants_by_key.setdefault(_PATH.key(pattern), []).append(grant)
        for directory in lineage(fixed_prefix(pattern)):
            if escape(directory) != pattern:  # a granted file is no directory
                self._grants_below.setdefault(directory, []).append(grant.id)
        if grant.uses is None and pattern.endswith("/"):
            self.trees[grant.id] = StandingTree(grant, self._origins[grant.id])

    @property
    def patterns(self) -> set[str]:
        """Of all the write grants, live or ended."""
        return {each.patterns["path"] for grants in self._grants_by_key.values() for each in grants}

    def is_gone(self) -> bool:
        hang_up = select.poll()
        hang_up.register(self.descriptor, select.POLLRDHUP)
        return bool(hang_up.poll(0))

    def grants_near(self, path: str) -> Iterator[Grant]:
        """The grants that could cover the path or, if it is a directory, a file directly in it."""
        for key in _PATH.keys(path):
            yield from self._grants_by_key.get(key, ())

    def grants_in(self, directory: str) -> Iterator[Grant]:
        for key, grants in self._grants_by_key.items():
            if is_within(directory, key) or key.rpartition("/")[0] == directory:
                yield from grants

    def was_granted(self, path: str) -> bool:
        """Whether any grant, live or ended, covers this path."""
        return any(_PATH.covers(grant.patterns["path"], path) for grant in self.grants_near(path))

    def leads_to_grant(self, directory: str) -> bool:
        return not self.ended.issuperset(self._grants_below.get(directory, ()))

    def tree_over(self, path: str, explicit_for: Protection | None = None) -> StandingTree | None:
        """A live standing tree that contains the path.

        With `explicit_for`, only one whose grant explicitly names that protected path.
        """
        for tree in self.trees.values():
            expires = tree.grant.expires
            if (
                is_within(path, tree.root)
                and (explicit_for is None or tree.auth.is_explicit_for(explicit_for))
                and (expires is None or clock.now() < expires)
            ):
                return tree
        return None

    def expired_over(self, path: str) -> Iterator[str]:
        """Yields the used trees around the path that have expired, before the monitor says so."""
        for grant, tree in self.trees.items():
            has_expired = tree.grant.expires is not None and clock.now() >= tree.grant.expires
            if has_expired and tree.may_have_writers and is_within(path, tree.root):
                yield grant

    def count_change(self, call: Call | None, tree: StandingTree, path: str) -> Authorization:
        """Counts one change in a standing tree, or fails with EACCES.

        Only the first needs a verdict.
        """
        if not tree.confirmed:
            around = self._guard.protection(tree.root)
            named = around if around and tree.auth.is_explicit_for(around) else None
            self._require(call, "use", _effect(path, named))
            self.on_first_use(tree)
            tree.confirmed = tree.may_have_writers = True
            return tree.auth
        tree.count += 1
        self.has_tally = True
        if len(tree.samples) < _SAMPLES and path not in tree.samples:
            tree.samples.append(path)
        return tree.auth

    def send_tallies(self) -> None:
        for tree in self.trees.values():
            if tree.count:
                self.send(Tally(grant=tree.grant.id, count=tree.count, samples=tree.samples))
                tree.count, tree.samples = 0, []
        self.has_tally = False

    def spend(self, call: Call, path: str) -> tuple[Permit, Authorization]:
        """Spends one use on the path, or fails with EACCES. It is in the journal on return."""
        permit = self._require(call, "use", self.effect(path))
        return permit, Authorization(path, self._origins.get(permit.grant, ()))

    def spend_explicit(
        self, path: str, protection: Protection
    ) -> tuple[Authorization, str | None] | None:
        """Uses a grant that explicitly names a protected path, if any.

        A counted one gives a lease.
        """
        if tree := self.tree_over(path, explicit_for=protection):
            return self.count_change(None, tree, path), None
        effect = _effect(path, protection)
        if self._ask("preview", effect, None).denial:
            return None
        permit = self._require(None, "use", effect)
        return Authorization(path, self._origins.get(permit.grant, ())), permit.lease

    def authorize_temp(self, path: str) -> Authorization:
        """For a temp or a missing parent.

        The caller has checked that it leads to a granted file.
        """
        live = (origins for grant, origins in self._origins.items() if grant not in self.ended)
        return Authorization(path, [origin for origins in live for origin in origins])

    def require_allowed(self, call: Call, path: str) -> None:
        """Fails as `spend` would, with the same refusal in the journal, but uses nothing up."""
        if self.preview(path):
            permit = self._require(call, "reserve", self.effect(path))
            self.send(Release(leases=[permit.lease]))

    def preview(self, path: str) -> Denial | None:
        """Why a write would be refused, or None. Spends and journals nothing."""
        return self._ask("preview", self.effect(path), None).denial

    def refuse(self, call: Call, path: str, denial: Denial) -> NoReturn:
        self.record_refusal(call, path, denial)
        fail(errno.EACCES)

    def record_refusal(
        self, call: Call, path: str, denial: Denial, operation: str = "write"
    ) -> None:
        effect = Effect(operation, {"path": path})
        self.send(Refused(effect=effect, denial=denial, holder=self._holder, pid=call.pid))

    def mount_over(
        self, path: str, item: str | None, is_hidden: bool, *, everywhere: bool = True
    ) -> None:
        """Asks for a held item, or else the path's mask, to be mounted over the host's file."""
        number = next(self._ids)
        self.send(
            Cover(id=number, path=path, item=item, is_hidden=is_hidden, everywhere=everywhere)
        )
        if error := self._await(Covered, number).error:
            cause = f"{quoted(path)} is protected, and could not be held: {error}"
            remedy = "allow it from outside the sandbox with a grant of its own"
            raise Refusal(path, "protected", cause, remedy)

    def mount_files(self, names: dict[str, str]) -> None:
        """Asks for each host file to be mounted on a placeholder beside its path in the view."""
        number = next(self._ids)
        self.send(MountFiles(id=number, names=names))
        if error := self._await(Covered, number).error:
            raise OSError(errno.EIO, error)

    def report(
        self,
        event: OutcomeEvent,
        path: str,
        lease: str | None = None,
        pid: int | None = None,
        **detail: str | int,
    ) -> None:
        # What would let a file be deleted depends on whether it is protected.
        effect = self.effect(path) if event == "restored" else Effect("write", {"path": path})
        self.send(Outcome(event=event, effect=effect, lease=lease, pid=pid, detail=detail))

    def report_withheld(self, path: str) -> None:
        """Reports that git's change to this hidden file was not applied."""
        effect = Effect("write", {"path": path})
        self.send(
            Outcome(event="discarded", effect=effect, detail={"reason": WITHHELD}, is_withheld=True)
        )

    def send(self, message: protocol.Model) -> None:
        """Any thread may send. Only the one with the change lock may wait for a reply."""
        with self._sending:
            protocol.send(self._channel, message)

    def effect(self, path: str) -> Effect:
        return _effect(path, self._guard.protection(path.rstrip("/")))

    def read_events(self, readable: bool) -> None:
        """Queues the monitor's unsolicited messages in `events`."""
        # A wait for a reply may since have read what made it readable.
        readable = readable and bool(select.select([self._channel], [], [], 0)[0])
        messages = self._channel.drain() if readable else self._channel.buffered()
        self.events.extend(map(protocol.FROM_MONITOR.validate_python, messages))

    def _require(
        self, call: Call | None, step: Literal["use", "reserve"], effect: Effect
    ) -> Permit:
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
        self.send(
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
        return self._await(Verdict, number)

    def _await(self, kind: type[Reply], number: int) -> Reply:
        while True:
            message = protocol.FROM_MONITOR.validate_python(self._channel.receive())
            if isinstance(message, kind) and message.id == number:
                self.read_events(readable=False)
                return message
            self.events.append(message)


def _effect(path: str, protection: Protection | None) -> Effect:
    if protection is None:
        return Effect("write", {"path": path})
    return Effect("write", {"path": path}, escape(protection.anchor) + "/", protection.is_strict)
