"""One GitHub host, and the gateway's own look-ups there.

The agent writes its own look-ups and can alias their answers, so those are never trusted.
"""

import json
import re
from typing import Any, NamedTuple

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.git import GITHUB, is_repository_path, site_of
from enforcer.authority.kinds.web import split_authority
from enforcer.authority.operations import Effect
from enforcer.authority.selections import NOWHERE
from enforcer.integrations.common.reader import HttpCall, unreadable
from enforcer.integrations.github.rate_limits import RateLimited, raise_if_limited
from enforcer.protocol.http import Request, Response, Ungranted, Unreadable
from enforcer.text import quoted

HOST, LOOKUP, READ = "github.host", "github.lookup", "github.read"
MAX_BODY = 1 << 20
MAX_IDS = 100  # as at GitHub
_IDENTITY = """__typename
  ... on Repository { nameWithOwner }
  ... on Issue { number repository { nameWithOwner } }
  ... on PullRequest { number repository { nameWithOwner } }"""
# Asked only for these types, so that an older server is never sent a field that it lacks.
_IN_PULL_REQUEST = "repository { nameWithOwner } pullRequest { number }"
_PLACES = {
    "IssueComment": "repository { nameWithOwner }",
    "PullRequestReview": _IN_PULL_REQUEST,
    "PullRequestReviewComment": _IN_PULL_REQUEST,
    "PullRequestReviewThread": _IN_PULL_REQUEST,
    "Discussion": "repository { nameWithOwner }",
    "DiscussionComment": "discussion { repository { nameWithOwner } }",
}
_NODE_ID = re.compile(r"[\w=+/:-]{1,200}", re.A)
_NUMBERED = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issueOrPullRequest(number: $number) { __typename } } }"""
_SEARCH = """query($query: String!, $type: SearchType!, $first: Int, $last: Int, $after: String,
  $before: String) { search(query: $query, type: $type, first: $first, last: $last, after: $after,
  before: $before) { nodes { ... on RepositoryNode { repository { nameWithOwner } } } } }"""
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


def uploads_of(site: str) -> dict[str, str]:
    """The hosts that take a release's files, each with the prefix of its paths."""
    own = {site: "/api/uploads"} if api_of(site)[0] == site else {}
    return {f"uploads.{site}": "", **own}


def canonical(repository: str) -> str:
    """Raises Unreadable."""
    try:
        return KINDS["repository"].pattern(repository, NOWHERE)
    except Malformed as error:
        raise unreadable(str(error), "write OWNER/NAME") from error


def path_in(repository: str) -> str:
    """The OWNER/NAME of a canonical repository."""
    return "/".join(repository.split("/")[-2:])


