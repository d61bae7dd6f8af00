"""File paths: one file, names with `*` in them, or a tree, which ends in a slash."""

import posixpath
from collections.abc import Iterable

from enforcer.authority.kinds.base import (
    Kind,
    Malformed,
    Origin,
    escape,
    fixed_parts,
    has_wildcard,
    matches,
    unescape,
)
from enforcer.paths import lineage
from enforcer.text import quoted

_SETTINGS = ("uses=", "ttl=")


class Path(Kind):
    def pattern(self, text: str, origin: Origin) -> str:
        parts = fixed_parts(text)
        if "" in parts[1:-1]:
            raise Malformed("'**' is not supported; a trailing slash selects a whole tree")
        if text.startswith(_SETTINGS):
            # As in `write $EMPTY uses=3`.
            raise Malformed(f"the path is missing; a file of that name is {quoted('./' + text)}")
        tree = text.endswith("/")
        if tree and len(parts) > 1:
            raise Malformed(f"{quoted(text)} is a tree with a '*' in it; name each tree")
        if text == "~" or posixpath.basename(text) in (".", ".."):
            raise Malformed(f"{quoted(text)} is a directory; its tree is {quoted(text + '/')}")
        path = absolute("*".join(escape(part) for part in parts), origin)
        if path == "/":
            # Most often a shell variable that was empty.
            raise Malformed("the root directory cannot be selected; name a directory below it")
        return path + "/" if tree else path

    def returned(self, text: str, origin: Origin) -> str:
        if text.endswith("/") or text.startswith("~") or ".." in text.split("/"):
            raise Malformed("it is not the plain path of one file")
        return unescape(self.pattern(escape(text), origin))

    def literal(self, value: str) -> str:
        return escape(value)

    def covers(self, pattern: str, value: str) -> bool:
        if pattern.endswith("/"):
            return (value + "/").startswith(unescape(pattern))
        if "*" not in pattern:
            return matches(pattern, value)
        wanted, names = pattern.split("/"), value.split("/")
        return len(wanted) == len(names) and all(map(_name_matches, wanted, names))

    def includes(self, wide: str, narrow: str) -> bool:
        if wide.endswith("/"):
            return self.covers(wide, fixed_prefix(narrow))
        if narrow.endswith("/") or has_wildcard(narrow):
            return wide == narrow
        return self.covers(wide, unescape(narrow))

    def is_standing(self, pattern: str) -> bool:
        return pattern.endswith("/")

    def display(self, pattern: str, origin: Origin) -> str:
        for base, short in ((origin.cwd, ""), (origin.home, "~/")):
            prefix = escape(base) + "/"
            if pattern.startswith(prefix):
                shown = short + pattern.removeprefix(prefix)
                is_clear = short or (shown and not shown.startswith(("~", *_SETTINGS)))
                return shown if is_clear else "./" + shown
        return pattern

    def key(self, pattern: str) -> str:
        return fixed_prefix(pattern)

    def keys(self, value: str) -> Iterable[str]:
        return (*lineage(value.rstrip("/")), "/")


def absolute(pattern: str, origin: Origin) -> str:
    if pattern.startswith("~/"):
        pattern = escape(origin.home) + pattern[1:]
    elif pattern.startswith("~"):
        raise Malformed(f"only '~/' is expanded; spell out {quoted(pattern)}, or put './' first")
    return "/" + posixpath.normpath(posixpath.join(escape(origin.cwd), pattern)).lstrip("/")


def fixed_prefix(pattern: str) -> str:
    """The file or tree that a pattern names, or else the directory above its first wildcard."""
    first, *rest = fixed_parts(pattern)
    return (first.rpartition("/")[0] if rest else first.rstrip("/")) or "/"


def leads_through(pattern: str, path: str) -> bool:
    """Whether the pattern's first names match the path, as those of `a/*/c` match `a/b`."""
    names = pattern.split("/")[: path.count("/") + 1]
    return Path().covers("/".join(names), path)


def _name_matches(pattern: str, name: str) -> bool:
    # As in a shell, a wildcard does not reach dot files.
    return matches(pattern, name) and not (name.startswith(".") and pattern.startswith("*"))
