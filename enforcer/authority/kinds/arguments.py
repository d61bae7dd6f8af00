"""All the arguments of a tool that nothing describes. The user names each: `to=alice body=*`.

Patterns and values are JSON objects. In a value, null stands for an argument that is not shown,
which only `*` covers. The name `*` with the pattern `*` stands for all that are not named.
"""

import json
from collections.abc import Iterable, Mapping

from enforcer.authority.kinds.base import Kind, Malformed, Name, Origin, escape
from enforcer.text import quoted

ANY = "*"
_NAME = Name()
# After a dot, these are a tool's arguments and not the grant's own limits.
_RESERVED = ("uses", "ttl")


class Arguments(Kind):
    is_selectable = False

    def pattern(self, text: str, origin: Origin) -> str:
        try:
            named = json.loads(text)
        except (ValueError, RecursionError):
            named = None
        if not isinstance(named, dict) or not all(isinstance(v, str) for v in named.values()):
            raise Malformed(f"{quoted(text)} is not a set of arguments such as to=alice body=*")
        if named.get(ANY, ANY) != ANY:
            raise Malformed("other arguments are allowed with *=*, and with nothing narrower")
        return encode(named)

    def literal(self, value: str) -> str:
        given = json.loads(value)
        return encode({name: ANY if v is None else escape(v) for name, v in given.items()})

    def covers(self, pattern: str, value: str) -> bool:
        return ANY not in json.loads(value) and self.includes(pattern, self.literal(value))

    def includes(self, wide: str, narrow: str) -> bool:
        outer, inner = json.loads(wide), json.loads(narrow)
        if ANY in inner and not outer.keys() <= inner.keys():
            return False  # its other arguments would include look-alikes of those named here
        for name in outer.keys() | inner.keys():
            allowed = allowed_for(name, outer)
            # Leaving out an argument such as `dry_run` changes a call as much as adding one.
            if allowed != ANY and not (
                name in outer and name in inner and _NAME.includes(outer[name], inner[name])
            ):
                return False
        return True

    def key(self, pattern: str) -> str:
        return ""

    def keys(self, value: str) -> Iterable[str]:
        return ("",)


def allowed_for(name: str, pattern: Mapping[str, str]) -> str | None:
    # Some servers ignore letter case, so `To` could replace a `to` that the user named.
    if name in pattern or name.casefold() in map(str.casefold, pattern):
        return pattern.get(name)
    return pattern.get(ANY)


def encode(arguments: Mapping[str, str | None]) -> str:
    return json.dumps(arguments, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def gather(words: Iterable[str]) -> str:
    """The pattern that a selection's `name=value` words make."""
    named: dict[str, str] = {}
    for word in words:
        name, equals, pattern = word.partition("=")
        name = name.removeprefix(".")
        if not equals or not name:
            raise Malformed(f"{quoted(word)} is not name=value; put a value with spaces in quotes")
        if name in named:
            raise Malformed(f"{quoted(name)} is given twice")
        named[name] = pattern
    return Arguments().pattern(encode(named), Origin("/", "/"))


def spread(pattern: str) -> list[str]:
    """The words that `gather` makes this pattern from."""
    return [
        f"{'.' * (name in _RESERVED or name.startswith('.'))}{name}={value}"
        for name, value in json.loads(pattern).items()
    ]
