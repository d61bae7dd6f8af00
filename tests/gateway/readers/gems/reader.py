"""`INDEX/info/NAME` lists a package's files, one URL on each line."""

import re
from collections.abc import Iterable

from enforcer.integrations.common.package_index import IndexReader
from enforcer.protocol.http import Response


class GemReader(IndexReader):
    operation = "gems.download"
    destination = "index"
    accept = b"text/plain"
    media_types = "text/plain"
    user_agents = "gem"

    def package_at(self, path: str) -> str | None:
        match = re.fullmatch(r"info/([a-z]+)", path)
        return match[1] if match else None

    def package_of_file(self, path: str) -> str | None:
        match = re.search(r"/([a-z]+)-[0-9.]+\.gem$", path)
        return match[1] if match else None

    def page_of(self, package: str) -> str:
        return f"info/{package}"

    def links(self, response: Response) -> Iterable[str]:
        return response.body.decode().split()
