"""Asks GitHub about the thing that a change acts on: where it lies, and who wrote it."""

from collections.abc import Sequence

from enforcer.authority.operations import Effect
from enforcer.integrations.common.reader import unreadable
from enforcer.integrations.github.site import Node, Site, get_nested, path_in

MERGE = "github.pr.merge"
_AUTO_MERGE = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) { own: autoMergeRequest { enabledAt } %s } } }"""
_HEAD = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { defaultBranchRef { name }
    pullRequest(number: $number) { headRefName isCrossRepository } } }"""
_OF_STACK = "stack: autoMergeRequest(includeStack: true) { enabledAt }"


async def require_own(site: Site, node_id: object) -> None:
    """A maintainer's token could put words in anyone's mouth."""
    if await site.field_of(node_id, ["viewerDidAuthor"]) is not True:
        raise unreadable(
            "that comment is not the user's own", "answer it with a new comment", "unknown-effect"
        )


def require_related(node: Node, other: Node, key: str) -> None:
    """Another issue may be anywhere in the repository. A review must be of this pull request."""
    is_near = other.type == "Issue" or other.number == node.number
    if other.repository != node.repository or not is_near:
        raise unreadable(f"{key} names a second destination", "leave it out", "unknown-effect")


async def with_merges(site: Site, effects: Sequence[Effect]) -> list[Effect]:
    """Adds the merge that a change amounts to."""
    checks = {
        # These can be all that a pending auto-merge waits for, or say where it lands.
        "github.pr.approve": _merges_itself,
        "github.pr.retarget": _merges_itself,
        "github.pr.update": _is_from_default_branch,  # its base is merged into its head
    }
    merges = []
    for effect in effects:
        is_merge = checks.get(effect.operation)
        # A profile's operation of that name may have other fields.
        repository, number = effect.fields.get("repository"), effect.fields.get("number", "")
        if is_merge and repository and number.isdecimal() and site.call.granted.covering(effect):
            owner, name = path_in(repository).split("/")
            if await is_merge(site, {"owner": owner, "name": name, "number": int(number)}):
                merges.append(Effect(MERGE, {"repository": repository, "number": number}))
    return [*effects, *merges]


async def _is_from_default_branch(site: Site, named: dict[str, object]) -> bool:
    """True unless GitHub says otherwise."""
    found = get_nested(await site.query(_HEAD, **named), "data", "repository")
    if get_nested(found, "pullRequest", "isCrossRepository") is True:
        return False
    head = get_nested(found, "pullRequest", "headRefName")
    default = get_nested(found, "defaultBranchRef", "name")
    return not (head and default) or head == default


async def _merges_itself(site: Site, named: dict[str, object]) -> bool:
    """True unless GitHub says that auto-merge is on neither for it nor for its stack."""
    answer = await site.query(_AUTO_MERGE % _OF_STACK, **named)
    if "includeStack" in str(get_nested(answer, "errors")):  # this server has no stacks
        answer = await site.query(_AUTO_MERGE % "", **named)
    found = get_nested(answer, "data", "repository", "pullRequest")
    is_off = found in ({"own": None, "stack": None}, {"own": None})
    return not is_off or bool(get_nested(answer, "errors"))
