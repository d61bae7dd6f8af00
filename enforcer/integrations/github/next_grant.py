"""gh looks a repository up before it acts, and the fields that it selects hint at the action."""

from typing import NamedTuple

from enforcer.authority.operations import Effect
from enforcer.integrations.common.reader import GrantIndex
from enforcer.integrations.github import graphql
from enforcer.integrations.github.site import LOOKUP, READ, get_nested

_COLLABORATE = "collaborate"
_ALWAYS = {"__typename", "id", "number", "hasIssuesEnabled"}
# What gh adds when it finds a pull request by its branch.
_BY_BRANCH = {
    *("pullRequests", "nodes", "defaultBranchRef", "name", "login", "state"),
    *("baseRefName", "headRefName", "isCrossRepository", "headRepositoryOwner"),
}


class _Hint(NamedTuple):
    fields: str
    operations: tuple[str, ...]  # the likeliest first, unless the run has another somewhere
    is_exact: bool = True  # a query that selects more is taken for a read


_HINTS = (
    _Hint("pullRequest mergeStateStatus commits", ("pr.merge", "pr.automerge"), is_exact=False),
    _Hint("pullRequest mergeable headRefOid headRepositoryOwner", ("pr.update",), is_exact=False),
    _Hint("pullRequest url", ("pr.comment",)),
    _Hint("pullRequest state isDraft", ("pr.ready",)),
    _Hint("pullRequest state title isCrossRepository headRefName", ("pr.close",)),
    _Hint("pullRequest state title", ("pr.reopen",)),
    # `view --json` can select these too, so a guess stays narrow and the next refusal is exact.
    _Hint("pullRequest", ("pr.review", "pr.approve")),
    _Hint("issueOrPullRequest url", ("issue.comment",)),
    _Hint("issueOrPullRequest state title", ("issue.close", "issue.reopen")),
    _Hint("sshUrl mergeCommitAllowed", ("pr.create",), is_exact=False),
    # Older versions send this one before both kinds of creation.
    _Hint("mergeCommitAllowed parent", (_COLLABORATE, "issue.create", "pr.create"), is_exact=False),
    _Hint("databaseId name owner login viewerPermission", ("issue.create",)),
)


def guess(granted: GrantIndex, effect: Effect, root: graphql.Root) -> str | None:
    """The selection that a refused look-up is most likely a step towards."""
    if effect.operation != LOOKUP:
        return None
    selected, repository = root.selected(), effect.fields["repository"]
    fields, extra = selected.keys() - _ALWAYS, set()
    if get_nested(selected, "pullRequests", "headRefName") and "totalCount" not in fields:
        fields, extra = fields | {"pullRequest"}, _BY_BRANCH
    for hint in _HINTS:
        telling = set(hint.fields.split())
        if telling <= fields and not (hint.is_exact and fields - telling - extra):
            break
    else:
        return f"{READ} {repository}"
    likely = [f"github.{name}" for name in hint.operations]
    operation = next(filter(granted.of, likely), likely[0])
    number = get_nested(selected, hint.fields.split()[0], "number")
    is_narrow = type(number) is int and number > 0 and operation != f"github.{_COLLABORATE}"
    return f"{operation} {repository}{f' number={number}' if is_narrow else ''}"
