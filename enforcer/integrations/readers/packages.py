"""Read-only downloads from a Python package index or an npm registry.

A file may lie anywhere, on a second host too, if the index lists it. The gateway reads the list
for itself, so an install from a lock file works although its client never asks the index.
"""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urldefrag, urljoin

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.package import normal_name
from enforcer.authority.kinds.web import join_authority, join_url, split_url
from enforcer.authority.operations import Effect
from enforcer.integrations import dialects
from enforcer.integrations.readers.base import Call, Held, scheme_among, unreadable
from enforcer.integrations.readers.download_headers import known_headers
from enforcer.integrations.scopes import scope_of
from enforcer.ip_addresses import literal
from enforcer.protocol.http import Reading, Request, Response, Ungranted

DOWNLOADS = ("pypi.download", "npm.download")
_REMEMBERED_LISTS = 64
_PYTHON_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,200}"
_NPM_NAME = r"(?:@[\w~][\w.~-]{0,213}/)?[A-Za-z0-9_~][\w.~-]{0,213}"


class _IndexReader(ABC):
    operation: str
    destination: str
    accept: bytes

    def __init__(self) -> None:
        self._lists: dict[str, dict[str, list[str]]] = {}  # page -> file name -> links

    @abstractmethod
    def package_at(self, path: str) -> str | None:
        """The package that this path, relative to the index, belongs to by its form alone."""

    @abstractmethod
    def package_of_file(self, path: str) -> str | None:
        """The package whose list could hold this file."""

    @abstractmethod
    def page_of(self, package: str) -> str: ...

    @abstractmethod
    def links(self, response: Response) -> Iterable[str]: ...

    def scheme(self, host: str, port: int, held: Held) -> str | None:
        return scheme_among(held.destinations(self.operation), host, port)

    async def read(self, call: Call) -> Reading | None:
        indexes = dict.fromkeys(call.held.destinations(self.operation))
        request = call.request
        if not indexes or request.method not in ("GET", "HEAD") or request.websocket:
            return None
        url, effects = call.url, []
        for index in indexes:
            within = url.startswith(index) and not request.query
            if within and (package := self.package_at(unquote(url.removeprefix(index)))):
                effects.append(self._effect(index, package))
        if effects:
            return self._reading(call, call.held.best(effects))
        # An address that is dialled counts as named by the user, so an index cannot name one.
        if literal(request.host) or request.host == "localhost":
            indexes = {each: None for each in indexes if split_url(each)[:3] == split_url(url)[:3]}
        if package := self.package_of_file(unquote(request.path)):
            return await self._listed(call, [self._effect(index, package) for index in indexes])
        return None

    async def _listed(self, call: Call, effects: list[Effect]) -> Reading | None:
        lack = None
        # The index hears of no package that the user did not allow.
        for effect in filter(call.held.covering, effects):
            try:
                if await self._lists_file(call, effect):
                    return self._reading(call, effect)
            except Ungranted as problem:
                lack = lack or problem  # another index may list it
        if lack:
            raise lack
        return None

    def _effect(self, index: str, package: str) -> Effect:
        return Effect(self.operation, {self.destination: index, "package": package})

    def _reading(self, call: Call, effect: Effect) -> Reading:
        index = effect.fields[self.destination]
        at_home = split_url(index)[:3] == split_url(call.url)[:3]
        scope, headers = _scope(index) if at_home else None, known_headers(call, at_home=at_home)
        return Reading([effect], scope, dialects.as_json, headers=headers, is_download=True)

    async def _lists_file(self, call: Call, effect: Effect) -> bool:
        index = effect.fields[self.destination]
        page = index + self.page_of(effect.fields["package"])
        url = call.url.removesuffix(".metadata")

        def is_listed() -> bool:
            links = self._lists.get(page, {}).get(_file_name(url), ())
            return any(_resolved(page, link) == (url, call.request.query) for link in links)

        if is_listed():
            return True
        scheme, host, port, path = split_url(page)
        headers = [(b"accept", self.accept), (b"user-agent", b"enforcer")]
        request = Request(scheme, host, port, "GET", path, "", headers, serves=effect)
        response = await call.lookup(request, b"", _scope(index))
        if response.status == 401:
            remedy = f"the user can pass it with --credential {host}=env:VAR"
            raise unreadable(f"{host} asks for a login", remedy, "lookup-failed")
        # A list can run to many megabytes, and other requests must go on meanwhile.
        self._lists[page] = await asyncio.to_thread(self._by_file_name, response)
        if len(self._lists) > _REMEMBERED_LISTS:
            del self._lists[next(iter(self._lists))]
        return is_listed()

    def _by_file_name(self, response: Response) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        try:
            for link in self.links(response) if response.status == 200 else ():
                files.setdefault(_file_name(link), []).append(link)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {}
        return files


class PythonIndexReader(_IndexReader):
    operation = "pypi.download"
    destination = "index"
    accept = b"application/vnd.pypi.simple.v1+json, text/html;q=0.1"

    def package_at(self, path: str) -> str | None:
        return normal_name(path[:-1]) if re.fullmatch(f"{_PYTHON_NAME}/", path) else None

    def package_of_file(self, path: str) -> str | None:
        file = path.rpartition("/")[2].removesuffix(".metadata")
        if file.endswith(".whl"):
            name = file.partition("-")[0]
        elif file.endswith((".tar.gz", ".zip", ".tar.bz2", ".tgz")):
            name = file.rpartition("-")[0]
        else:
            return None
        return self.package_at(f"{name}/")

    def page_of(self, package: str) -> str:
        return f"{package}/"

    def links(self, response: Response) -> Iterable[str]:
        if b"json" in dict(response.headers).get(b"content-type", b""):
            return [file["url"] for file in json.loads(response.body)["files"]]
        anchors = _Anchors()
        anchors.feed(response.body.decode())
        return anchors.targets


class NpmReader(_IndexReader):
    operation = "npm.download"
    destination = "registry"
    accept = b"application/vnd.npm.install-v1+json, application/json;q=0.8"

    def package_at(self, path: str) -> str | None:
        tarball = r"-/(?:@[\w.~-]+/)?[\w.~+-]+\.tgz"
        match = re.fullmatch(rf"({_NPM_NAME})(?:/(?:latest|[0-9][\w.+-]*|{tarball}))?", path, re.A)
        return match[1] if match else None

    def package_of_file(self, path: str) -> str | None:
        before, dash, file = path.rpartition("/-/")
        name = re.search(f"/({_NPM_NAME})$", before[-430:], re.A)
        return name[1] if name and dash and file.endswith(".tgz") else None

    def page_of(self, package: str) -> str:
        return quote(package, safe="@")

    def links(self, response: Response) -> Iterable[str]:
        return [each["dist"]["tarball"] for each in json.loads(response.body)["versions"].values()]


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def _file_name(link: str) -> str:
    return unquote(link.partition("#")[0].partition("?")[0].rpartition("/")[2])


def _resolved(page: str, link: str) -> tuple[str, str] | None:
    try:
        url, _, query = urldefrag(urljoin(page, link)).url.partition("?")
        return join_url(*split_url(url)), query
    except (Malformed, ValueError, TypeError):
        return None


def _scope(index: str) -> str | None:
    scheme, host, port, _ = split_url(index)
    scope = scope_of(join_authority(host, port))
    return scope if scheme == "https" and scope != "github" else None
