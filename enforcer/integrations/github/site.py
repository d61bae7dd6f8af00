"""One GitHub host, and the gateway's own look-ups there.

The agent writes its own look-ups and can alias their answers, so those are never trusted.
"""

import json
import re
from typing import Any, NamedTuple

from enforcer.authority.kinds.git import GITHUB, is_repository_path, site_of
from enforcer.authority.operations import Effect
from enforcer.integrations.common.reader import HttpCall, unreadable
from enforcer.protocol.http import Request, Unreadable
from enforcer.text import quoted

LOOKUP = "github.lookup"
MAX_BODY = 1 << 20
_NODE = """query($id: ID!) { node(id: $id) { __typename
  ... on Repository { nameWithOwner }
  ... on Issue { number repository { nameWithOwner } }
  ... on PullRequest { number repository { nameWithOwner } } } }"""
# Asked only for these types, so that an older server is never sent a field that it lacks.
_IN_PULL_REQUEST = "repository { nameWithOwner } pullRequest { number }"
_PLACES = {
    "IssueComment": "repository { nameWithOwner }",
    "PullRequestReview": _IN_PULL_REQUEST,
    "PullRequestReviewComment": _IN_PULL_REQUEST,
    "PullRequestReviewThread": _IN_PULL_REQUEST,
}
_NUMBERED = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issueOrPullRequest(number: $number) { __typename } } }"""
_HEADERS = [(b"content-type", b"application/json"), (b"user-agent", b"enforcer")]


class Node(NamedTuple):
    type: str
    repository: str
    number: int | None


def api_of(site: str) -> tuple[str, str, str]:
    """The API's host, the prefix of its REST paths, and its GraphQL path."""
    if site == GITHUB or site.endswith(".ghe.com"):
        return f"api.{site}", "", "/graphql"
    return site, "/api/v3", "/api/graphql"


class Site:
    def __init__(self, name: str, call: HttpCall) -> None:
        self.name = name
        self.call = call
        self.scope = call.scope_of(name)
        _, self.rest_prefix, self.graphql_path = api_of(name)

    def repository(self, owner: object, name: object) -> str:
        path = f"{owner}/{name}"
        named = isinstance(owner, str) and isinstance(name, str) and path.count("/") == 1
        if not named or not is_repository_path(path):
            raise unreadable("the repository's owner or name is not valid", "write OWNER/NAME")
        return f"https://{self.name}/{path}"

    def any_granted(self) -> str:
        """A repository that is granted here. With none, nothing at all is sent to this host."""
        granted = self.call.granted
        pairs = zip(granted.of(LOOKUP), granted.destinations(LOOKUP), strict=True)
        # Prefer a standing grant, and then the latest.
        for _, repository in sorted(pairs, key=lambda pair: pair[0].uses is None)[::-1]:
            if site_of(repository) == self.name:
                return repository
        prefix = "" if self.name == GITHUB else f"{self.name}/"
        raise unreadable(
            f"you have not allowed any repository on {self.name}",
            f"allow one from outside the sandbox, as with --grant 'github.read {prefix}OWNER/NAME'",
            "not-granted",
        )

    async def node(self, node_id: object) -> Node:
        if not isinstance(node_id, str) or not re.fullmatch(r"[\w=+/:-]{1,200}", node_id, re.A):
            raise unreadable("a node id is missing or not valid", "pass the id that GitHub gave")
        node = get_nested(await self.query(_NODE, id=node_id), "data", "node")
        if place := _PLACES.get(kind := str(get_nested(node, "__typename"))):
            text = f"query($id: ID!) {{ node(id: $id) {{ ... on {kind} {{ {place} }} }} }}"
            node = get_nested(await self.query(text, id=node_id), "data", "node")
        path = get_nested(node, "nameWithOwner") or get_nested(node, "repository", "nameWithOwner")
        if not isinstance(path, str):
            raise self._unknown(f"the node {quoted(node_id)}")
        owner, _, name = path.partition("/")
        number = get_nested(node, "number") or get_nested(node, "pullRequest", "number")
        return Node(kind, self.repository(owner, name), number)

    async def field_of(self, node_id: object, path: list[str]) -> Any:
        """`path` comes from a schema, which has checked that it holds only GraphQL names."""
        node = await self.node(node_id)
        if path == ["number"]:
            return node.number
        selection = f"{{ {' { '.join(path)}{' }' * len(path)}"
        text = f"query($id: ID!) {{ node(id: $id) {{ ... on {node.type} {selection} }} }}"
        return get_nested(await self.query(text, id=node_id), "data", "node", *path)

    async def type_of(self, repository: str, number: str) -> str:
        """REST comments on issues and on pull requests share one path."""
        owner, name = repository.split("/")[-2:]
        answer = await self.query(_NUMBERED, owner=owner, name=name, number=int(number))
        found = get_nested(answer, "data", "repository", "issueOrPullRequest", "__typename")
        if found not in ("Issue", "PullRequest"):
            raise self._unknown(f"number {number} in {quoted(repository)}")
        return str(found)

    async def path_of(self, number: str) -> str:
        """GitHub's links to further pages name a repository by its number."""
        answer = await self._ask("GET", f"{self.rest_prefix}/repositories/{number}", b"")
        if not isinstance(path := get_nested(answer, "full_name"), str):
            raise self._unknown(f"repository {number}")
        return path

    async def get(self, repository: str, path: str) -> Any:
        owner, name = repository.split("/")[-2:]
        return await self._ask("GET", f"{self.rest_prefix}/repos/{owner}/{name}{path}", b"")

    async def query(self, text: str, **variables: object) -> Any:
        body = json.dumps({"query": text, "variables": variables}).encode()
        return await self._ask("POST", self.graphql_path, body)

    async def _ask(self, method: str, path: str, body: bytes) -> Any:
        serves = Effect(LOOKUP, {"repository": self.any_granted()})
        host, port = self.call.request.host, self.call.request.port
        request = Request("https", host, port, method, path, "", list(_HEADERS), serves=serves)
        response = await self.call.lookup(request, body, self.scope)
        if response.status == 401:
            remedy = f"the user can pass a valid one with --credential {self.scope}=env:VAR"
            raise unreadable(f"{self.name} asks for a token", remedy, "lookup-failed")
        try:
            return json.loads(response.body) if response.status == 200 else None
        except (ValueError, RecursionError):
            return None

    def _unknown(self, what: str) -> Unreadable:
        cause = f"{self.name} did not confirm {what} as a repository, issue or pull request"
        return unreadable(cause, "check that it exists, and try again", "lookup-failed")


def get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
