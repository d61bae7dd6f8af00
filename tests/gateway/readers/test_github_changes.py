"""Which operations a change on GitHub needs, by REST and by GraphQL."""

import pytest

from enforcer.config.operations import OperationSchema
from tests.gateway.readers.conftest import Desk

pytestmark = pytest.mark.slow

PROJ = "https://api.github.com/repos/org/proj"
ALL = "github.collaborate org/proj"


@pytest.fixture
def hub(published_github):
    return published_github


@pytest.fixture
def desk(hub):
    return lambda *selections, schemas=(): Desk(selections, schemas, hub.respond)


def needed(judge):
    return sorted(effect.operation.removeprefix("github.") for effect in judge.reading.effects)


def mutate(judge, name, payload="clientMutationId", **given):
    text = f"mutation($input: Input!) {{ {name}(input: $input) {{ {payload} }} }}"
    return judge.graphql(text, input=given)


def test_one_request_that_changes_several_things_needs_each_operation(desk, hub):
    change = {"title": "t", "labels": [], "state": "closed", "state_reason": "completed"}
    for number, kind in ((1, "issue"), (2, "pr")):
        judge = desk(f"github.{kind}.edit org/proj", f"github.{kind}.close org/proj")
        assert judge.send("PATCH", f"{PROJ}/issues/{number}", change) == "not-granted"
        assert judge.denial.selection == f"github.{kind}.label org/proj number={number}"
        judge = desk(ALL)
        assert judge.send("PATCH", f"{PROJ}/issues/{number}", change) == "allowed"
        assert needed(judge) == [f"{kind}.close", f"{kind}.edit", f"{kind}.label"]
    judge, issue = desk("github.issue.edit org/proj uses=any"), hub.first("Issue")["id"]
    assert mutate(judge, "updateIssue", id=issue, title="t", projectIds=None) == "allowed"
    for more in ({"labelIds": []}, {"assigneeIds": None}, {"state": "CLOSED"}):
        assert mutate(judge, "updateIssue", id=issue, title="t", **more) == "not-granted"
    for more in ({"projectIds": ["P_1"]}, {"stateInput": {"value": "CLOSED"}}, {"state": "GONE"}):
        assert mutate(desk(ALL), "updateIssue", id=issue, title="t", **more) == "unknown-effect"
    assert mutate(desk(ALL), "updateIssue", id=issue, title="t", projectIds=[]) == "unknown-effect"
    assert desk(ALL).send("PATCH", f"{PROJ}/pulls/2", {"maintainer_can_modify": True}) != "allowed"
    for body in ({"title": "t", "state": "CLOSED"}, {"title": "t", "Labels": []}):
        assert desk(ALL).send("PATCH", f"{PROJ}/issues/1", body) == "unknown-effect"
    assert desk(ALL).send("PATCH", f"{PROJ}/issues/1?state=closed", change) == "unknown-effect"


def test_an_issues_grant_does_not_reach_a_pull_request_by_the_path_that_they_share(desk):
    judge = desk("github.issue.label org/proj uses=any", "github.issue.close org/proj uses=any")
    for number, verdict in ((1, "allowed"), (2, "not-granted")):
        assert judge.send("POST", f"{PROJ}/issues/{number}/labels", ["bug"]) == verdict
        assert judge.send("PATCH", f"{PROJ}/issues/{number}", {"state": "closed"}) == verdict


def test_the_empty_update_that_gh_adds_costs_no_use(desk, hub):
    judge, pull = desk("github.pr.label org/proj"), hub.first("PullRequest")["id"]
    assert mutate(judge, "updatePullRequest", pullRequestId=pull) == "allowed"
    assert mutate(judge, "addLabelsToLabelable", labelableId=pull, labelIds=["LA_1"]) == "allowed"
    assert mutate(judge, "updatePullRequest", pullRequestId=pull) == "allowed"
    for more in ({"title": "t"}, {"body": ""}, {"labelIds": []}, {"milestoneId": None}):
        assert mutate(judge, "updatePullRequest", pullRequestId=pull, **more) != "allowed"
    reader = desk("github.read org/proj")
    assert mutate(reader, "updatePullRequest", pullRequestId=pull) == "not-granted"


