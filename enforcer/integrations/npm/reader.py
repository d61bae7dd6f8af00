"""A registry's package documents and tarballs."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

from enforcer.integrations.common.package_index import IndexReader
from enforcer.integrations.common.reader import HttpCall
from enforcer.protocol.http import Response

_NPM_NAME = r"(?:@[\w~][\w.~-]{0,213}/)?[A-Za-z0-9_~][\w.~-]{0,213}"
_VERSION = r"[0-9][\w.+-]*"
# Where registries keep a tarball. Unlike the first, the others are allowed only if listed.
_LAYOUTS = [
    re.compile(each, re.A)
    for each in (
        rf"/({_NPM_NAME})/-/(?:@[\w.~-]+/)?[^/]+\.tgz$",
        rf"/download/({_NPM_NAME})/{_VERSION}/[0-9a-f]+$",  # GitHub Packages
        rf"/({_NPM_NAME})/{_VERSION}\.tgz$",  # JSR
    )
]
_LONGEST_FILE = 1024


class NpmReader(IndexReader):
    operation = "npm.download"
    destination = "registry"
    accept = b"application/vnd.npm.install-v1+json, application/json;q=0.8"
    media_types = r"application/vnd\.npm\.install-v1\+json"
    user_agents = "npm|pnpm|yarn|bun"

    def package_at(self, path: str) -> str | None:
        tarball = r"-/(?:@[\w.~-]+/)?[\w.~+-]+\.tgz"
        match = re.fullmatch(rf"({_NPM_NAME})(?:/(?:latest|{_VERSION}|{tarball}))?", path, re.A)
        return match[1] if match else None

    def possible_indexes(self, call: HttpCall) -> Iterable[str]:
        """Clients also fetch archives and call APIs, and bun runs any program."""
        accept, client = call.header(b"accept"), call.header(b"user-agent")
        # From version 2 on, Yarn names no media type, and only its HTTP library.
        is_yarn = client.startswith("got ") and not call.url.endswith((".tgz", ".gz", ".js"))
        wants_json = "json" in accept and not client.startswith("Bun/")
        is_document = "npm.install" in accept or wants_json or is_yarn
        if not (is_document or _LAYOUTS[0].search(call.url[-_LONGEST_FILE:])):
            return []
        return [each for each in super().possible_indexes(call) if "/-/" not in each]

    def package_of_file(self, path: str) -> str | None:
        found = (layout.search(path[-_LONGEST_FILE:]) for layout in _LAYOUTS)
        return next((match[1] for match in found if match), None)

    def page_of(self, package: str) -> str:
        return quote(package, safe="@")

    def links(self, response: Response) -> Iterable[str]:
        return [each["dist"]["tarball"] for each in json.loads(response.body)["versions"].values()]
