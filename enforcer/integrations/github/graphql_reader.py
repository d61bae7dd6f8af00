"""GitHub's GraphQL API. It is loaded at the first such request, since the parser is large."""

import re
from collections.abc import Mapping
from typing import Any

from enforcer.authority.kinds.git import site_of
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.patterns import to_effect
from enforcer.integrations.common.reader import undescribed, unreadable
from enforcer.integrations.github import graphql, next_grant, search
from enforcer.integrations.github.choosing import cheapest
from enforcer.integrations.github.mutations import MutationReader, results_of
from enforcer.integrations.github.site import LOOKUP, MAX_BODY, READ, Site, path_in
from enforcer.protocol.http import Reading, Request, Ungranted, Unreadable
from enforcer.text import quoted

_SEARCH_TYPES = ("ISSUE", "ISSUE_ADVANCED", "ISSUE_HYBRID", "ISSUE_SEMANTIC", "DISCUSSION")
_ABOUT_NO_REPOSITORY = ("viewer", "user", "rateLimit", "organization")
_LOGIN = re.compile(r"[a-z0-9_-]{1,100}")
_GENERATED = re.compile(r"(?:query|mutation) \w+(?:\([^\s)]*\))?\{\S")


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
        # A query that a look-up grant covers should spend no use of another.
        self._querying = sorted(
            (schema for schema in schemas.values() if schema.shapes),
            key=lambda schema: (schema.name != LOOKUP, schema.name != READ),
        )
        self._mutations = MutationReader(schemas, self._shapes)

    async def read(self, site: Site) -> Reading:
        request = site.call.request
        if request.method != "POST" or request.query:
            raise unreadable("GraphQL is read only from a POST with no query string", "POST it")
        document = await json_object(site.call, MAX_BODY)
        refuse = refusals.as_graphql if _is_generated(request, document) else refusals.as_json
        try:
            pairs = await self._effects(site, graphql.roots(document))
        except Ungranted:
            raise
        except Unreadable as problem:
            raise Unreadable(problem.denial, problem.response or refuse(problem.denial)) from None
        results = results_of(site, [(self._schemas[each.operation], root) for each, root in pairs])
        effects = [effect for effect, _ in pairs]
        first = next((pair for pair in pairs if not site.call.granted.covering(pair[0])), None)
        leads_to = next_grant.guess(site.call.granted, *first) if first else None
        return Reading(effects, site.scope, refuse, results, leads_to=leads_to, private=True)

    async def _effects(
        self, site: Site, roots: list[graphql.Root]
    ) -> list[tuple[Effect, graphql.Root]]:
        pairs, wider = [], []
        for root in roots:
            if root.is_mutation and root.name != "__typename":
                pairs += [(each, root) for each in await self._mutations.effects(site, root)]
            elif root.name == "__typename":
                continue
            elif root.name in ("__schema", "__type"):
                wider.append(root)
            elif root.name in _ABOUT_NO_REPOSITORY:
                self._describing(root)
                wider.append(root)
            else:
                for effect in await self._query(site, root):
                    if effect not in (each for each, _ in pairs):
                        pairs.append((effect, root))
        # A yes to a question about a repository brings what these need, so that comes first.
        if all(site.call.granted.covering(effect) for effect, _ in pairs):
            for root in wider or roots[: not pairs]:
                is_owner = root.name == "organization"
                effect = _owner_lookup(site, root) if is_owner else site.host_effect()
                if effect not in (each for each, _ in pairs):
                    pairs.append((effect, root))
        return pairs

    async def _query(self, site: Site, root: graphql.Root) -> list[Effect]:
        if root.name in ("node", "nodes"):
            ids = [root.arguments.get("id")] if root.name == "node" else root.arguments.get("ids")
            nodes = dict.fromkeys((each.type, each.repository) for each in await site.nodes(ids))
            by_type = {each: self._describing(root, each) for each in dict(nodes.keys())}
            targets = [(by_type[type_name], name) for type_name, name in nodes]
        else:
            schemas = self._describing(root)
            targets = [(schemas, name) for name in await _repositories_of(site, root)]
        choices = ([[to_effect(s, {s.fields[0].name: n})] for s in each] for each, n in targets)
        return [cheapest(site.call.granted, readings)[0] for readings in choices]

    def _describing(self, root: graphql.Root, node_type: str = "") -> list[OperationSchema]:
        """The operations that include all that this root selects."""
        matching, unlisted_field = [], None
        for schema in self._querying:
            shapes = self._shapes[schema.name]
            shape = shapes["Query"].get(root.name)
            if shape := shapes[shape].get(node_type) if shape == "Node" else shape:
                if not (unlisted := root.unlisted_field(shapes, shape)):
                    matching.append(schema)
                elif schema.name in (LOOKUP, READ):
                    unlisted_field = unlisted
        if not matching:
            field = quoted((unlisted_field or node_type or root.name)[:80])
            raise undescribed(f"no GitHub operation reads {field}, which may leave the repository")
        return [each for each in matching if each.standing or not each.mutations] or matching


def _is_generated(request: Request, document: Mapping[str, Any]) -> bool:
    """Whether gh's query builder sent this. That client prints a 403 as escaped JSON."""
    is_gh = any(n == b"user-agent" and v.startswith(b"GitHub CLI") for n, v in request.headers)
    query = document.get("query")
    return is_gh and isinstance(query, str) and bool(_GENERATED.match(query))


async def _repositories_of(site: Site, root: graphql.Root) -> list[str]:
    arguments = root.arguments
    if root.name == "repository":
        return [site.repository(arguments.get("owner"), arguments.get("name"))]
    if root.name == "search" and arguments.get("type") in _SEARCH_TYPES:
        return await _searched(site, arguments)
    raise undescribed(f"the repository that {quoted(root.name[:60])} reads cannot be told")


async def _searched(site: Site, arguments: dict[str, Any]) -> list[str]:
    parsed = search.parse(arguments.get("query"), advanced=arguments["type"] == "ISSUE_ADVANCED")
    repositories = [site.repository(*named) for named in parsed.repositories]
    # The answer need not say where its items are from, so the gateway tries the search first.
    may_try = all(site.is_granted(READ, repository) for repository in repositories)
    if may_try and not parsed.is_plain:
        named = {"/".join(each).lower() for each in parsed.repositories}
        if not {str(path).lower() for path in await site.found_by(arguments)} <= named:
            cause = f"{site.name} takes the search to reach beyond its repository"
            raise unreadable(cause, "use plainer words")
    return repositories


def _owner_lookup(site: Site, root: graphql.Root) -> Effect:
    """An organisation's teams may be looked up under a grant for any of its repositories."""
    owner, granted = str(root.arguments.get("login")).lower(), site.call.granted
    if _LOGIN.fullmatch(owner):
        for name in reversed([*granted.destinations(LOOKUP)]):
            start = name.removesuffix(path_in(name))
            effect = Effect(LOOKUP, {"repository": f"{start}{owner}/{name.rpartition('/')[2]}"})
            if site_of(name) == site.name and granted.covering(effect):
                return effect
    cause = f"you have not allowed any repository of {quoted(owner[:60])}"
    raise unreadable(cause, f"the user can grant {LOOKUP} for one of them", "not-granted")
