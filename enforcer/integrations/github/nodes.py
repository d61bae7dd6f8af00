"""Asks GitHub about the thing that a change acts on: where it lies, and who wrote it."""

from collections.abc import Sequence

from enforcer.authority.operations import Effect
from enforcer.integrations.common.reader import unreadable
from enforcer.integrations.github.site import Node, Site, get_nested

MERGE = "github.pr.merge"
# These can be all that a pending auto-merge waits for, or say where it lands.
_STEER_A_MERGE = ("github.pr.approve", "github.pr.retarget")
_AUTO_MERGE = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) { own: autoMergeRequest { enabledAt } %s } } }"""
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
    """While auto-merge is on, approving a pull request is merging it."""
    merges = []
    for effect in effects:
        if effect.operation in _STEER_A_MERGE and site.call.granted.covering(effect):
            # A profile's operation of that name may have other fields.
            repository, number = effect.fields.get("repository"), effect.fields.get("number", "")
            if repository and number.isdecimal() and await _merges_itself(site, repository, number):
                merges.append(Effect(MERGE, {"repository": repository, "number": number}))
    return [*effects, *merges]


async def _merges_itself(site: Site, repository: str, number: str) -> bool:
    """True unless GitHub says that auto-merge is on neither for it nor for its stack."""
    owner, name = repository.split("/")[-2:]
    named = {"owner": owner, "name": name, "number": int(number)}
    answer = await site.query(_AUTO_MERGE % _OF_STACK, **named)
    if "includeStack" in str(get_nested(answer, "errors")):  # this server has no stacks
        answer = await site.query(_AUTO_MERGE % "", **named)
    found = get_nested(answer, "data", "repository", "pullRequest")
    is_off = found in ({"own": None, "stack": None}, {"own": None})
    return not is_off or bool(get_nested(answer, "errors"))
