"""The GOPROXY protocol, and that of a checksum database, by itself or behind a proxy."""

import re

from enforcer.integrations.common.path_index import ANY_PACKAGE, PathIndexReader

# A capital letter is sent as `!` and the small one.
_LETTER = r"(?:[a-z0-9._~-]|![a-z])"
_MODULE = rf"(?=[a-z0-9-]+\.)[a-z0-9.-]{{3,253}}(?:/{_LETTER}{{1,255}}){{0,32}}"
_VERSION = rf"(?:{_LETTER}|\+){{1,255}}"  # or a branch or a commit
_DATABASE = r"(?:sumdb/[a-z0-9.:-]{1,253}/)?"
_QUERY = re.compile(rf"({_MODULE})/(?:@latest|@v/list|@v/{_VERSION}\.info)")
_FILE = re.compile(rf"({_MODULE})/@v/{_VERSION}\.(?:mod|zip)")
_CHECKSUM = re.compile(rf"{_DATABASE}lookup/({_MODULE})@{_VERSION}")
_TILE = r"tile/[0-9]{1,2}/(?:[0-9]{1,2}|data)/(?:x[0-9]{3}/){0,5}[0-9]{3}(?:\.p/[0-9]{1,10})?"
_SHARED = re.compile(rf"{_DATABASE}(?:supported|latest|{_TILE})")


class GoReader(PathIndexReader):
    operation = "go.download"
    destination = "proxy"
    user_agents = "Go-http-client"

    def package_at(self, path: str) -> str | None:
        if found := _QUERY.fullmatch(path) or _FILE.fullmatch(path) or _CHECKSUM.fullmatch(path):
            return _unescaped(found[1])
        return ANY_PACKAGE if _SHARED.fullmatch(path) else None

    def is_needed_for(self, path: str, pattern: str) -> bool:
        """To find the module that holds a package, go asks about each of the paths above it."""
        if found := _QUERY.fullmatch(path):
            return pattern.startswith(f"{_unescaped(found[1])}/")
        return bool(_SHARED.fullmatch(path))


def _unescaped(module: str) -> str:
    return re.sub("!([a-z])", lambda letter: letter[1].upper(), module)
