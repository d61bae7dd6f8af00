"""The reading operations, held against what GitHub publishes."""

import re
import tomllib
from pathlib import Path

import pytest
from graphql import get_named_type, is_abstract_type, is_leaf_type

from enforcer.integrations.github.graphql import parse_shapes
from enforcer.integrations.registry import all_schemas
from tests.support.github_published import graphql_schema, rest_routes

pytestmark = pytest.mark.slow

REPOSITORY = "/repos/{owner}/{repo}"
LEFT_OUT = tomllib.loads(Path(__file__).with_name("github_left_out_reads.toml").read_text())
SCHEMAS = {schema.name: schema for schema in all_schemas() if schema.reader == "github"}
# GitHub still serves these, but its description has only their newer names.
UNPUBLISHED = {"/git/refs/**", "/statuses/**"}


def words(text):
    return set(text.split())


# A field of one of these types may be anywhere on GitHub, unless it is in STAYS.
ANYWHERE = words("""
    Repository Issue PullRequest Discussion Ref Commit Tree Blob Tag Comparison
    User Organization Team Enterprise App Project ProjectV2 ProjectCard ProjectV2Item""")
STAYS = words("""
    Query.repository Query.search
    Repository.issue Repository.issues Repository.pullRequest Repository.pullRequests
    Repository.issueOrPullRequest Repository.discussion Repository.discussions Repository.projects
    Repository.ref Repository.refs Repository.defaultBranchRef Repository.object
    Issue.repository PullRequest.repository Discussion.repository
    PullRequest.baseRef PullRequest.mergeCommit PullRequest.potentialMergeCommit
    PullRequestCommit.commit IssueComment.issue IssueComment.pullRequest IssueComment.repository
    PullRequestReview.commit PullRequestReview.pullRequest PullRequestReview.repository
    PullRequestReviewComment.commit PullRequestReviewComment.originalCommit
    PullRequestReviewComment.pullRequest PullRequestReviewComment.repository
    PullRequestReviewThread.pullRequest PullRequestReviewThread.repository
    DiscussionComment.discussion Ref.target Tag.target Release.tagCommit
    Commit.parents Commit.history Commit.tree TreeEntry.object BlameRange.commit""")
# All that may be learned of anything else.
NAMES = words("""
    id databaseId fullDatabaseId number login name nameWithOwner slug title description state closed
    url sshUrl avatarUrl resourcePath hasIssuesEnabled hasWikiEnabled isPrivate viewerPermission
    aheadBy behindBy status optionId color isEnabled dataType visibility priority
    createdAt updatedAt
    totalCount hasNextPage hasPreviousPage startCursor endCursor cursor""")


def left_out(table):
    return [each for listed in LEFT_OUT[table].values() for each in listed]


def spellings(template):
    """The patterns that choose this route. `*` and `**` stand only for a parameter."""
    starred = re.sub(r"\{[^/]*\}", "*", template)
    return {starred, f"{starred}/**", *[f"{starred}*"] * starred.endswith("*")}


def test_every_route_that_reads_a_repository_is_mapped_or_left_out(desk):
    published = {
        route.path.removeprefix(REPOSITORY)
        for route in rest_routes()
        if route.method in ("GET", "HEAD") and route.path.startswith(REPOSITORY)
    }
    patterns = {
        request.url.partition("}")[2]
        for name in ("github.read", "github.lookup")
        for request in SCHEMAS[name].requests
    }
    mapped = {template for template in published if spellings(template) & patterns}
    assert sorted(published - mapped) == sorted(left_out("routes"))
    assert patterns - set().union(*map(spellings, published)) == UNPUBLISHED
    judge = desk("github.read org/proj", "github.collaborate org/proj")
    for template in published:
        url = "https://api.github.com/repos/org/proj" + re.sub(r"\{\w+\}", "1", template)
        assert judge.send("GET", url) == ("allowed" if template in mapped else "unknown-effect"), (
            url
        )


def shapes_of(name):
    tables = (SCHEMAS[each].shapes for each in ("github.lookup", *SCHEMAS[name].brings, name))
    return parse_shapes(tables)


def test_every_field_of_query_is_mapped_or_left_out():
    listed = [*shapes_of("github.read")["Query"], *left_out("query")]
    assert sorted(listed) == sorted(graphql_schema().query_type.fields)


def concrete_types(field):
    named = get_named_type(field.type)
    return graphql_schema().get_possible_types(named) if is_abstract_type(named) else [named]


def items_of(field):
    """The names of the field's types, or of its items if it is a connection."""
    named = get_named_type(field.type)
    is_connection = named.name.endswith("Connection") and "nodes" in named.fields
    return {each.name for each in concrete_types(named.fields["nodes"] if is_connection else field)}


def walk(shapes):
    """Yields each reachable shape, type and field, and whether that is within the repository."""
    # The gateway asks where an id is from, and a search finds only what its `type` names.
    pending = [("Query", "Query", True), *((s, t, True) for t, s in shapes["Node"].items())]
    seen = set(pending)
    while pending:
        shape, kind, is_within = pending.pop()
        for name, field in graphql_schema().type_map[kind].fields.items():
            if (below := shapes[shape].get(name)) is None:
                continue
            yield shape, kind, name, is_within
            assert bool(below) != is_leaf_type(get_named_type(field.type)), f"{kind}.{name}"
            if not below or below == "Node":
                continue
            stays = name in ("nodes", "edges", "node") or f"{kind}.{name}" in STAYS
            stays = is_within and (stays or not items_of(field) & ANYWHERE)
            for each in concrete_types(field):
                is_found = each.name in ("Issue", "PullRequest", "Discussion")
                if kind.startswith("SearchResult") and name in ("nodes", "node") and not is_found:
                    continue
                if (state := (below, each.name, stays)) not in seen:
                    seen.add(state)
                    pending.append(state)


def test_every_listed_field_is_published():
    shapes = shapes_of("github.read")
    reached = {f"{shape}.{name}" for shape, _, name, _ in walk(shapes)}
    of_mutations = ("Node", "Payload", "Result", "ResultEdge", "Written")
    listed = {f"{s}.{name}" for s in shapes if s not in of_mutations for name in shapes[s]}
    assert sorted(listed - reached) == []


@pytest.mark.parametrize("operation", [name for name in SCHEMAS if SCHEMAS[name].shapes])
def test_no_path_of_fields_leads_to_more_than_names_outside_the_repository(operation):
    types = graphql_schema().type_map
    outside = {
        f"{kind}.{name}"
        for _, kind, name, is_within in walk(shapes_of(operation))
        if not is_within and is_leaf_type(get_named_type(types[kind].fields[name].type))
        if name not in NAMES
    }
    assert sorted(outside) == []


def test_a_look_up_gives_no_code_and_no_discussion():
    reached = {name for _, _, name, _ in walk(shapes_of("github.lookup"))}
    assert not [name for name in reached if re.match("body|text|message|diffHunk|email", name)]
    assert {"labels", "assignedActors", "milestones", "team", "reviewRequests"} <= reached
