"""GitHub's REST and GraphQL APIs. Both lead to the same operations, and so to one budget."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property

from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.authority.kinds.web import join_authority
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals, results
from enforcer.integrations.common.patterns import Route, effects_of
from enforcer.integrations.common.reader import GrantIndex, HttpCall, Reader, undescribed
from enforcer.integrations.github import writes
from enforcer.integrations.github.site import LOOKUP, MAX_BODY, Site, api_of
from enforcer.protocol.http import Reading, Unreadable

_REPOSITORY_PATH = re.compile(r"/repos/([^/]+)/([^/]+)(/.*)?")
_NUMBERED_PATH = re.compile(r"/repositories/([0-9]{1,18})(/.*)?")
_HOST_INFO_PATHS = ("", "/", "/meta", "/rate_limit")


class GitHubReader(Reader):
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._schemas = {schema.name: schema for schema in schemas}
        self._routes = [
            Route(schema, request, request.url.partition("}")[2])
            for schema in self._schemas.values()
            for request in schema.requests
        ]

    @cached_property
    def _graphql(self) -> Callable[[Site], Awaitable[Reading]]:
        from enforcer.integrations.github.graphql_reader import GraphQLReader

        return GraphQLReader(self._schemas).read

    def scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        apis = (api_of(site)[0] for site in self._granted_sites(granted))
        return "https" if join_authority(host, port) in apis else None

    def ungranted_scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        """Read even with no grant, so that the refusal can name the operation to grant."""
        return "https" if port == 443 and host in (GITHUB, f"api.{GITHUB}") else None

    async def read(self, call: HttpCall) -> Reading | None:
        sites = (GITHUB, *self._granted_sites(call.granted))
        name = next((site for site in sites if api_of(site)[0] == call.site), None)
        if name is None or call.request.scheme != "https" or call.request.websocket:
            return None
        site, path = Site(name, call), call.request.path
        try:
            if path == site.graphql_path:
                return await self._graphql(site)
            if not f"{path}/".startswith(f"{site.rest_prefix}/"):
                return None
            effects = await self._rest(site, path.removeprefix(site.rest_prefix))
        except Unreadable as problem:
            response = problem.response or refusals.as_json(problem.denial)
            raise Unreadable(problem.denial, response) from problem
        found = results.of_json(self._schemas[effects[0].operation])
        return Reading(effects, site.scope, refusals.as_json, found)

    def _granted_sites(self, granted: GrantIndex) -> set[str]:
        return {site_of(repository) for repository in granted.destinations(*self._schemas)}

    async def _rest(self, site: Site, path: str) -> list[Effect]:
        call = site.call
        if call.request.method == "GET":
            if path in _HOST_INFO_PATHS:
                return [Effect(LOOKUP, {"repository": site.any_granted()})]
            if numbered := _NUMBERED_PATH.fullmatch(path):
                path = f"/repos/{await site.path_of(numbered[1])}{numbered[2] or ''}"
        matches = []
        if named := _REPOSITORY_PATH.fullmatch(path):
            repository = site.repository(named[1], named[2])
            if call.request.method not in ("GET", "HEAD"):
                return await writes.read(site, self._routes, repository, named[3] or "")
            for route in self._routes:
                if (found := route.match_path(call, named[3] or "")) is not None:
                    matches.append((route, {**found, route.schema.fields[0].name: repository}))
        candidates = await effects_of(call, matches, MAX_BODY)
        typed = next((effect for route, effect in candidates if route.request.type), None)
        if typed and self._may_look_up(call.granted, [effect for _, effect in candidates]):
            repository = typed.fields[self._schemas[typed.operation].fields[0].name]
            actual = await site.type_of(repository, typed.fields["number"])
            candidates = [pair for pair in candidates if pair[0].request.type in (None, actual)]
        if not candidates:
            raise undescribed(f"no GitHub operation describes {call.summary}")
        return [call.granted.best([effect for _, effect in candidates])]

    def _may_look_up(self, granted: GrantIndex, effects: list[Effect]) -> bool:
        """Whether GitHub may be asked about the repository that these effects share."""
        repository = effects[0].fields[self._schemas[effects[0].operation].fields[0].name]
        return any(map(granted.covering, [Effect(LOOKUP, {"repository": repository}), *effects]))
