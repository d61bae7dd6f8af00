"""The base class of field kinds, and the simple kinds: text, name and number.

A *value* is what an effect really touches. A *pattern* is the canonical form of what a user wrote.
"""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.text import quoted

_LONGEST_NAME = 256


class Malformed(EnforcerError):
    """A selection or a schema that cannot be accepted."""


class Origin(NamedTuple):
    """What relative paths and `~` mean to the person who is typing."""

    cwd: str
    home: str


class Kind:
    """Plain text: a pattern covers the identical value and nothing else."""

    is_selectable = True  # whether a selector may fill a field of this kind

    def pattern(self, text: str, origin: Origin) -> str:
        """Raises Malformed. A pattern that is passed in again comes out unchanged."""
        return text

    def returned(self, text: str, origin: Origin) -> str:
        """Parses a call's result into exactly one value. Raises Malformed."""
        return text

    def literal(self, value: str) -> str:
        """The narrowest pattern that covers the value."""
        return value

    def covers(self, pattern: str, value: str) -> bool:
        return pattern == value

    def includes(self, wide: str, narrow: str) -> bool:
        """True only if `wide` covers all that `narrow` does. False when unsure."""
        return self.covers(wide, narrow)

    def is_standing(self, pattern: str) -> bool:
        """Whether this destination, with no `uses=`, may be used any number of times."""
        return False

    def display(self, pattern: str, origin: Origin) -> str:
        """The pattern as the user would type it."""
        return pattern

    def key(self, pattern: str) -> str:
        """A grant's key in the index. It is among `keys` of each value that the pattern covers."""
        return pattern

    def keys(self, value: str) -> Iterable[str]:
        return (value,)


class Name(Kind):
    """Text in which `*` stands for any characters, such as a branch or a package."""

    def returned(self, text: str, origin: Origin) -> str:
        if len(text) > _LONGEST_NAME:
            raise Malformed(f"a name has at most {_LONGEST_NAME} characters")
        return text

    def literal(self, value: str) -> str:
        return escape(value)

    def covers(self, pattern: str, value: str) -> bool:
        return matches(pattern, value)

    def includes(self, wide: str, narrow: str) -> bool:
        inner = fixed_parts(narrow)
        if len(inner) == 1:
            return self.covers(wide, inner[0])
        prefix, *rest = fixed_parts(wide)
        return wide == narrow or (rest == [""] and inner[0].startswith(prefix))

    def key(self, pattern: str) -> str:
        return "*" if has_wildcard(pattern) else unescape(pattern)

    def keys(self, value: str) -> Iterable[str]:
        return (value,) if value == "*" else (value, "*")


class Number(Name):
    """A whole number, or `*` for any."""

    def pattern(self, text: str, origin: Origin) -> str:
        if text == "*":
            return text
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise Malformed(f"{quoted(text)} is not a whole number")
        return str(int(text))

    def returned(self, text: str, origin: Origin) -> str:
        return self.pattern(without_wildcard(text), origin)


# `*` is the only wildcard, so that `[id].tsx` and `what?.md` name themselves.
_TOKEN = re.compile(r"\\([\\*])|(\*)|([^\\*]+|\\)")


def without_wildcard(text: str) -> str:
    if "*" in text:
        raise Malformed("it holds a '*'")
    return text


def escape(value: str) -> str:
    return value.replace("\\", "\\\\").replace("*", "\\*")


def fixed_parts(pattern: str) -> list[str]:
    """The literal text between a pattern's wildcards."""
    if "\\" not in pattern:
        return pattern.split("*")
    parts = [""]
    for escaped, star, plain in _TOKEN.findall(pattern):
        if star:
            parts.append("")
        else:
            parts[-1] += escaped or plain
    return parts


def has_wildcard(pattern: str) -> bool:
    return len(fixed_parts(pattern)) > 1


def unescape(pattern: str) -> str:
    return "*".join(fixed_parts(pattern))


def as_glob(pattern: str) -> str:
    """The same pattern in the syntax of `glob` and `fnmatch`."""
    return "*".join(glob.escape(part) for part in fixed_parts(pattern))


def matches(pattern: str, value: str) -> bool:
    if "*" not in pattern and "\\" not in pattern:
        return pattern == value
    return _matcher(pattern)(value) is not None


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(as_glob(pattern))).match
