"""The checker against a small model that shares no code with it.

The world is tiny, so the model can hold each grant as the plain set of effects that it covers.
The two must agree on every verdict: the checker is neither wider nor narrower.
"""

from dataclasses import dataclass, field
from itertools import product

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from enforcer.authority import checker, delegation, grants, leases, observations
from enforcer.authority.denials import Denial
from enforcer.authority.sources import Proof, Source, Witness
from enforcer.authority.workflows import Workflow
from tests.authority.support import Desk, effect, said, selection

pytestmark = pytest.mark.slow

NAMES = ("ann", "an*", "bo")
WORDS = {"ann": {"ann"}, "bo": {"bo"}, "'an\\*'": {"an*"}, "an*": {"ann", "an*"}, "*": set(NAMES)}
# Each selector, and the builds whose authors it stands for.
SELECTORS = {"@ci.build.author": set(NAMES), "@ci.build(project=bo).author": {"bo"}}
OTHER_FIELDS = {"mail.send": {"topic": "t"}, "ci.build": {"id": "1"}}
HOLDERS = ("main", "d1", "d2")

OPERATION = st.sampled_from(sorted(OTHER_FIELDS))
WORD = st.sampled_from([*WORDS, *SELECTORS])
AUTHORS = st.sets(st.sampled_from(NAMES), min_size=1)
USES = st.sampled_from([1, 2, 3, None])
TTL = st.sampled_from([None, None, 20, 100])


@dataclass(eq=False)
class Right:
    holder: str
    operation: str
    word: str
    names: set
    left: float
    until: float
    above: "Right | None" = None
    revoked: bool = False
    line: list = field(init=False)

    def __post_init__(self):
        self.line = [self, *(self.above.line if self.above else [])]

    def is_live(self, now):
        return all(not each.revoked and now < each.until for each in self.line)

    def can_pay(self, uses):
        return all(each.left >= uses for each in self.line)

    def pay(self, uses):
        for each in self.line:
            each.left -= uses


def words(operation, word, uses, ttl):
    return f"{operation} {word} uses={uses or 'any'}" + (f" ttl={ttl}s" if ttl else "")


