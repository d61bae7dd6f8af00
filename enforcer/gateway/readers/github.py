"""GitHub's REST and GraphQL APIs. Both lead to the same operations, and so to one budget."""

import re
from collections.abc import Sequence
from typing import Any

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.authority.kinds.web import join_authority
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.config.operations import OperationSchema
from enforcer.gateway.exchange import Reading, Response, Unreadable
from enforcer.gateway.readers import dialects, graphql, results
from enforcer.gateway.readers.base import Call, Held, undescribed, unreadable
from enforcer.gateway.readers.documents import json_object
from enforcer.gateway.readers.github_site import LOOKUP, Site, api_of
from enforcer.gateway.readers.patterns import Route, capture, effects_of, to_effect
from enforcer.gateway.readers.scopes import scope_of
from enforcer.text import quoted

MAX_BODY = 1 << 20
_REPOSITORY_PATH = re.compile(r"/repos/([^/]+)/([^/]+)(/.*)?")
_NUMBERED_PATH = re.compile(r"/repositories/([0-9]{1,18})(/.*)?")
_ABOUT_THE_HOST = ("", "/", "/meta", "/rate_limit")
# Plain words, and qualifiers that only narrow. Anything else could widen a search past `repo:`.
_SEARCH_TERM = re.compile(
    r"(?:assignee|author|base|draft|head|in|is|label|mentions|milestone|no|sort|state|type)"
    r':(?:[\w@./-]+|"[\w@./ -]+")|repo:([\w.-]+)/([\w.-]+)|(?!(?i:or|not)\b)\w[\w.-]*|[()]'
)


