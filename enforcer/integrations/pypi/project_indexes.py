"""What a project's own files tell uv about indexes.

Anyone may have written them, so they only decide which granted indexes need no setting.
"""

import re
import tomllib
from typing import Any, NamedTuple

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_url, split_url
from enforcer.config.files import peek
from enforcer.paths import lineage

_MAX_BYTES = 1 << 18  # of each file


class ProjectIndexes(NamedTuple):
    named: set[str]  # spelled as in grants
    has_main: bool
    slashed: set[str]  # those that the lock file spells with a final slash


def read(cwd: str) -> ProjectIndexes:
    """A workspace's files lie above its member's, so every directory up from here counts."""
    named: set[str] = set()
    slashed: set[str] = set()
    has_main = False
    for directory in lineage(cwd):
        lock = peek(f"{directory}/uv.lock", _MAX_BYTES)
        slashed.update(re.findall(r'\bregistry = "([^"]+/)"', lock))
        for file, keys in (("uv.toml", ()), ("pyproject.toml", ("tool", "uv"))):
            try:
                urls, is_main = _indexes(peek(f"{directory}/{file}", _MAX_BYTES), keys)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                continue  # uv will say what is wrong
            named |= urls
            has_main |= is_main
    return ProjectIndexes(named, has_main, slashed)


def _indexes(text: str, keys: tuple[str, ...]) -> tuple[set[str], bool]:
    settings: dict[str, Any] = tomllib.loads(text.removeprefix("\ufeff"))
    for key in keys:
        settings = settings[key]
    tables = settings.get("index", [])
    main = [table["url"] for table in tables if table.get("default")]
    main += filter(None, [settings.get("index-url")])
    urls = [*main, *(table["url"] for table in tables), *settings.get("extra-index-url", [])]
    return set(map(_as_granted, urls)), bool(main)


def _as_granted(url: str) -> str:
    try:
        return join_url(*split_url(re.sub(r"//[^/]*@", "//", url, count=1))).removesuffix("/") + "/"
    except Malformed:
        return ""
