"""GitHub's GraphQL API. It is loaded at the first such request, since the parser is large."""

import re
from collections.abc import Mapping
from typing import Any

from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.patterns import to_effect
from enforcer.integrations.common.reader import undescribed, unreadable
from enforcer.integrations.github import graphql
from enforcer.integrations.github.mutations import MutationReader, results_of
from enforcer.integrations.github.site import LOOKUP, MAX_BODY, Site, get_nested
from enforcer.protocol.http import Reading, Request, Unreadable
from enforcer.text import quoted

_READ = "github.read"
# Plain words, and qualifiers that only narrow. Anything else could widen a search past `repo:`.
_SEARCH_TERM = re.compile(
    r"-?(?:assignee|author|base|closed|commenter|comments|created|draft|head|in|involves|is|label"
    r"|linked|mentions|merged|milestone|no|reason|review|review-requested|reviewed-by|sort|state"
    r'|status|type|updated):(?:[\w@./,<>=*-]+|"[\w@./ -]+")'
    r'|repo:([\w.-]+)/([\w.-]+)|(?!(?i:or|not)\b)\w[\w.-]*|"[\w./ -]+"|[()]'
)
_GENERATED = re.compile(r"(?:query|mutation) \w+(?:\([^\s)]*\))?\{\S")
# gh looks a repository up before it acts, and the fields that it selects hint at the action. From
# the first matching row, suggest an operation that is granted on any repository, or else the last.
_NEXT_OPERATIONS = (
    ("mergeStateStatus", ("github.pr.merge",)),
    ("pullRequest", ("github.pr.comment",)),
    ("pullRequests", ("github.pr.comment",)),
    ("issueOrPullRequest", ("github.issue.comment",)),
    ("sshUrl", ("github.pr.create", LOOKUP)),
    ("mergeCommitAllowed", ("github.issue.create", "github.pr.create", LOOKUP)),
    ("hasIssuesEnabled", ("github.issue.create",)),
)


class GraphQLReader:
    def __init__(self, schemas: Mapping[str, OperationSchema]) -> None:
        self._schemas = schemas
        self._shapes = {
            name: graphql.parse_shapes(
                self._schemas[each].shapes
                for each in (LOOKUP, *schema.brings, name)
                if each in self._schemas
            )
            for name, schema in self._schemas.items()
        }
        self._mutations = MutationReader(schemas, self._shapes)

    async def read(self, site: Site) -> Reading:
        request = site.call.request
        if request.method != "POST" or request.query:
            raise unreadable("GraphQL is read only from a POST with no query string", "POST it")
        document = await json_object(site.call, MAX_BODY)
        refuse = refusals.as_graphql if _is_generated(request, document) else refusals.as_json
        try:
            pairs = await self._effects(site, graphql.roots(document))
        except Unreadable as problem:
            raise Unreadable(problem.denial, refuse(problem.denial)) from problem
        results = results_of(site, [(self._schemas[each.operation], root) for each, root in pairs])
        effects = [effect for effect, _ in pairs]
        first = next((pair for pair in pairs if not site.call.granted.covering(pair[0])), None)
        leads_to = _likely_next_grant(site, *first) if first else None
        return Reading(effects, site.scope, refuse, results, leads_to=leads_to, private=True)

    async def _effects(
        self, site: Site, roots: list[graphql.Root]
    ) -> list[tuple[Effect, graphql.Root]]:
        pairs = []
        for root in roots:
            if root.name == "__typename":
                continue
            if root.is_mutation:
                pairs += [(each, root) for each in await self._mutations.effects(site, root)]
            elif (effect := await self._query(site, root)) not in (each for each, _ in pairs):
                pairs.append((effect, root))
        return pairs or [(Effect(LOOKUP, {"repository": site.any_granted()}), roots[0])]

    async def _query(self, site: Site, root: graphql.Root) -> Effect:
        if root.name in ("__schema", "__type"):
            return Effect(LOOKUP, {"repository": site.any_granted()})
        matching, unlisted_field = [], None
        for name, schema in self._schemas.items():
            shape = self._shapes[name]["Query"].get(root.name) if schema.shapes else None
            if shape and not (unlisted_field := root.unlisted_field(self._shapes[name], shape)):
                matching.append(schema)
        if not matching:
            field = quoted((unlisted_field or root.name)[:80])
            raise undescribed(f"no GitHub operation reads {field}, which may leave the repository")
        repository = await _repository_of(site, root.name, root.arguments)
        if repository is None:
            return Effect(LOOKUP, {"repository": site.any_granted()})
        effects = [to_effect(schema, {schema.fields[0].name: repository}) for schema in matching]
        return site.call.granted.best(effects)


def _is_generated(request: Request, document: Mapping[str, Any]) -> bool:
    """Whether gh's query builder sent this. That client prints a 403 as escaped JSON."""
    is_gh = any(n == b"user-agent" and v.startswith(b"GitHub CLI") for n, v in request.headers)
    query = document.get("query")
    return is_gh and isinstance(query, str) and bool(_GENERATED.match(query))


async def _repository_of(site: Site, root: str, arguments: dict[str, Any]) -> str | None:
    if root == "repository":
        return site.repository(arguments.get("owner"), arguments.get("name"))
    if root == "node":
        return (await site.node(arguments.get("id"))).repository
    if root == "search" and arguments.get("type") in ("ISSUE", "ISSUE_ADVANCED"):
        return site.repository(*_searched_repository(str(arguments.get("query"))))
    if root in ("viewer", "user", "rateLimit"):
        return None
    raise undescribed(f"the repository that {quoted(root[:60])} reads cannot be told")


def _searched_repository(query: str) -> tuple[str, str]:
    terms = [_SEARCH_TERM.fullmatch(term) for term in re.findall(r'(?:"[^"]*"|\S)+', query[:1024])]
    named = [(term[1], term[2]) for term in terms if term and term[1]]
    if len(query) > 1024 or not all(terms) or len(named) != 1:
        cause = "a search may reach beyond one repository"
        raise unreadable(cause, "use one repo:OWNER/NAME, with plain words and no OR or NOT")
    return named[0]


def _likely_next_grant(site: Site, effect: Effect, root: graphql.Root) -> str | None:
    """The grant that a look-up is most likely a step towards."""
    if effect.operation != LOOKUP:
        return None
    selected = root.selected()
    likely = next((names for field, names in _NEXT_OPERATIONS if field in selected), (_READ,))
    operation = next(filter(site.call.granted.of, likely), likely[-1])
    if operation == LOOKUP:
        return None
    number = get_nested(selected, "pullRequest", "number") or get_nested(
        selected, "issueOrPullRequest", "number"
    )
    narrowing = f" number={number}" if type(number) is int and number > 0 else ""
    return f"{operation} {effect.fields['repository']}{narrowing}"