class Authority(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rights = {}  # by the id of the grant, which is all that the two have in common
        self.held = {}  # lease id -> [right, names, uses, until]
        self.calls = {}  # lease id -> the rights that waited for that call
        self.done = set()

    @initialize(
        procedure=st.sampled_from(["none", "none", "build first", "no mail"]),
        selector=st.sampled_from(sorted(SELECTORS)),
        first=st.lists(st.tuples(OPERATION, WORD, USES, TTL), max_size=2),
    )
    def launch(self, procedure, selector, first):
        self.procedure = procedure
        witness = Witness(Source.WORKFLOW, "skill", "SKILL.md", procedure)
        workflows = {
            "none": (),
            "build first": (Workflow(witness, None, {"mail.send": ("ci.build",)}),),
            "no mail": (Workflow(witness, ("ci.build",), {}),),
        }
        self.desk = Desk(workflows=workflows[procedure])
        for terms in [("ci.build", "*", 4, None), *first, ("mail.send", selector, 2, None)]:
            self.grant(*terms)

    def right_of(self, grant):
        while grant not in self.rights:
            grant = self.desk.state.grants[grant].parent
        return self.rights[grant]

    def add(self, grant, holder, operation, word, uses, ttl, above=None):
        until = self.desk.now + (ttl or float("inf"))
        names = set(WORDS.get(word, ()))
        self.rights[grant.id] = Right(
            holder, operation, word, names, uses or float("inf"), until, above
        )

    def in_order(self, operation):
        return (
            operation == "ci.build"
            or {"none": True, "build first": "ci.build" in self.done, "no mail": False}[
                self.procedure
            ]
        )

    @rule(operation=OPERATION, word=WORD, uses=USES, ttl=TTL)
    def grant(self, operation, word, uses, ttl):
        self.add(
            self.desk.grant(words(operation, word, uses, ttl)), "main", operation, word, uses, ttl
        )

    @rule(
        data=st.data(),
        children=st.lists(st.sampled_from(HOLDERS[1:]), min_size=1, max_size=2),
        word=st.none() | WORD,
        uses=USES,
        ttl=TTL,
    )
    def delegate(self, data, children, word, uses, ttl):
        """From hand to hand, and twice round, so that the bound on depth is reached."""
        near = self.pick(data)
        for child in children * len(children):
            near = near and self.hand_on(near, child, word, uses, ttl)

    def pick(self, data):
        return data.draw(st.sampled_from(list(self.rights.values())[::-1]))

    def hand_on(self, near, child, word, uses, ttl):
        desk = self.desk
        word = word or near.word
        wanted = selection(words(near.operation, word, uses, ttl))
        result = delegation.delegate(desk.state, near.holder, child, [wanted], desk.now)
        if isinstance(result, Denial):
            return None
        desk.state, (grant,) = result
        above = self.right_of(grant.parent)
        assert (above.holder, above.operation) == (near.holder, near.operation)
        assert above.is_live(desk.now)
        assert len(above.line) <= 3
        assert word == above.word if word in SELECTORS else WORDS[word] <= above.names
        self.add(grant, child, near.operation, word, uses, ttl, above)
        return self.rights[grant.id]

    @rule(data=st.data(), word=st.none() | WORD, uses=st.integers(1, 2))
    def request(self, data, word, uses):
        near, desk = self.pick(data), self.desk
        word = word or near.word
        wanted = selection(words(near.operation, word, uses, None))
        result = leases.request(desk.state, wanted, near.holder, desk.now)
        if isinstance(result, Denial):
            return
        desk.state, lease = result
        right = self.right_of(lease.grant)
        assert (right.holder, right.operation) == (near.holder, near.operation)
        assert WORDS[word] <= right.names
        assert right.is_live(desk.now)
        right.pay(uses)
        self.held[lease.id] = [right, WORDS[word], uses, desk.now + 30]

    @invariant()
    def both_allow_the_same(self):
        """Without spending, so that each state is compared over the whole world."""
        offers = [
            *product(OTHER_FIELDS, [None]),
            *((r.operation, n) for n, (r, *_) in self.held.items()),
        ]
        for holder, name, (operation, lease) in product(HOLDERS, NAMES, offers):
            proposed = effect(operation, name, **OTHER_FIELDS[operation])
            verdict = checker.attempt(self.desk.state, proposed, lease, holder, self.desk.now)
            assert isinstance(verdict, Denial) != bool(self.payers(holder, operation, name, lease))

    def payers(self, holder, operation, name, only=None):
        now = self.desk.now
        offers = [
            (right, lease)
            for lease, (right, names, _, until) in self.held.items()
            if name in names and now < until and only in (None, lease)
        ]
        if only is None:
            offers += [(r, None) for r in self.rights.values() if name in r.names and r.can_pay(1)]
        return [
            (right, lease)
            for right, lease in offers
            if (right.holder, right.operation) == (holder, operation)
            and right.is_live(now)
            and self.in_order(operation)
        ]

    @rule(data=st.data())
    def act(self, data):
        near = self.pick(data)
        name = data.draw(st.sampled_from(sorted(near.names) or NAMES))
        self.perform(
            near.holder, near.operation, name, data.draw(st.sampled_from([None, *self.held]))
        )

    @rule(project=st.sampled_from(NAMES), authors=AUTHORS)
    def build(self, project, authors):
        if lease := self.perform("main", "ci.build", project, None):
            self.answer(int(lease[1:]), authors)

    def perform(self, holder, operation, name, named):
        desk = self.desk
        payers = self.payers(holder, operation, name, named)
        code = desk.do(operation, name, lease=named, holder=holder, **OTHER_FIELDS[operation])
        assert (code == "allowed") == bool(payers), code
        if not payers:
            return None
        lease, right = desk.last.lease.id, self.right_of(desk.last.lease.grant)
        assert (right, lease if lease in self.held else None) in payers
        if lease in self.held:
            self.held[lease][2] -= 1
            self.held = {key: each for key, each in self.held.items() if each[2]}
        else:
            right.pay(1)
        self.done.add(operation)
        if operation == "ci.build":
            waiting = [
                each
                for each in self.rights.values()
                if name in SELECTORS.get(each.word, ()) and each.is_live(desk.now)
            ]
            if waiting or lease in self.calls:
                self.calls[lease] = [] if lease in self.calls else waiting
        return lease

    @rule(number=st.integers(1, 5), authors=AUTHORS)
    def answer(self, number, authors):
        desk, records = self.desk, [{"author": sorted(authors), "branch": list(NAMES)}]
        desk.state = observations.observe(desk.state, f"l{number}", records, desk.now).state
        for right in self.calls.pop(f"l{number}", ()):
            right.names |= authors

    @precondition(lambda self: self.held)
    @rule(
        data=st.data(),
        name=st.sampled_from(NAMES),
        source=st.sampled_from(Source),
        borrowed=st.booleans(),
    )
    def forge(self, data, name, source, borrowed):
        desk = self.desk
        lease = desk.state.leases[data.draw(st.sampled_from(sorted(self.held)))]
        proposed = effect(lease.operation, name, **OTHER_FIELDS[lease.operation])
        proofs = checker.proofs_for(proposed, lease, desk.state)
        destination = next(iter(proposed.fields))
        proofs[destination] = Proof(name, source, lease.witness if borrowed else said("forged"))
        verdict = checker.check_and_consume(
            proposed, lease.id, proofs, desk.state, holder=lease.holder, now=desk.now
        )
        honest = source is Source.USER and borrowed
        payers = self.payers(lease.holder, lease.operation, name, lease.id)
        assert isinstance(verdict, Denial) != bool(honest and payers)

    @rule(seconds=st.sampled_from([30, 10, 20]), sweep=st.booleans())
    def wait(self, seconds, sweep):
        """The ledger may be late in sweeping up, and no verdict may depend on that."""
        self.desk.now += seconds
        for lease, (right, _, uses, until) in list(self.held.items()) if sweep else ():
            if until <= self.desk.now:
                self.desk.state = leases.release(self.desk.state, self.desk.state.leases[lease])
                right.pay(-uses)
                del self.held[lease]

    @rule(data=st.data())
    def revoke(self, data):
        name = data.draw(st.sampled_from(sorted(self.rights)))
        self.desk.state, _ = grants.end(self.desk.state, {name}, "revoked")
        self.rights[name].revoked = True

    @invariant()
    def no_budget_is_overspent(self):
        state = self.desk.state
        for name, right in self.rights.items():
            assert right.left >= 0
            if uses := state.grants[name].uses:
                assert uses - state.spent.get(name, 0) - state.reserved.get(name, 0) == right.left


TestAuthority = Authority.TestCase
TestAuthority.settings = settings(max_examples=100, stateful_step_count=40)
