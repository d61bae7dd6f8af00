"""The base of readers for read-only downloads from a package index.

A file may be at any URL, even on another host, if the index lists it. The gateway fetches the list
itself, so an install from a lock file works although its client never asks the index.
"""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urldefrag, urljoin

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_authority, join_url, split_url
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals
from enforcer.integrations.common.credential_scopes import is_host_name
from enforcer.integrations.common.download_headers import known_headers
from enforcer.integrations.common.reader import (
    GrantIndex,
    HttpCall,
    Reader,
    scheme_among,
    unreadable,
)
from enforcer.ip_addresses import literal
from enforcer.protocol.http import OwnIndexes, Reading, Request, Response, Ungranted

_MAX_CACHED_LISTS = 64
_MAX_INDEX_DEPTH = 12


class IndexReader(Reader, ABC):
    operation: str
    destination: str  # the operation's field for the index; its other field is `package`
    accept: bytes  # for the gateway's own request for a list
    media_types: str  # a regular expression for the types that its clients add to Accept
    user_agents: str  # and one for its clients' names

    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._lists: dict[str, dict[str, list[str]]] = {}  # page -> file name -> links

    @abstractmethod
    def package_at(self, path: str) -> str | None:
        """The package that this path, relative to the index, belongs to by its form alone."""

    @abstractmethod
    def package_of_file(self, path: str) -> str | None:
        """The package whose list could hold this file."""

    @abstractmethod
    def page_of(self, package: str) -> str:
        """Where the package's list of files is, relative to the index."""

    @abstractmethod
    def links(self, response: Response) -> Iterable[str]:
        """The URLs in such a list."""

    def possible_indexes(self, call: HttpCall) -> Iterable[str]:
        """For a request to an unknown index: where that may be, the likeliest first."""
        origin_length = call.url.index("/", len("https://"))
        ends = [slash.end() for slash in re.finditer("/", call.url) if slash.end() > origin_length]
        return [call.url[:end] for end in ends[:_MAX_INDEX_DEPTH]]

    def scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        return scheme_among(granted.destinations(self.operation), host, port)

    def ungranted_scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        """An index may link to any host."""
        return "https" if port == 443 and granted.of(self.operation) else None

    async def read(self, call: HttpCall) -> Reading | None:
        indexes = dict.fromkeys(call.granted.destinations(self.operation))
        request, url = call.request, call.url
        if not indexes or not only_reads(request):
            return None
        if effects := self._effects_within(call, indexes):
            return self._reading(call, call.granted.best(effects))
        # The gateway trusts a literal address as the user's choice, so an index may not supply one.
        if literal(request.host) or request.host == "localhost":
            indexes = {each: None for each in indexes if split_url(each)[:3] == split_url(url)[:3]}
        if package := self.package_of_file(unquote(request.path)):
            return await self._read_listed_file(
                call, [self._effect(index, package) for index in indexes]
            )
        return None

    def missing_grant(self, call: HttpCall, own: OwnIndexes | None) -> Ungranted | None:
        own = own if own and own.operation == self.operation else None
        is_client = own or re.match(f"(?i:{self.user_agents})\\b", call.header(b"user-agent"))
        granted = list(call.granted.destinations(self.operation))
        if not (is_client and only_reads(call.request)) or self._effects_within(call, granted):
            return None
        urls = own.urls if own else []
        effects = self._effects_within(call, [*urls, *self.possible_indexes(call)])
        if not effects and (package := self.package_of_file(unquote(call.request.path))):
            # A lock file leads straight to the file's host, which does not tell its index.
            effects = [self._effect(index, package) for index in (*urls, *granted)]
        if not effects or any(map(call.granted.covering, effects)):
            return None
        index = effects[0].fields[self.destination]
        is_new = index in urls and index not in granted
        by_client = f"{self.operation} {own.client}" if own and is_new else None
        denial = Denial("not-granted", f"you have not allowed {self.operation} there", "grant it")
        return Ungranted(denial, effects[0], by_client)

    def _effects_within(self, call: HttpCall, indexes: Iterable[str]) -> list[Effect]:
        url = call.url
        return [
            self._effect(index, package)
            for index in indexes
            if url.startswith(index)
            and not call.request.query
            and (package := self.package_at(unquote(url.removeprefix(index))))
        ]

    async def _read_listed_file(self, call: HttpCall, effects: list[Effect]) -> Reading | None:
        ungranted = None
        # Ask only about granted packages, or the lookup itself could carry data out.
        for effect in filter(call.granted.covering, effects):
            try:
                if await self._lists_file(call, effect):
                    return self._reading(call, effect)
            except Ungranted as problem:
                ungranted = ungranted or problem  # another index may list it
        if ungranted:
            raise ungranted
        return None

    def _effect(self, index: str, package: str) -> Effect:
        return Effect(self.operation, {self.destination: index, "package": package})

    def _reading(self, call: HttpCall, effect: Effect) -> Reading:
        index = effect.fields[self.destination]
        on_index_host = split_url(index)[:3] == split_url(call.url)[:3]
        scope = _scope(call, index) if on_index_host else None
        headers = known_headers(
            call, self.media_types, self.user_agents, on_index_host=on_index_host
        )
        upstream = None if on_index_host else call.request._replace(named_by=split_url(index)[1])
        return Reading(
            [effect], scope, refusals.as_json, upstream=upstream, headers=headers, is_download=True
        )

    async def _lists_file(self, call: HttpCall, effect: Effect) -> bool:
        index = effect.fields[self.destination]
        page = index + self.page_of(effect.fields["package"])
        url = call.url.removesuffix(".metadata")

        def is_listed() -> bool:
            links = self._lists.get(page, {}).get(_file_name(url), ())
            return any(resolved(page, link) == (url, call.request.query) for link in links)

        if is_listed():
            return True
        response = await self._look_up(call, effect, page)
        # A list can run to many megabytes, and other requests must go on meanwhile.
        self._lists[page] = await asyncio.to_thread(self._by_file_name, response)
        if len(self._lists) > _MAX_CACHED_LISTS:
            del self._lists[next(iter(self._lists))]
        return is_listed()

    async def _look_up(self, call: HttpCall, effect: Effect, page: str) -> Response:
        scheme, host, port, path = split_url(page)
        headers = [(b"accept", self.accept), (b"user-agent", b"enforcer")]
        request = Request(scheme, host, port, "GET", path, "", headers, serves=effect)
        response = await call.lookup(request, b"", _scope(call, effect.fields[self.destination]))
        if response.status == 401:
            remedy = f"the user can pass it with --credential {join_authority(host, port)}=env:VAR"
            raise unreadable(f"{host} asks for a login", remedy, "lookup-failed")
        return response

    def _by_file_name(self, response: Response) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        try:
            for link in self.links(response) if response.status == 200 else ():
                files.setdefault(_file_name(link), []).append(link)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {}
        return files


def only_reads(request: Request) -> bool:
    return request.method in ("GET", "HEAD") and not request.websocket


def _file_name(link: str) -> str:
    return unquote(link.partition("#")[0].partition("?")[0].rpartition("/")[2])


def resolved(page: str, link: str) -> tuple[str, str] | None:
    try:
        url, _, query = urldefrag(urljoin(page, link)).url.partition("?")
        return join_url(*split_url(url)), query
    except (Malformed, ValueError, TypeError):
        return None


def _scope(call: HttpCall, index: str) -> str | None:
    """Only a credential given under the host's own name: a forge's token is not for downloads."""
    scheme, host, port, _ = split_url(index)
    scope = call.scope_of(join_authority(host, port))
    return scope if scheme == "https" and is_host_name(scope) else None
