"""GitHub's REST API."""

import re
from collections.abc import Mapping
from functools import partial
from urllib.parse import parse_qsl, unquote

from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals, results
from enforcer.integrations.common.patterns import Route, effects_of, to_effect
from enforcer.integrations.common.reader import undescribed, unreadable
from enforcer.integrations.github import answers, search, writes
from enforcer.integrations.github.choosing import cheapest
from enforcer.integrations.github.downloads import Downloads
from enforcer.integrations.github.item_types import of_its_type
from enforcer.integrations.github.renames import Renames
from enforcer.integrations.github.site import LOOKUP, MAX_BODY, READ, Site, canonical
from enforcer.protocol.http import Reading, Response, Rewrite
from enforcer.text import quoted

_REPOSITORY_PATH = re.compile(r"/repos/([^/]+)/([^/]+)(/.*)?")
_NUMBERED_PATH = re.compile(r"/repositories/([0-9]{1,18})(/.*)?")
_UPLOAD_PATH = r"/repos/([^/]+)/([^/]+)(/releases/[0-9]+/assets)"
_HOST_INFO_PATHS = ("", "/", "/meta", "/rate_limit")
_SEARCH_PATHS = ("/search/issues", "/search/code", "/search/commits")
_SEARCH_KEYS = {"q", "sort", "order", "per_page", "page", "advanced_search", "search_type"}


