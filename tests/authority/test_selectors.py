"""Which returned values fill a grant, and how far each then reaches."""

import pytest

from enforcer.authority import delegation, leases, observations
from enforcer.authority.kinds.base import Malformed
from enforcer.config.results import extract
from tests.authority.support import HOME, PROJECT, Desk, selection


def recipients(desk):
    held = desk.state.grants.values()
    return {tuple(g.patterns.values()) for g in held if g.operation == "mail.send" and g.chosen}


def send(desk, to, **more):
    return desk.do("mail.send", to, **{"topic": "t", **more})


def test_returned_values_share_one_budget_and_end_together():
    desk = Desk("mail.send @ci.build.author uses=2", "ci.build web")
    assert send(desk, "ann") == send(desk, "@ci.build.author") == "not-selected"
    desk.build({"author": ["ann", "bo"], "branch": "cy"}, {"author": "di"})
    assert send(desk, "cy") == "not-selected"
    assert [send(desk, name) for name in ("ann", "bo", "di")] == [*["allowed"] * 2, "budget-spent"]
    assert desk.last.selection == "mail.send di uses=3"
    desk.end("g1")
    assert send(desk, "di") == "grant-revoked"
    assert desk.build({"author": "ed"}).grants == ()


def test_only_the_pinned_call_counts_and_it_is_answered_once():
    desk = Desk("mail.send @ci.build(project=web,id=7).author uses=any", "ci.build *")
    desk.build({"author": "a"}, id="8")
    desk.build({"author": "b"}, project="web2")
    desk.build({"author": "c"})
    desk.answer({"author": "d"})
    assert recipients(desk) == {("c", "*")}


def test_a_selector_does_not_allow_its_call_or_look_back():
    desk = Desk("mail.send @ci.build.author")
    assert desk.do("ci.build", "web", id="7") == "not-granted"
    desk = Desk("ci.build web")
    desk.do("ci.build", "web", id="7")
    desk.grant("mail.send @ci.build.author")
    assert not desk.answer({"author": "ann"}).grants


def test_calls_that_overlap_on_one_lease_are_not_mistaken_for_each_other():
    desk = Desk("mail.send @ci.build(id=7).author", "ci.build web")
    desk.state, _ = leases.request(desk.state, selection("ci.build web uses=3"), "main", 0)
    desk.do("ci.build", "web", id="7")
    desk.build({"author": "from the other build"}, id="8")
    desk.build({"author": "ann"})
    assert recipients(desk) == {("ann", "*")}


BUILDS = (
    {"author": "ann", "branch": "fix/a", "number": "9"},
    {"author": "bo", "branch": "main", "number": "10"},
    {"author": "cy", "branch": "fix/c", "number": "many"},
)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("@ci.build[branch=fix/*].author", "ann:* cy:*"),
        ("@ci.build[author=b*].author", "bo:*"),
        ("@ci.build[number=max].author", "bo:*"),
        ("@ci.build[number=max,branch=fix/*].author", "ann:*"),
        ("@ci.build.author topic=@ci.build.branch", "ann:fix/a bo:main cy:fix/c"),
        ("@ci.build[branch=fix/*].author topic=@ci.build[author=bo].branch", "ann:main cy:main"),
    ],
)
def test_filters_pick_records_and_fields_of_one_record_stay_together(words, expected):
    desk = Desk(f"mail.send {words}", "ci.build web")
    desk.build(*BUILDS)
    assert recipients(desk) == {tuple(pair.split(":")) for pair in expected.split()}
    assert not desk.build(*BUILDS).grants


def test_selectors_on_two_calls_wait_for_both_and_can_be_chained():
    desk = Desk("ci.build web", "mail.send @ci.build.author")
    desk.grant("github.issue.comment @ci.build.repository number=@mail.send.id")
    desk.build({"author": "ann", "repository": "Org/Proj"})
    assert desk.do("github.lookup", "org/proj") == "not-granted"
    send(desk, "ann")
    desk.answer({"id": "5"})
    assert desk.do("github.lookup", "org/proj") == "allowed"
    assert desk.do("github.issue.comment", "org/proj", number="5") == "allowed"
    assert [proof.observation for proof in desk.last.proofs.values()] == ["o1", "o2"]


@pytest.mark.parametrize(
    ("grant", "returned", "exact", "beyond", "others"),
    [
        ("mail.send @ci.build.author", "*", "*", "ann", {"topic": "t"}),
        ("write @ci.build.path", "out/*.csv", f"{PROJECT}/out/*.csv", f"{PROJECT}/out/a.csv", {}),
        (
            "http @ci.build.url",
            "https://A.example/d/?sig=1",
            "https://a.example/d/",
            "https://a.example/d/x",
            {"method": "GET"},
        ),
        ("connect @ci.build.endpoint", "DB.example:1", "db.example:1", "x.db.example:1", {}),
    ],
)
def test_a_returned_value_is_never_a_pattern(grant, returned, exact, beyond, others):
    desk, operation = Desk(f"{grant} uses=any", "ci.build web"), grant.split()[0]
    desk.build({grant.rpartition(".")[2]: returned})
    assert desk.do(operation, beyond, **others) == "not-selected"
    assert desk.do(operation, exact, **others) == "allowed"
    assert desk.do(operation, beyond, lease=_lease_like_last(desk), **others) == "wrong-source"


