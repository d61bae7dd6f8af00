"""The simple repository API, in HTML and in JSON."""

import json
import re
from collections.abc import Iterable
from html.parser import HTMLParser

from enforcer.authority.kinds.package import normal_name
from enforcer.integrations.common.package_index import IndexReader
from enforcer.protocol.http import Response

_PYTHON_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,200}"


class PythonIndexReader(IndexReader):
    operation = "pypi.download"
    destination = "index"
    accept = b"application/vnd.pypi.simple.v1+json, text/html;q=0.1"
    media_types = r"application/vnd\.pypi\.simple\.(?:v1|latest)\+(?:json|html)"
    user_agents = "pip|uv|poetry|pdm"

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