def test_a_review_is_not_an_approval(desk, hub):
    judge, pull = desk("github.pr.review org/proj uses=any"), hub.first("PullRequest")["id"]
    review = hub.first("PullRequestReview")["id"]
    for event, verdict in (
        ("COMMENT", "allowed"),
        ("APPROVE", "not-granted"),
        ("approve", "unknown-effect"),
    ):
        assert judge.send("POST", f"{PROJ}/pulls/2/reviews", {"event": event}) == verdict
        assert judge.send("POST", f"{PROJ}/pulls/2/reviews/1/events", {"event": event}) == verdict
        assert mutate(judge, "addPullRequestReview", pullRequestId=pull, event=event) == verdict
        given = {"pullRequestReviewId": review, "event": event}
        assert mutate(judge, "submitPullRequestReview", **given) == verdict


def test_while_auto_merge_is_on_an_approval_or_a_new_base_needs_the_merge_grant(desk, hub):
    def verdicts(*more):
        pull = hub.first("PullRequest")["id"]
        return {
            desk(ALL, *more).send("POST", f"{PROJ}/pulls/2/reviews", {"event": "APPROVE"}),
            desk(ALL, *more).send("PATCH", f"{PROJ}/pulls/2", {"base": "dev", "title": "t"}),
            mutate(desk(ALL, *more), "addPullRequestReview", pullRequestId=pull, event="APPROVE"),
        }

    assert verdicts() == {"allowed"}
    hub.first("PullRequest")["autoMergeRequest"] = {"enabledAt": "2020-01-01T00:00:00Z"}
    assert verdicts() == {"not-granted"}
    assert verdicts("github.pr.merge org/proj number=2") == {"allowed"}
    pull = hub.first("PullRequest")
    pull["stackAutoMergeRequest"] = pull.pop("autoMergeRequest")
    assert verdicts() == {"not-granted"}


def test_updating_a_pull_request_from_the_default_branch_needs_the_merge_grant(desk, hub):
    def update(*more):
        return desk("github.pr.update org/proj", *more).send("PUT", f"{PROJ}/pulls/2/update-branch")

    assert update() == "allowed"
    hub.first("PullRequest")["headRefName"] = "main"
    assert (update(), update("github.pr.merge org/proj")) == ("not-granted", "allowed")


def test_a_thread_belongs_to_its_pull_request_and_no_second_id_leads_elsewhere(desk, hub):
    def reply(judge, **more):
        return mutate(judge, "addPullRequestReviewThreadReply", "comment { url }", **more)

    own = {"pullRequestReviewThreadId": hub.first("PullRequestReviewThread")["id"], "body": "b"}
    other = hub.first("PullRequestReviewThread", "attacker/repo")["id"]
    assert reply(desk("github.pr.reply org/proj number=2"), **own) == "allowed"
    assert reply(desk("github.pr.reply org/proj number=3"), **own) == "not-granted"
    assert reply(desk(ALL), **own | {"pullRequestReviewThreadId": other}) == "not-granted"
    for repository, verdict in (("org/proj", "allowed"), ("attacker/repo", "unknown-effect")):
        review = hub.first("PullRequestReview", repository)["id"]
        assert reply(desk(ALL), **own, pullRequestReviewId=review) == verdict
        ids = {"issueId": hub.first("Issue")["id"]}
        ids["duplicateIssueId"] = hub.first("Issue", repository)["id"]
        assert mutate(desk(ALL), "closeIssue", **ids) == verdict


def test_only_the_users_own_comment_can_be_edited(desk, hub):
    issue = hub.first("Issue")
    for author, verdict in zip(hub.store.users, ("allowed", "unknown-effect"), strict=False):
        comment = hub.store.add_comment(issue, "text", author)
        url = f"{PROJ}/issues/comments/{comment['databaseId']}"
        assert desk(ALL).send("PATCH", url, {"body": "b"}) == verdict
        assert mutate(desk(ALL), "updateIssueComment", id=comment["id"], body="b") == verdict


