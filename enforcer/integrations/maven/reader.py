"""The layout of a Maven repository: GROUP/ARTIFACT/VERSION/FILE, and metadata at each level."""

import re
from collections.abc import Iterable

from enforcer.authority.kinds.base import matches
from enforcer.integrations.common.path_index import ANY_PACKAGE, PathIndexReader
from enforcer.integrations.common.reader import HttpCall

# A group's dots are slashes here, so a directory with a dot is no part of one.
_PACKAGE = r"(?P<group>(?:[\w-]{1,128}/){1,16})(?P<artifact>[\w.+-]{1,255})"
_VERSION = r"[\w.+~-]{1,128}"
_CHECKSUM = r"(?:\.(?:md5|sha1|sha256|sha512|asc))?"
_METADATA = rf"maven-metadata\.xml{_CHECKSUM}"
_FILE = re.compile(rf"{_PACKAGE}/{_VERSION}/(?P=artifact)-[\w.+~-]{{1,255}}", re.ASCII)
_SNAPSHOTS = re.compile(rf"{_PACKAGE}/(?:{_VERSION})?SNAPSHOT/{_METADATA}", re.ASCII)
_VERSIONS = re.compile(rf"{_PACKAGE}/{_METADATA}", re.ASCII)
_PLUGINS = re.compile(rf"((?:[\w-]{{1,128}}/){{1,17}}){_METADATA}", re.ASCII)
_SHARED = re.compile(rf"(?:archetype-catalog\.xml|\.meta/prefixes\.txt){_CHECKSUM}")
# Nothing in a URL marks where a repository ends and a group begins. These are the usual places.
_LIKELY_STARTS = (
    re.compile(r"(.*?//.*?/)(?:com|org|net|io|dev|edu|javax|jakarta|androidx)/"),
    re.compile(r"(.*?//.*?/(?:maven2?|m2|(?:repository|repositories|artifactory)/[^/]+)/)"),
)


class MavenReader(PathIndexReader):
    operation = "maven.download"
    destination = "repository"
    user_agents = "Apache-Maven|Gradle|Coursier"

    def package_at(self, path: str) -> str | None:
        if (
            found := _FILE.fullmatch(path)
            or _SNAPSHOTS.fullmatch(path)
            or _VERSIONS.fullmatch(path)
        ):
            return f"{_group(found['group'])}:{found['artifact']}"
        return ANY_PACKAGE if _SHARED.fullmatch(path) or _PLUGINS.fullmatch(path) else None

    def is_needed_for(self, path: str, pattern: str) -> bool:
        """A group's metadata tells Maven which plugin a goal such as `spring-boot:run` means."""
        if found := _PLUGINS.fullmatch(path):
            return matches(pattern.partition(":")[0], _group(found[1]))
        return bool(_SHARED.fullmatch(path))

    def possible_indexes(self, call: HttpCall) -> Iterable[str]:
        likely = (found[1] for start in _LIKELY_STARTS if (found := start.match(call.url)))
        return [*likely, *super().possible_indexes(call)]


def _group(directory: str) -> str:
    return directory.removesuffix("/").replace("/", ".")
