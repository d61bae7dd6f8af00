"""The simple repository API, in HTML and in JSON, and the release pages that Poetry reads."""

import json
import re
from collections.abc import Iterable
from html.parser import HTMLParser

from enforcer.authority.kinds.package import normal_name
from enforcer.integrations.common.package_index import IndexReader
from enforcer.integrations.common.reader import HttpCall
from enforcer.protocol.http import Reading, Response

_PYTHON_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,200}"
_VERSION = r"[0-9](?:[A-Za-z0-9.!+_-]|%2[1B]){0,100}"
_BASE = r"[a-z]+://[^/]+/(?:[^/]+/)*"
_PROJECT_PAGE = re.compile(f"({_BASE})({_PYTHON_NAME})/")
_RELEASE_PAGE = re.compile(f"({_BASE})pypi/({_PYTHON_NAME})(?:/{_VERSION})?/json")


class PythonIndexReader(IndexReader):
    operation = "pypi.download"
    destination = "index"
    accept = b"application/vnd.pypi.simple.v1+json, text/html;q=0.1"
    media_types = r"application/vnd\.pypi\.simple\.(?:v1|latest)\+(?:json|html)"
    user_agents = "pip|uv|poetry|pdm"

    async def read(self, call: HttpCall) -> Reading | None:
        request = call.request
        if request.method not in ("GET", "HEAD") or request.websocket or request.query:
            return await super().read(call)
        # Release pages lie beside the index: /pypi/NAME/VERSION/json for /simple/NAME/.
        if found := _RELEASE_PAGE.fullmatch(call.url):
            return await self._read_page(call, f"{found[1]}simple/", found[2])
        if found := _PROJECT_PAGE.fullmatch(call.url):
            return await self._read_page(call, found[1], found[2])
        return await super().read(call)

    async def _read_page(self, call: HttpCall, index: str, package: str) -> Reading | None:
        """A client's request to an index with no grant is read too, so its refusal names one."""
        is_granted = index in call.granted.destinations(self.operation)
        is_client = re.match(f"(?:{self.user_agents})/", call.header(b"user-agent"))
        if is_granted or is_client:
            return self._reading(call, self._effect(index, normal_name(package)))
        return await super().read(call)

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


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)