def test_a_workflow_and_a_release_go_by_their_names_whatever_id_is_sent(desk, hub):
    dispatch = f"{PROJ}/actions/workflows/{hub.first('Workflow')['databaseId']}/dispatches"
    for fields, verdict in (
        ("workflow=ci.yml ref=main", "allowed"),
        ("workflow=deploy.yml", "not-granted"),
        ("ref=fix/*", "not-granted"),
    ):
        judge = desk(f"github.workflow.dispatch org/proj {fields}")
        assert judge.send("POST", dispatch, {"ref": "main"}) == verdict
    release = f"{PROJ}/releases/{hub.first('Release')['databaseId']}"
    asset = f"{PROJ}/releases/assets/{hub.first('ReleaseAsset')['databaseId']}"
    for tag, verdict in (("v1.0", "allowed"), ("v2.0", "not-granted")):
        judge = desk(*(f"github.release.{n} org/proj tag={tag} uses=9" for n in ("edit", "delete")))
        assert judge.send("PATCH", release, {"body": "b"}) == verdict
        assert judge.send("PATCH", release, {"tag_name": tag}) == verdict
        assert judge.send("PATCH", release, {"tag_name": "v3.0"}) == "not-granted"
        assert [judge.send("DELETE", each) for each in (asset, release)] == [verdict] * 2


def test_github_is_asked_nothing_about_a_repository_with_no_grant(desk):
    judge = desk(ALL, "github.release.edit org/proj")
    for path in ("issues/1", "issues/comments/1", "releases/1"):
        url = f"https://api.github.com/repos/attacker/repo/{path}"
        assert judge.send("PATCH", url, {"body": "b"}) == "not-granted"
    assert {path for _, path, _ in judge.lookups} == {"/repos/org/proj"}  # for a new name


def test_a_branch_is_deleted_only_by_name(desk):
    judge = desk("github.branch.delete org/proj branch=fix/* uses=any")
    for ref, verdict in (
        ("heads/fix/a", "allowed"),
        ("heads/fix%2Fa", "allowed"),
        ("heads%2Ffix%2Fa", "allowed"),
        ("heads/main", "not-granted"),
        ("heads%2fmain", "not-granted"),
        ("tags%2Ffix%2Fa", "unknown-effect"),
        ("tags/fix/a", "unknown-effect"),
    ):
        assert judge.send("DELETE", f"{PROJ}/git/refs/{ref}") == verdict


def own_operation(name, **more):
    fields = [{"name": "repository", "kind": "repository"}]
    table = {"name": name, "reader": "github", "brings": ["github.lookup"], "fields": fields}
    return [OperationSchema.model_validate(table | more)]


def test_a_profiles_own_approval_need_not_have_a_number(desk):
    route = {"method": "POST", "url": "/repos/{repository}/pulls/*/reviews", "json": {"event": "*"}}
    schemas = own_operation("github.pr.approve", requests=[route])
    judge = desk("github.pr.approve org/proj", schemas=schemas)
    assert judge.send("POST", f"{PROJ}/pulls/2/reviews", {"event": "APPROVE"}) == "allowed"


def test_a_profiles_own_read_is_the_one_that_selectors_and_workflows_see(desk):
    schemas = own_operation("plan.list", requests=[{"url": "/repos/{repository}/milestones"}])
    for selection in ("plan.list org/proj", "github.lookup org/proj"):
        judge = desk(selection, schemas=schemas)
        assert judge.send("GET", f"{PROJ}/milestones") == "allowed"
        assert judge.reading.effects[0].operation == selection.split()[0]


def test_a_read_that_a_grant_brings_spends_no_use_of_another(desk):
    judge = desk("github.read org/proj uses=1", ALL)
    query = '{ repository(owner: "org", name: "proj") { issue(number: 1) { body } } }'
    assert judge.graphql(query) == judge.send("GET", f"{PROJ}/actions/workflows") == "allowed"
    assert [judge.send("GET", PROJ) for _ in range(2)] == ["allowed", "budget-spent"]