class Site:
    """One for each request."""

    def __init__(self, name: str, call: HttpCall) -> None:
        self.name = name
        self.call = call
        self.scope = call.scope_of(name)
        self._api, self.rest_prefix, self.graphql_path = api_of(name)
        # A renamed repository's OWNER/NAME -> the granted one.
        self.old_names: dict[str, str] = {}
        self._answers: dict[tuple[str, bytes], tuple[Response, Any]] = {}

    @property
    def was_asked(self) -> bool:
        return bool(self._answers)

    def is_api_path(self, path: str) -> bool:
        return path == self.graphql_path or f"{path}/".startswith(f"{self.rest_prefix}/")

    def repository(self, owner: object, name: object) -> str:
        path = f"{owner}/{name}"
        named = isinstance(owner, str) and isinstance(name, str) and path.count("/") == 1
        if not named or not is_repository_path(path):
            raise unreadable("the repository's owner or name is not valid", "write OWNER/NAME")
        return f"https://{self.name}/{self.old_names.get(path.lower(), path)}"

    def is_granted(self, operation: str, repository: str) -> bool:
        """For an operation whose only field is the repository."""
        try:
            name = canonical(repository)
        except Unreadable:
            return False
        return bool(self.call.granted.covering(Effect(operation, {"repository": name})))

    def spends_a_use(self, effects: list[Effect]) -> bool:
        """Whether all are granted, and one of them only by a counted grant."""
        covers = [self.call.granted.covering(effect) for effect in effects]
        return all(covers) and any(all(g.uses is not None for g in grants) for grants in covers)

    def host_effect(self) -> Effect:
        """For what is about no repository. Any look-up grant on this host covers that too."""
        granted, own = self.call.granted, Effect(HOST, {"host": self.name})
        choices = [(grant, own) for grant in granted.covering(own)] + [
            (grant, Effect(LOOKUP, {"repository": name}))
            for grant, name in zip(granted.of(LOOKUP), granted.destinations(LOOKUP), strict=True)
            if site_of(name) == self.name
        ]
        # Prefer a standing grant, then one whose use this request cannot need, then the latest.
        choices.sort(key=lambda choice: (choice[0].uses is None, choice[1] == own))
        return choices[-1][1] if choices else own

    async def node(self, node_id: object) -> Node:
        return (await self.nodes([node_id]))[0]

    async def nodes(self, ids: object) -> list[Node]:
        if not isinstance(ids, list) or not 0 < len(ids) <= MAX_IDS:
            raise unreadable(f"the ids are not a list of 1 to {MAX_IDS}", "pass such a list")
        if not all(isinstance(each, str) and _NODE_ID.fullmatch(each) for each in ids):
            raise unreadable("a node id is missing or not valid", "pass the id that GitHub gave")
        found = await self._select(ids, _IDENTITY)
        kinds = [str(get_nested(node, "__typename")) for node in found]
        if placed := [kind for kind in _PLACES if kind in kinds]:
            places = "".join(f" ... on {kind} {{ {_PLACES[kind]} }}" for kind in placed)
            found = await self._select(ids, _IDENTITY + places)
        return [self._as_node(*pair) for pair in zip(ids, found, strict=True)]

    async def _select(self, ids: list[str], selection: str) -> list[Any]:
        """One answer for each id, or None."""
        if len(ids) == 1:
            text = f"query($id: ID!) {{ node(id: $id) {{ {selection} }} }}"
            return [get_nested(await self.query(text, id=ids[0]), "data", "node")]
        text = f"query($ids: [ID!]!) {{ nodes(ids: $ids) {{ {selection} }} }}"
        found = get_nested(await self.query(text, ids=ids), "data", "nodes")
        return found if isinstance(found, list) and len(found) == len(ids) else [None] * len(ids)

    def _as_node(self, node_id: str, node: Any) -> Node:
        within = get_nested(node, "discussion") or node
        path = get_nested(get_nested(within, "repository") or node, "nameWithOwner")
        if not isinstance(path, str):
            raise self._unknown(f"the node {quoted(node_id)}")
        owner, _, name = path.partition("/")
        number = get_nested(node, "number") or get_nested(node, "pullRequest", "number")
        return Node(str(get_nested(node, "__typename")), self.repository(owner, name), number)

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
        owner, name = path_in(repository).split("/")
        answer = await self.query(_NUMBERED, owner=owner, name=name, number=int(number))
        found = get_nested(answer, "data", "repository", "issueOrPullRequest", "__typename")
        if found not in ("Issue", "PullRequest"):
            raise self._unknown(f"number {number} in {quoted(repository)}")
        return str(found)

    async def found_by(self, arguments: dict[str, Any]) -> list[object]:
        """Runs a GraphQL search. Gives the OWNER/NAME of each item on that page that has one.

        An item is null if the token cannot see it, or if it was deleted after it was indexed.
        """
        page = {key: arguments.get(key) for key in ("query", "type", "after", "before")}
        # A full page, since the count of an empty one would tell of items that we had not seen.
        page["first" if arguments.get("last") is None else "last"] = 100
        items = get_nested(await self.query(_SEARCH, **page), "data", "search", "nodes")
        if not isinstance(items, list):
            cause = f"{self.name} did not run the search"
            raise unreadable(cause, "check its syntax, and try again", "lookup-failed")
        return [get_nested(item, "repository", "nameWithOwner") for item in items if item]

    async def path_of(self, number: str) -> str:
        """GitHub's redirects, and its links to further pages, name a repository by its number."""
        answer = await self._ask("GET", f"{self.rest_prefix}/repositories/{number}", b"")
        if not isinstance(path := get_nested(answer, "full_name"), str):
            raise self._unknown(f"repository {number}")
        return path

    async def moved_to(self, path: str) -> str | None:
        """The number of the repository that was once OWNER/NAME. Only a rate limit is an error."""
        try:
            response, _ = await self._send("GET", f"{self.rest_prefix}/repos/{path}", b"")
        except RateLimited:
            raise
        except Unreadable:
            return None
        location = dict(response.headers).get(b"location", b"").decode("latin-1")
        start = re.escape(f"https://{self._api}{self.rest_prefix}")
        moved = re.fullmatch(f"{start}/repositories/([0-9]{{1,18}})", location)
        return moved[1] if moved and response.status in (301, 307, 308) else None

    async def get(self, repository: str, path: str) -> Any:
        name = path_in(repository)
        answer = await self._ask("GET", f"{self.rest_prefix}/repos/{name}{path}", b"")
        if answer is None and (number := await self.moved_to(name)):
            return await self._ask("GET", f"{self.rest_prefix}/repositories/{number}{path}", b"")
        return answer

    async def query(self, text: str, **variables: object) -> Any:
        body = json.dumps({"query": text, "variables": variables}).encode()
        return await self._ask("POST", self.graphql_path, body)

    async def _ask(self, method: str, path: str, body: bytes) -> Any:
        response, document = await self._send(method, path, body)
        if response.status == 401:
            remedy = f"the user can pass a valid one with --credential {self.scope}=env:VAR"
            raise unreadable(f"{self.name} asks for a token", remedy, "lookup-failed")
        return document if response.status == 200 else None

    async def _send(self, method: str, path: str, body: bytes) -> tuple[Response, Any]:
        """With no grant here, nothing at all is sent to this host."""
        if known := self._answers.get((path, body)):
            return known
        serves = self.host_effect()
        if not self.call.granted.covering(serves):
            cause = f"you have not allowed anything on {self.name}"
            raise Ungranted(Denial("not-granted", cause, f"grant {HOST} {self.name}"), serves)
        host, port = split_authority(self._api)
        request = Request("https", host, port, method, path, "", list(_HEADERS), serves=serves)
        response = await self.call.lookup(request, body, self.scope)
        try:
            document = json.loads(response.body)
        except (ValueError, RecursionError):
            document = None
        raise_if_limited(self.name, response, document)
        self._answers[path, body] = response, document
        return response, document

    def _unknown(self, what: str) -> Unreadable:
        cause = f"{self.name} did not confirm {what} as a repository, or as something in one"
        return unreadable(cause, "check that it exists, and try again", "lookup-failed")


def get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
