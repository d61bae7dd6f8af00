"""Grants that imply others: a bundle's members, and the follow-up to creating an item."""

import pytest

from enforcer.authority import delegation, leases
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.integrations.registry import all_schemas, of_profiles
from enforcer.policy.ceiling import Ceiling
from tests.authority.support import OPERATIONS, Desk, selection

BUNDLE = "github.collaborate org/proj"
CREATE = {"base": "main", "head": "fix"}


def close(desk, repository="org/proj", **more):
    return desk.do("github.issue.close", repository, number="1", **more)


def label(desk, **more):
    return desk.do("github.pr.label", "org/proj", number="2", **more)


def finish(desk, number, repository="org/proj", **more):
    return desk.do("github.pr.finish", repository, number=number, **more)


def hand_on(desk, text):
    result = delegation.delegate(desk.state, "main", "d1", [selection(text)], desk.now)
    if isinstance(result, Denial):
        return result.code
    desk.state = result[0]
    return "allowed"


def test_collaborating_never_merges_or_changes_code_releases_or_workflows():
    families = {name.split(".")[1] for name in OPERATIONS["github.collaborate"].members}
    assert families == {"issue", "pr", "comment", "react", "label", "ci"}
    desk = Desk(BUNDLE)
    for name in ("merge", "automerge", "update"):
        assert desk.do(f"github.pr.{name}", "org/proj", number="2") == "not-granted"
    assert desk.do("github.read", "org/proj") == "not-granted"
    assert (close(desk), close(desk, "org/other")) == ("allowed", "not-granted")


def test_members_share_the_bundles_uses_and_end_with_it():
    desk = Desk(f"{BUNDLE} uses=2")
    assert [close(desk), label(desk), close(desk)] == ["allowed", "allowed", "budget-spent"]
    desk = Desk(BUNDLE, "github.collaborate org/other ttl=5s")
    desk.end("g1")
    assert (close(desk), close(desk, "org/other")) == ("grant-revoked", "allowed")
    desk.now = 5
    assert close(desk, "org/other") == "grant-expired"


def test_a_delegate_gets_one_member_or_all_out_of_the_same_budget():
    desk = Desk(f"{BUNDLE} uses=3")
    assert hand_on(desk, "github.pr.merge org/proj") == "beyond-parent"
    assert hand_on(desk, "github.issue.close org/proj") == "allowed"
    assert (label(desk, holder="d1"), close(desk, holder="d1")) == ("not-granted", "allowed")
    assert hand_on(desk, f"{BUNDLE} uses=1") == "allowed"
    assert (label(desk, holder="d1"), close(desk, holder="d1")) == ("allowed", "budget-spent")
    assert (close(desk), close(desk)) == ("allowed", "budget-spent")


def test_a_revoked_member_does_not_come_back_through_a_delegate():
    desk = Desk(BUNDLE)
    desk.end(next(g.id for g in desk.state.grants.values() if g.operation == "github.issue.close"))
    assert hand_on(desk, BUNDLE) == "allowed"
    assert (close(desk, holder="d1"), label(desk, holder="d1")) == ("not-granted", "allowed")


def test_a_follow_up_covers_the_new_item_alone_and_briefly():
    desk = Desk("github.pr.create org/*")
    desk.state, _ = leases.request(desk.state, selection("github.pr.create org/*"), "main", 0)
    assert finish(desk, "7") == "not-granted"
    assert desk.do("github.pr.create", "org/proj", **CREATE) == "allowed"
    desk.answer({"number": "7"})
    assert [finish(desk, "7"), finish(desk, "7")] == ["allowed"] * 2
    assert {finish(desk, "2"), finish(desk, "7", "org/other")} == {"not-granted"}
    assert finish(desk, "7", holder="d1") == "not-granted"
    assert hand_on(desk, "github.pr.finish org/proj number=7") == "too-deep"
    desk.now = 60
    assert finish(desk, "7") == "grant-expired"


@pytest.mark.parametrize("numbers", [[], ["7", "8"], ["*"]])
def test_an_answer_that_names_no_single_item_has_no_follow_up(numbers):
    desk = Desk("github.pr.create org/proj")
    desk.do("github.pr.create", "org/proj", **CREATE)
    assert not desk.answer({"number": numbers}).grants
    assert finish(desk, "7") == "not-granted"


def test_a_follow_up_ends_with_its_grant():
    desk = Desk("github.pr.create org/proj")
    desk.do("github.pr.create", "org/proj", **CREATE)
    desk.answer({"number": "7"})
    desk.end("g1")
    assert finish(desk, "7") == "grant-revoked"


@pytest.mark.parametrize(
    ("entry", "wanted", "is_allowed"),
    [
        ("github.collaborate org/*", "github.pr.comment org/proj number=2", True),
        ("github.collaborate", "github.pr.comment other/proj", True),
        ("github.collaborate org/*", "github.pr.comment other/proj", False),
        ("github.collaborate org/*", "github.pr.merge org/proj", False),
        ("github.collaborate org/* uses=2", "github.pr.comment org/proj", False),
        ("github.collaborate org/* ttl=1h", "github.pr.comment org/proj", False),
        ("github.pr.*", BUNDLE, False),
    ],
)
def test_a_ceiling_that_allows_a_bundle_allows_its_members(entry, wanted, is_allowed):
    desk = Desk(check_ceiling=Ceiling([entry], 0).require)
    if is_allowed:
        assert desk.grant(wanted)
    else:
        with pytest.raises(Malformed, match="ceiling"):
            desk.grant(wanted)


def own_operation(name, **more):
    requests = [{"method": "POST", "url": "https://forge.example/{repository}"}]
    fields = [{"name": "repository", "kind": "repository"}]
    return OperationSchema.model_validate(
        {"name": name, "fields": fields, "requests": requests, **more}
    )


def test_a_profile_keeps_a_name_that_was_shipped_later_and_no_bundle_grants_it():
    own = [own_operation(name) for name in ("github.issue.close", "github.pr.finish")]
    schemas = all_schemas(own)
    operations = to_operations(schemas)
    assert [field.name for field in operations["github.issue.close"].fields] == ["repository"]
    assert "github.issue.close" not in operations["github.collaborate"].members
    assert operations["github.pr.create"].follow_up is None
    assert all_schemas(of_profiles(schemas)) == schemas
    with pytest.raises(Malformed, match="already described"):
        all_schemas([own_operation("github.pr.merge")])
    with pytest.raises(Malformed, match="no members"):
        all_schemas([own_operation("forge.all", members=["github.pr.merge"])])


def test_a_delegated_grant_brings_what_came_with_it_and_spends_no_other_grant():
    desk = Desk("github.issue.close org/proj", "github.lookup org/proj ttl=5s", f"{BUNDLE} uses=2")
    desk.end("g2")  # the look-up that the first one brought
    assert hand_on(desk, f"{BUNDLE} uses=1") == "allowed"
    desk.now = 5
    assert desk.do("github.lookup", "org/proj", holder="d1") == "allowed"
    assert close(desk, holder="d1") == "allowed"
    assert [close(desk) for _ in range(3)] == ["allowed", "allowed", "budget-spent"]
