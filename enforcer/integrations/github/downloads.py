"""Logs, artifacts, release assets and archives, for which GitHub redirects to a signed URL.

That exact URL then counts as the same read. It gets no credential, and cannot lead further.
"""

import re

from enforcer.authority.kinds.web import split_url
from enforcer.authority.operations import Effect
from enforcer.integrations.common import refusals
from enforcer.integrations.common.download_headers import known_headers
from enforcer.integrations.common.package_index import only_reads, resolved
from enforcer.integrations.common.reader import GrantIndex, HttpCall
from enforcer.integrations.github.site import Site
from enforcer.ip_addresses import is_loopback, literal
from enforcer.protocol.http import Reading

MAX_REMEMBERED = 1024
# gh takes `legacy.` out of an archive's path, to get the file that the web page offers.
_LEGACY_ARCHIVE = re.compile(r"^(https://[^/]+(?:/_?codeload)?/[^/]+/[^/]+/)legacy\.")
_MEDIA_TYPES = r"application/(?:zip|x-gzip)|text/plain"


class Downloads:
    def __init__(self) -> None:
        # By URL and query: the read, and the API's URL at which it began.
        self._offered: dict[tuple[str, str], tuple[Effect, str]] = {}

    def note(self, site: Site, effect: Effect, location: str) -> None:
        """The API has answered a granted read with this redirect."""
        source = site.call.url
        if not (target := resolved(source, location)):
            return
        url, query = target
        scheme, host, _, path = origin = split_url(url)
        if origin[:3] == split_url(source)[:3]:
            if site.is_api_path(path):
                return  # a move within the API is judged like any other request
        # The gateway takes a literal address for the user's choice, so no server may give one.
        elif scheme != "https" or literal(host) or is_loopback(host):
            return
        for spelling in (url, _LEGACY_ARCHIVE.sub(r"\1", url)):
            self._offered.pop((spelling, query), None)
            self._offered[spelling, query] = effect, source
        while len(self._offered) > MAX_REMEMBERED:
            del self._offered[next(iter(self._offered))]

    def leads_to(self, host: str, port: int, granted: GrantIndex) -> bool:
        return any(
            host in url and split_url(url)[1:3] == (host, port) and granted.covering(effect)
            for (url, _), (effect, _) in self._offered.items()
        )

    def read(self, call: HttpCall) -> Reading | None:
        offer = self._offered.get((call.url, call.request.query))
        if not offer or not only_reads(call.request):
            return None
        effect, source = offer
        is_own = split_url(source)[:3] == split_url(call.url)[:3]
        return Reading(
            [effect],
            None,
            refusals.as_json,
            upstream=None if is_own else call.request._replace(named_by=split_url(source)[1]),
            headers=known_headers(call, _MEDIA_TYPES, "curl", on_index_host=False),
            is_download=True,
        )
