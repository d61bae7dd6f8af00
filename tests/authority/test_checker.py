"""Each way in which the checker says no, beside the case that it allows."""

import pytest

from enforcer.authority import checker, grants, leases
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Field, Operation, Result, validate
from enforcer.authority.sources import Proof, Source
from tests.authority.support import OPERATIONS, PROJECT, Desk, effect, said, selection

A = f"{PROJECT}/a"
HOOK = f"{PROJECT}/.git/hooks/pre-commit"


def request(desk, text, holder="main"):
    desk.state, lease = leases.request(desk.state, selection(text), holder, desk.now)
    return lease


def test_each_refusal_has_its_code_and_a_remedy_that_works():
    desk = Desk("write a", "write b ttl=1s", "write c", "write .git/", "git.push org/proj ref=a")
    assert desk.do("write", A) == "allowed"
    desk.now = 1
    desk.end("g3")
    for code, what, fields in (
        ("budget-spent", ("write", A), {}),
        ("grant-expired", ("write", f"{PROJECT}/b"), {}),
        ("grant-revoked", ("write", f"{PROJECT}/c"), {}),
        ("not-granted", ("write", f"{PROJECT}/d"), {}),
        ("protected", ("write", HOOK, f"{PROJECT}/.git/hooks/"), {}),
        ("not-granted", ("git.push", "github.com/org/proj"), {"ref": "a,b"}),
    ):
        assert desk.do(*what, **fields) == code
        desk.grant(desk.last.selection)
        assert desk.do(*what, **fields) == "allowed"


def test_a_refusal_names_the_field_at_fault():
    desk = Desk("github.issue.comment org/proj number=1")
    desk.do("github.issue.comment", "org/proj", number="2")
    assert desk.last.field == "number"
    desk.do("github.issue.comment", "org/other", number="1")
    assert desk.last.field == "repository"


def test_what_no_schema_describes_is_refused():
    desk = Desk("mail.send a")
    assert desk.do("mail.send", "a") == "unknown-effect"
    assert desk.do("mail.send", "a", topic="t", bcc="b") == "unknown-effect"
    assert desk.do("mail.send", "a", topic="t", via="other") == "wrong-source"
    assert desk.do("mail.send", "a", topic="t", via="smtp", body="9 bytes") == "allowed"


def test_a_standing_grant_is_used_before_a_counted_one():
    desk = Desk("write a", "write ./")
    assert desk.do("write", A) == "allowed"
    desk.end("g2")
    assert [desk.do("write", A) for _ in range(2)] == ["allowed", "budget-spent"]


def test_a_lease_is_for_its_holder_its_operation_its_fields_and_its_time():
    desk = Desk("write ./ uses=2", "connect a.example:1")
    lease = request(desk, "write a")
    assert desk.do("write", A, lease=lease.id, holder="d1") == "wrong-holder"
    assert desk.do("connect", "a.example:1", lease=lease.id) == "wrong-operation"
    assert desk.do("write", A + "2", lease=lease.id) == "wrong-source"
    desk.now = 30
    assert desk.do("write", A, lease=lease.id) == "lease-expired"
    desk.now = 29
    assert desk.do("write", A, lease=lease.id) == "allowed"
    assert desk.do("write", A, lease=lease.id) == "lease-spent"


def test_minting_reserves_and_an_unused_lease_gives_back():
    desk = Desk("write ./ uses=1")
    lease = request(desk, "write a")
    assert desk.do("write", A + "2") == "budget-spent"
    desk.state = leases.release(desk.state, lease)
    assert desk.do("write", A + "2") == "allowed"


def test_a_narrow_lease_does_not_name_a_protected_file():
    desk = Desk("write ./")
    lease = request(desk, f"write {HOOK}")
    assert desk.do("write", HOOK, HOOK, lease=lease.id) == "protected"


@pytest.mark.parametrize(
    ("field", "forged"),
    [
        ("to", None),
        ("to", Proof("a", Source.WORKFLOW, said("mail.send a"))),
        ("to", Proof("a", Source.SCHEMA)),
        ("to", Proof("a", Source.RUNTIME)),
        ("to", Proof("a", Source.USER, said("other words"))),
        ("to", Proof("b", Source.USER, said("mail.send a"))),
        ("body", Proof("1 byte", Source.USER, said("mail.send a"))),
    ],
)
def test_a_proof_is_only_a_claim(field, forged):
    desk = Desk("mail.send a")
    lease, sending = (
        request(desk, "mail.send a"),
        effect("mail.send", "a", topic="t", body="1 byte"),
    )
    proofs = checker.proofs_for(sending, lease, desk.state)

    def check(proofs):
        return checker.check_and_consume(
            sending, lease.id, proofs, desk.state, holder="main", now=0
        )

    assert check(proofs | {field: forged}).code == "wrong-source"
    assert isinstance(check(proofs), checker.Allow)


def test_what_a_grant_brings_stays_on_its_destination_and_ends_with_it():
    desk = Desk("github.issue.create org/proj")
    assert desk.do("github.lookup", "org/other") == "not-granted"
    assert [desk.do("github.lookup", "org/proj") for _ in range(2)] == ["allowed"] * 2
    desk.end("g1")
    assert desk.do("github.lookup", "org/proj") == "grant-revoked"


def test_a_loan_is_paid_once_and_reaches_no_further_than_the_users_words():
    desk = Desk("write ./ uses=2")
    for path in (A, HOOK):
        assert desk.do("write", path) == "allowed"
        desk.state, _ = grants.lend(
            desk.state, desk.state.grants["g1"], selection(f"write {path}"), "s1"
        )
    assert desk.do("write", HOOK, HOOK, holder="s1") == "protected"
    assert [desk.do("write", A, holder="s1") for _ in range(2)] == ["allowed", "budget-spent"]
    desk.end("g2", "returned")
    assert desk.do("write", A, holder="s1") == "not-granted"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "write"}, "built in"),
        ({"fields": (Field("to", default="me"),)}, "only the user can supply"),
        ({"fields": (Field("to", owner=Source.RUNTIME),)}, "only the user can supply"),
        ({"fields": (Field("to"), Field("x", owner=Source.WORKFLOW))}, "fills no field"),
        ({"fields": (Field("to"), Field("uses"))}, "is taken"),
        ({"fields": (Field("to", "path"),), "brings": ("write",)}, "only a described operation"),
        ({"results": (Result("log", "text"),)}, "cannot be free text"),
        ({"results": (Result("body"),)}, "what the run itself sent"),
    ],
)
def test_a_schema_says_no_more_than_a_schema_may(change, cause):
    honest = Operation("a.b", (Field("to"), Field("body", owner=Source.RUNTIME)))
    validate(honest, OPERATIONS)
    with pytest.raises(Malformed, match=cause):
        validate(honest._replace(**change), OPERATIONS)