class GitHubReader:
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._schemas = {schema.name: schema for schema in schemas if schema.reader == "github"}
        self._routes = [
            Route(schema, request, request.url.partition("}")[2])
            for schema in self._schemas.values()
            for request in schema.requests
        ]
        self._shapes = {
            name: graphql.parse_shapes(
                self._schemas[each].shapes
                for each in (LOOKUP, *schema.brings, name)
                if each in self._schemas
            )
            for name, schema in self._schemas.items()
        }

    def scheme(self, host: str, port: int, held: Held) -> str | None:
        apis = (api_of(site)[0] for site in self._granted_sites(held))
        return "https" if join_authority(host, port) in apis else None

    async def read(self, call: Call) -> Reading | None:
        sites = (GITHUB, *self._granted_sites(call.held))
        name = next((site for site in sites if api_of(site)[0] == call.site), None)
        if name is None or call.request.scheme != "https" or call.request.websocket:
            return None
        site, path = Site(name, call), call.request.path
        try:
            if path == site.graphql_path:
                asked = await self._graphql(site)
                effects = [effect for effect, _ in asked]
                roots = [(self._schemas[effect.operation], root) for effect, root in asked]
                found = results.of_mutations(site, roots)
            elif f"{path}/".startswith(f"{site.rest_prefix}/"):
                effects = [await self._rest(site, path.removeprefix(site.rest_prefix))]
                found = results.of_json(self._schemas[effects[0].operation])
            else:
                return None
        except Unreadable as problem:
            raise Unreadable(problem.denial, dialects.as_json(problem.denial)) from problem

        def refuse(denial: Denial, index: int) -> Response:
            return dialects.as_json(self._for_people(denial, effects[index], call.held))

        return Reading(effects, scope_of(name), refuse, found)

    def _granted_sites(self, held: Held) -> set[str]:
        return {site_of(repository) for repository in held.destinations(*self._schemas)}

    def _for_people(self, denial: Denial, effect: Effect, held: Held) -> Denial:
        """gh is stopped at its look-up, before it has said what it wants the repository for."""
        if effect.operation != LOOKUP or denial.code != "not-granted":
            return denial
        granted = (name for name in self._schemas if name != LOOKUP and held.of(name))
        likely = f"{max(granted, default='github.read')} {effect.fields['repository']}"
        remedy = f"it takes a grant such as {as_flag(likely)}"
        return denial._replace(cause=denial.cause.removeprefix(f"{LOOKUP}: "), remedy=remedy)

    async def _rest(self, site: Site, path: str) -> Effect:
        call = site.call
        if call.request.method == "GET":
            if path in _ABOUT_THE_HOST:
                return Effect(LOOKUP, {"repository": site.any_granted()})
            if numbered := _NUMBERED_PATH.fullmatch(path):
                path = f"/repos/{await site.path_of(numbered[1])}{numbered[2] or ''}"
        matches = []
        if named := _REPOSITORY_PATH.fullmatch(path):
            repository = site.repository(named[1], named[2])
            for route in self._routes:
                if (found := route.finds(call, named[3] or "")) is not None:
                    matches.append((route, {**found, route.schema.fields[0].name: repository}))
        candidates = await effects_of(call, matches, MAX_BODY)
        typed = next((effect for route, effect in candidates if route.request.type), None)
        if typed and self._is_known(call.held, [effect for _, effect in candidates]):
            repository = typed.fields[self._schemas[typed.operation].fields[0].name]
            actual = await site.type_of(repository, typed.fields["number"])
            candidates = [pair for pair in candidates if pair[0].request.type in (None, actual)]
        if not candidates:
            raise undescribed(f"no GitHub operation describes {call.summary}")
        return call.held.best([effect for _, effect in candidates])

    def _is_known(self, held: Held, effects: list[Effect]) -> bool:
        """Whether GitHub may be asked about the repository that these effects share."""
        repository = effects[0].fields[self._schemas[effects[0].operation].fields[0].name]
        return any(map(held.covering, [Effect(LOOKUP, {"repository": repository}), *effects]))

    async def _graphql(self, site: Site) -> list[tuple[Effect, graphql.Root]]:
        request = site.call.request
        if request.method != "POST" or request.query:
            raise unreadable("GraphQL is read only from a POST with no query string", "POST it")
        asked = []
        roots = graphql.roots(await json_object(site.call, MAX_BODY))
        for root in roots:
            if root.name == "__typename":
                continue
            if root.is_mutation:
                asked.append((await self._mutation(site, root), root))
            elif (effect := await self._query(site, root)) not in (each for each, _ in asked):
                asked.append((effect, root))
        return asked or [(Effect(LOOKUP, {"repository": site.any_granted()}), roots[0])]

    async def _mutation(self, site: Site, root: graphql.Root) -> Effect:
        described = [
            (schema, mutation)
            for schema in self._schemas.values()
            for mutation in schema.mutations
            if mutation.name == root.name
        ]
        given = root.arguments.get("input")
        if not described:
            raise undescribed(f"no GitHub operation describes {quoted(root.name[:60])}")
        if not isinstance(given, dict) or len(root.arguments) != 1:
            raise unreadable(f"{root.name} takes one argument, an input object", "pass that")
        given = {key: value for key, value in given.items() if value not in (None, [])}
        key = described[0][1].node
        node = await site.node(given.get(key))
        effects = []
        for schema, mutation in described:
            if (mutation.node, mutation.type) != (key, node.type):
                continue
            if beyond := root.beyond(self._shapes[schema.name], "Payload"):
                raise undescribed(f"{schema.name} does not include reading {quoted(beyond[:80])}")
            pattern = {key: "*", "clientMutationId": "*", **mutation.input}
            from_node = {schema.fields[0].name: node.repository, "number": node.number}
            effects.append(to_effect(schema, from_node | capture(schema.name, pattern, given)))
        if not effects:
            raise undescribed(f"no GitHub operation describes {root.name} on that kind of node")
        return site.call.held.best(effects)

    async def _query(self, site: Site, root: graphql.Root) -> Effect:
        if root.name in ("__schema", "__type"):
            return Effect(LOOKUP, {"repository": site.any_granted()})
        fitting, beyond = [], None
        for name, schema in self._schemas.items():
            shape = self._shapes[name]["Query"].get(root.name) if schema.shapes else None
            if shape and not (beyond := root.beyond(self._shapes[name], shape)):
                fitting.append(schema)
        if not fitting:
            field = quoted((beyond or root.name)[:80])
            raise undescribed(f"no GitHub operation reads {field}, which may leave the repository")
        repository = await _repository_of(site, root.name, root.arguments)
        if repository is None:
            return Effect(LOOKUP, {"repository": site.any_granted()})
        effects = [to_effect(schema, {schema.fields[0].name: repository}) for schema in fitting]
        return site.call.held.best(effects)


async def _repository_of(site: Site, root: str, arguments: dict[str, Any]) -> str | None:
    if root == "repository":
        return site.repository(arguments.get("owner"), arguments.get("name"))
    if root == "node":
        return (await site.node(arguments.get("id"))).repository
    if root == "search" and arguments.get("type") in ("ISSUE", "ISSUE_ADVANCED"):
        return site.repository(*_searched(str(arguments.get("query"))))
    if root in ("viewer", "user", "rateLimit"):
        return None
    raise undescribed(f"the repository that {quoted(root[:60])} reads cannot be told")


def _searched(query: str) -> tuple[str, str]:
    terms = [_SEARCH_TERM.fullmatch(term) for term in re.findall(r'(?:"[^"]*"|\S)+', query[:1024])]
    named = [(term[1], term[2]) for term in terms if term and term[1]]
    if len(query) > 1024 or not all(terms) or len(named) != 1:
        cause = "a search may reach beyond one repository"
        raise unreadable(cause, "use one repo:OWNER/NAME, with plain words and no OR or NOT")
    return named[0]
