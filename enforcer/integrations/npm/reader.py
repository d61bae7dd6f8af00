"""A registry's package documents and tarballs."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

from enforcer.integrations.common.package_index import IndexReader
from enforcer.integrations.common.reader import HttpCall
from enforcer.protocol.http import Response

_NPM_NAME = r"(?:@[\w~][\w.~-]{0,213}/)?[A-Za-z0-9_~][\w.~-]{0,213}"


class NpmReader(IndexReader):
    operation = "npm.download"
    destination = "registry"
    accept = b"application/vnd.npm.install-v1+json, application/json;q=0.8"
    media_types = r"application/vnd\.npm\.install-v1\+json"
    user_agents = "npm|pnpm|yarn|bun"

    def package_at(self, path: str) -> str | None:
        tarball = r"-/(?:@[\w.~-]+/)?[\w.~+-]+\.tgz"
        match = re.fullmatch(rf"({_NPM_NAME})(?:/(?:latest|[0-9][\w.+-]*|{tarball}))?", path, re.A)
        return match[1] if match else None

    def possible_indexes(self, call: HttpCall) -> Iterable[str]:
        """Clients also fetch archives and call APIs, and bun runs any program."""
        accept, is_bun = call.header(b"accept"), call.header(b"user-agent").startswith("Bun/")
        is_document = "npm.install" in accept or ("json" in accept and not is_bun)
        if not (is_document or call.url.endswith(".tgz")):
            return []
        return [each for each in super().possible_indexes(call) if "/-/" not in each]

    def package_of_file(self, path: str) -> str | None:
        before, dash, file = path.rpartition("/-/")
        name = re.search(f"/({_NPM_NAME})$", before[-430:], re.A)
        return name[1] if name and dash and file.endswith(".tgz") else None

    def page_of(self, package: str) -> str:
        return quote(package, safe="@")

    def links(self, response: Response) -> Iterable[str]:
        return [each["dist"]["tarball"] for each in json.loads(response.body)["versions"].values()]