class RestReader:
    def __init__(
        self, schemas: Mapping[str, OperationSchema], downloads: Downloads, renames: Renames
    ) -> None:
        self._schemas = schemas
        self._downloads = downloads
        self._renames = renames
        self._general = {READ, *(name for each in schemas.values() for name in each.brings)}
        self._routes = [
            Route(schema, request, request.url.partition("}")[2])
            for schema in schemas.values()
            for request in schema.requests
        ]

    async def read(self, site: Site) -> Reading:
        reading, call = await self._renames.follow(site, self._read), site.call
        named = _REPOSITORY_PATH.fullmatch(call.request.path.removeprefix(site.rest_prefix))
        if not (named and site.spends_a_use(reading.effects)):
            return reading
        # A use would be lost on a redirect or a rate limit, and one look-up tells of both.
        if not (number := await site.moved_to(f"{named[1]}/{named[2]}")):
            return reading
        path = f"{site.rest_prefix}/repositories/{number}{named[3] or ''}"
        site.call = call._replace(request=call.request._replace(path=path))
        return (await self._renames.follow(site, self._read))._replace(upstream=site.call.request)

    async def read_upload(self, site: Site, prefix: str) -> Reading | None:
        request = site.call.request
        named = re.fullmatch(prefix + _UPLOAD_PATH, request.path)
        if not named or request.method != "POST":
            return None

        async def read(site: Site) -> Reading:
            repository = site.repository(named[1], named[2])
            return _reading(site, await writes.read(site, self._routes, repository, named[3]))

        return await self._renames.follow(site, read)

    async def _read(self, site: Site) -> Reading:
        call = site.call
        path = call.request.path.removeprefix(site.rest_prefix)
        if call.request.method == "GET":
            if path in _HOST_INFO_PATHS:
                return _reading(site, [site.host_effect()])
            if path == "/user":
                return _reading(site, [site.host_effect()], answers.public_profile())
            if path in _SEARCH_PATHS:
                return self._search(site, path)
        if numbered := _NUMBERED_PATH.fullmatch(path):
            path = f"/repos/{await site.path_of(numbered[1])}{numbered[2] or ''}"
        if not (named := _REPOSITORY_PATH.fullmatch(path)):
            raise undescribed(f"no GitHub operation describes {call.summary}")
        owner, name, below = named.groups("")
        repository = site.repository(owner, name)
        if call.request.method not in ("GET", "HEAD"):
            effects = await writes.read(site, self._routes, repository, below)
            reading = self._with_results(site, effects)
            is_gh = call.header(b"user-agent").startswith("GitHub CLI")
            is_rerun = effects[0].operation == "github.ci.rerun"
            return reading._replace(refuse=_as_unprocessable) if is_gh and is_rerun else reading
        effect = await self._effect(site, repository, below)
        reading = self._with_results(site, [effect])
        if below.startswith("/compare/"):
            reading.effects.extend(self._compared_forks(site, owner, name, below))
        if call.request.method == "GET" and answers.LINKING_PATH.fullmatch(unquote(below)):
            reading = reading._replace(rewrite=answers.names_of_foreign(f"{owner}/{name}"))
        if effect.operation == LOOKUP:
            reading = reading._replace(leads_to=f"{READ} {effect.fields['repository']}")
        return reading._replace(redirected=partial(self._downloads.note, site, effect))

    def _with_results(self, site: Site, effects: list[Effect]) -> Reading:
        found = results.of_json(self._schemas[effects[0].operation])
        return _reading(site, effects)._replace(results=found)

    async def _effect(self, site: Site, repository: str, path: str) -> Effect:
        """`path` is what follows the repository's name."""
        call = site.call
        matches = [
            (route, {**found, route.schema.fields[0].name: repository})
            for route in self._routes
            if (found := route.match_path(call, path)) is not None
            # GitHub may take `%2F` for a slash, which must not lead from `*` to another route.
            if found or route.match_path(call, re.sub("%2[Ff]", "/", path)) is not None
        ]
        matches = await of_its_type(site, canonical(repository), matches)
        candidates = await effects_of(call, matches, MAX_BODY)
        if not candidates:
            raise undescribed(f"no GitHub operation describes {call.summary}")
        effects = [effect for _, effect in candidates]
        # A profile's own operation goes first, since a selector or a workflow may wait for it.
        own = [e for e in effects if e.operation not in self._general and call.granted.covering(e)]
        return cheapest(call.granted, [[effect] for effect in own or effects])[0]

    def _search(self, site: Site, path: str) -> Reading:
        query = site.call.request.query
        pairs = parse_qsl(query, keep_blank_values=True, errors="surrogateescape")
        given = dict(pairs)
        if ";" in query or len(given) != len(pairs) or not given.keys() <= _SEARCH_KEYS:
            raise unreadable("the search has an unknown or repeated parameter", "leave that out")
        advanced = path == "/search/issues" and given.get("advanced_search") == "true"
        advanced = advanced and "search_type" not in given
        named = search.parse(given.get("q"), advanced=advanced).repositories
        effects = [self._read_of(site, *each) for each in named]
        return _reading(site, effects, answers.found_within(["/".join(each) for each in named]))

    def _compared_forks(self, site: Site, owner: str, name: str, path: str) -> list[Effect]:
        """`OWNER:BRANCH` and `OWNER:NAME:BRANCH` name a branch of a fork, which may be private."""
        forks = set()
        for ref in re.split(r"\.{2,}", unquote(path.removeprefix("/compare/")).lower()):
            match ref.split(":"):
                case [branch] if "%3a" not in branch:
                    pass
                case [other, _] if other == owner.lower():
                    pass
                case [other, fork, _]:
                    forks.add((other, fork))
                case _:
                    cause = f"the fork that {quoted(ref[:80])} is in cannot be told"
                    raise unreadable(cause, f"write OWNER:NAME:BRANCH, which needs {READ} on it")
        forks.discard((owner.lower(), name.lower()))
        return [self._read_of(site, *fork) for fork in sorted(forks)]

    def _read_of(self, site: Site, owner: str, name: str) -> Effect:
        return to_effect(self._schemas[READ], {"repository": site.repository(owner, name)})


def _reading(site: Site, effects: list[Effect], rewrite: Rewrite | None = None) -> Reading:
    return Reading(effects, site.scope, refusals.as_json, rewrite=rewrite)


def _as_unprocessable(denial: Denial, index: int = 0) -> Response:
    """On a 403 for a re-run, an older gh blames the workflow's file and drops the message."""
    return refusals.as_json(denial)._replace(status=422)
