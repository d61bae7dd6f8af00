"""The base of readers for an index that lists no links, since a file's path tells its package.

Such an index often redirects to a signed URL at a storage service. That exact URL then counts as
the same download.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from urllib.parse import unquote

from enforcer.authority.kinds.base import unescape
from enforcer.authority.kinds.web import split_url
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals
from enforcer.integrations.common.package_index import IndexReader, only_reads, resolved
from enforcer.integrations.common.reader import HttpCall
from enforcer.ip_addresses import is_loopback, literal
from enforcer.protocol.http import Reading, Response

# The package of a request that is about none. Only a grant for all packages covers it as such.
ANY_PACKAGE = "*"
_MAX_REDIRECTS = 1024  # remembered at a time


class PathIndexReader(IndexReader):
    accept = b"application/json"
    media_types = "application/json"

    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        super().__init__(schemas)
        self._redirects: dict[tuple[str, str], Effect] = {}  # by URL and query

    @abstractmethod
    def is_needed_for(self, path: str, pattern: str) -> bool:
        """Whether a client reads this path on its way to the packages that match the pattern."""

    def package_of_file(self, path: str) -> str | None:
        return None

    def page_of(self, package: str) -> str:
        raise NotImplementedError

    def links(self, response: Response) -> Iterable[str]:
        raise NotImplementedError

    async def read(self, call: HttpCall) -> Reading | None:
        reading = await super().read(call)
        if reading and call.granted.covering(reading.effects[0]):
            return reading
        effect = self._redirects.get((call.url, call.request.query))
        if effect and only_reads(call.request) and self._may_lead_to(call, effect):
            is_own = split_url(effect.fields[self.destination])[:3] == split_url(call.url)[:3]
            reading = self._reading(call, effect)
            # Only the index says where its files are. Another host could lead on to any page.
            return reading if is_own else reading._replace(redirected=None)
        return reading

    def _may_lead_to(self, call: HttpCall, effect: Effect) -> bool:
        """The gateway takes a literal address for the user's choice, so no index may give one."""
        host, index = call.request.host, effect.fields[self.destination]
        is_named = not (literal(host) or is_loopback(host))
        return is_named or split_url(index)[:3] == split_url(call.url)[:3]

    def _note_redirect(self, url: str, effect: Effect, location: str) -> None:
        if not (target := resolved(url, location)):
            return
        # Another host must not choose a path on the index's, where the user's login goes along.
        own = split_url(effect.fields[self.destination])[:3]
        if split_url(url)[:3] != own == split_url(target[0])[:3]:
            return
        self._redirects.pop(target, None)
        self._redirects[target] = effect
        if len(self._redirects) > _MAX_REDIRECTS:
            del self._redirects[next(iter(self._redirects))]

    def _effects_within(self, call: HttpCall, indexes: Iterable[str]) -> list[Effect]:
        """A path that several packages need also counts as a download under each such grant."""
        effects = super()._effects_within(call, indexes)
        grants = sorted(call.granted.of(self.operation), key=lambda grant: grant.uses is not None)
        for index in [effect.fields[self.destination] for effect in effects]:
            path = unquote(call.url.removeprefix(index))
            effects += [
                self._effect(index, pattern)
                for grant in grants
                if grant.patterns[self.destination] == index
                and self.is_needed_for(path, pattern := unescape(grant.patterns["package"]))
            ]
        return effects

    def _reading(self, call: HttpCall, effect: Effect) -> Reading:
        """cargo and go print the body of an error, go only if it is plain text."""
        redirected = partial(self._note_redirect, call.url, effect)
        reading = super()._reading(call, effect)
        return reading._replace(refuse=refusals.as_text, redirected=redirected)