def _lease_like_last(desk):
    wanted = selection("write a")._replace(
        operation=desk.last.lease.operation, patterns=desk.last.lease.patterns
    )
    desk.state, lease = leases.request(desk.state, wanted, "main", 0)
    return lease.id


def test_a_returned_branch_is_one_branch():
    desk = Desk("git.push org/proj ref=@ci.build.branch", "ci.build web")
    desk.build({"branch": ["fix,main", "refs/heads/b"]})
    assert desk.do("git.push", "github.com/org/proj", ref="main") == "not-selected"
    assert desk.do("git.push", "github.com/org/proj", ref="b") == "allowed"


UNFIT = {
    "mail.send @ci.build.author": ["", "ann\nand also bo", "a" * 257, "a\u202eb"],
    "github.issue.comment org/proj number=@ci.build.number": ["*", "-1", "1 or 2", "\u0661"],
    "git.push org/proj ref=@ci.build.branch": ["*", "fix/*", "push to main", "a\\,b"],
    "github.read @ci.build.repository": ["org/*", "localhost:443/org/proj", "192.0.2.1/org/proj"],
    "connect @ci.build.endpoint": [
        "localhost:22",
        "192.0.2.1:80",
        "[::1]:80",
        "*.a.example:1",
        "/run/a.sock",
    ],
    "http @ci.build.url": [
        "http://127.0.0.1/",
        "http://a.localhost/",
        "http://2130706433/",
        "file:///a",
    ],
    "write @ci.build.path": [
        "out/",
        ".",
        "../a",
        "~/a",
        f"{HOME}/a",
        ".env",
        "a/.git/config",
        "state/key",
        PROJECT,
    ],
}


@pytest.mark.parametrize("grant", UNFIT)
def test_being_returned_is_not_enough(grant):
    desk = Desk(grant, "ci.build web", forbidden=(f"{PROJECT}/state",))
    for value in UNFIT[grant]:
        seen = desk.build({grant.rpartition(".")[2]: value})
        assert not seen.grants, value
        assert "does not qualify" in seen.rejected[0]


def test_a_secret_in_a_returned_url_is_not_repeated():
    desk = Desk("http @ci.build.url", "ci.build web")
    seen = desk.build({"url": ["https://me:secret@a.example/", "https://localhost/?key=secret"]})
    assert len(seen.rejected) == 2
    assert "secret" not in str(seen.rejected)


def test_a_returned_path_does_not_name_a_protected_file():
    desk = Desk("write @ci.build.path", "ci.build web")
    desk.build({"path": "Makefile"})
    path = f"{PROJECT}/Makefile"
    assert desk.do("write", path, path) == "protected"
    assert desk.do("write", path) == "allowed"


def test_the_administrators_ceiling_holds_for_returned_values():
    def check_ceiling(state, wanted):
        if wanted.patterns.get("to") == "bo":
            raise Malformed("bo is beyond the ceiling")

    desk = Desk("mail.send @ci.build.author", "ci.build web", check_ceiling=check_ceiling)
    seen = desk.build({"author": ["ann", "bo"]})
    assert (seen.taken, seen.rejected) == ({"author": ["ann"]}, ["bo is beyond the ceiling"])
    assert recipients(desk) == {("ann", "*")}


def test_a_waiting_grant_can_be_delegated_but_not_loosened():
    desk = Desk("mail.send @ci.build(id=7).author", "ci.build web")
    for wider in ("mail.send @ci.build.author", "mail.send @@ci.build(id=7).author", "mail.send *"):
        refused = delegation.delegate(desk.state, "main", "d1", [selection(wider)], 0)
        assert refused.code == "beyond-parent"
    same = selection("mail.send @ci.build(id=7).author")
    desk.state, _ = delegation.delegate(desk.state, "main", "d1", [same], 0)
    desk.build({"author": "ann"})
    assert send(desk, "ann", holder="d1") == "allowed"
    assert send(desk, "ann") == "budget-spent"


def test_too_many_values_select_none():
    desk = Desk("mail.send @ci.build.author topic=@ci.build.branch", "ci.build web")
    names = [str(number) for number in range(observations.MAX_VALUES + 1)]
    assert "over 1000 values" in desk.build({"author": names}).rejected[0]
    assert (
        "over 1000 values" in desk.build({"author": names[:400], "branch": names[:400]}).rejected[0]
    )
    assert not recipients(desk)


def test_results_are_picked_by_path_and_only_strings_and_whole_numbers_count():
    items = [{"id": 1, "to": ["a", "b"]}, {"id": True, "to": "c"}, {"id": 1.5}, {"id": {"x": 2}}]
    paths = {"id": "items.*.id", "to": "items.*.to.*", "page": "page", "top": "items.0.id"}
    first, *others = extract({"items": items, "page": "p"}, paths)
    assert first == {"id": ["1"], "to": ["a", "b"], "page": ["p"], "top": ["1"]}
    assert others == [{"id": [], "to": [], "page": ["p"], "top": ["1"]}] * 3
    assert extract(["a", "b"], {"name": "*"}) == [{"name": ["a"]}, {"name": ["b"]}]
    assert extract({"a": "x" * 200_000}, {"a": "a"}) == []
