"""GitHub's REST and GraphQL APIs. Both lead to the same operations, and so to one budget."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property

from enforcer.authority.kinds.git import GITHUB, site_of
from enforcer.authority.kinds.web import join_authority
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals
from enforcer.integrations.common.package_index import only_reads
from enforcer.integrations.common.reader import GrantIndex, HttpCall, Reader
from enforcer.integrations.github.downloads import Downloads
from enforcer.integrations.github.rate_limits import Backoff
from enforcer.integrations.github.renames import Renames
from enforcer.integrations.github.rest_reader import RestReader
from enforcer.integrations.github.site import READ, Site, api_of, uploads_of
from enforcer.protocol.http import Reading, Unreadable

_RAW_HOST = "raw.githubusercontent.com"
_RAW_PATH = re.compile(r"/([\w-]+/[\w.-]+)/.+", re.A)


class GitHubReader(Reader):
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._schemas = {schema.name: schema for schema in schemas}
        self._downloads = Downloads()
        self._renames = Renames()
        self._backoff = Backoff()

    @cached_property
    def _rest(self) -> RestReader:
        return RestReader(self._schemas, self._downloads, self._renames)

    @cached_property
    def _graphql(self) -> Callable[[Site], Awaitable[Reading]]:
        from enforcer.integrations.github.graphql_reader import GraphQLReader

        return GraphQLReader(self._schemas).read

    def scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        apis = (api_of(site)[0] for site in self._granted_sites(granted))
        return "https" if join_authority(host, port) in apis else None

    def ungranted_scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        """Read even with no grant, so that the refusal can name the operation to grant."""
        known = (GITHUB, f"api.{GITHUB}", *[_RAW_HOST] * bool(granted.of(READ)))
        sites = (GITHUB, *self._granted_sites(granted))
        if any(join_authority(host, port) == f"uploads.{site}" for site in sites):
            return "https"
        is_read = (port == 443 and host in known) or self._downloads.leads_to(host, port, granted)
        return "https" if is_read else None

    async def read(self, call: HttpCall) -> Reading | None:
        if call.request.scheme != "https" or call.request.websocket:
            return None
        if reading := _raw_file(call) or self._downloads.read(call):
            return reading
        try:
            return await self._upload(call) or await self._api(call)
        except Unreadable as problem:
            problem.response = problem.response or refusals.as_json(problem.denial)
            raise

    async def _api(self, call: HttpCall) -> Reading | None:
        name = self._site_of(call)
        if name is None or not (site := Site(name, call)).is_api_path(call.request.path):
            return None
        if call.request.path == site.graphql_path:
            reading = await self._renames.follow(site, self._graphql)
        else:
            reading = await self._rest.read(site)
        is_guarded = not only_reads(call.request) and site.spends_a_use(reading.effects)
        return self._backoff.guard(name, reading) if is_guarded else reading

    async def _upload(self, call: HttpCall) -> Reading | None:
        for name in (GITHUB, *self._granted_sites(call.granted)):
            if (prefix := uploads_of(name).get(call.site)) is not None:
                return await self._rest.read_upload(Site(name, call), prefix)
        return None

    def _site_of(self, call: HttpCall) -> str | None:
        sites = [GITHUB, *self._granted_sites(call.granted)]
        # An Enterprise server with no grant yet is known by its client, so one can be asked for.
        if call.header(b"user-agent").startswith("GitHub CLI") and "." in call.request.host:
            sites += [call.site.removeprefix("api."), call.site]
        return next((site for site in sites if api_of(site)[0] == call.site), None)

    def _granted_sites(self, granted: GrantIndex) -> set[str]:
        return {site_of(repository) for repository in granted.destinations(*self._schemas)}


def _raw_file(call: HttpCall) -> Reading | None:
    """A file of a readable repository. Any other request to this host is plain HTTP."""
    named = call.site == _RAW_HOST and _RAW_PATH.fullmatch(call.request.path)
    if not named or not only_reads(call.request):
        return None
    effect = Effect(READ, {"repository": named[1].lower()})
    if not call.granted.covering(effect):
        return None
    return Reading([effect], call.scope_of(GITHUB), refusals.as_text, is_download=True)
