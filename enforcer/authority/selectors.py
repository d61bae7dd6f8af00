"""A value that is not known yet: `@OPERATION(field=value,...)[result=value,...].RESULT`.

The parentheses say which calls count, and the brackets which records of their answers.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.operations import Field, Operation
from enforcer.text import quoted

EXTREMES = {"max": max, "min": min}

# Text of this shape is never a literal, whichever operations are loaded.
_SHAPE = re.compile(r"@[A-Za-z][\w-]*(?:(?:\.[\w-]+)+$|(?:\.[\w-]+)*[(\[])", re.ASCII)
_SELECTOR = re.compile(r"@([\w.-]+?)(?:\((.*?)\))?(?:\[(.*)\])?\.([\w-]+)", re.ASCII | re.DOTALL)
_NEXT_TERM = re.compile(r",\s*(?=[\w-]+=)", re.ASCII)
_COMPATIBLE_KINDS = {
    "remote": ("repository",),
    **dict.fromkeys(("refs", "python-package", "crate", "go-module"), ("name",)),
}

Terms = tuple[tuple[str, str], ...]


class Selector(NamedTuple):
    field: str  # the field that it fills
    operation: str
    result: str
    pins: Terms = ()  # patterns for fields of the call that the user owns
    filters: Terms = ()  # patterns for results in the same record

    @property
    def text(self) -> str:
        pins, filters = (",".join(map("=".join, terms)) for terms in (self.pins, self.filters))
        return f"@{self.operation}{pins and f'({pins})'}{filters and f'[{filters}]'}.{self.result}"


def is_selector(word: str) -> bool:
    return _SHAPE.match(word) is not None


def as_literal(word: str) -> str:
    """How to write a value so that it is not taken for a selector."""
    return "@" + word if word.startswith("@@") or is_selector(word) else word


def from_literal(word: str) -> str:
    return word[1:] if word.startswith("@@") else word


def parse(word: str, field: Field, operations: Mapping[str, Operation], origin: Origin) -> Selector:
    parts = _SELECTOR.fullmatch(word)
    source = operations.get(parts[1]) if parts else None
    if not parts or not source:
        raise Malformed(
            f"{quoted(word)} is not @OPERATION.RESULT of a known operation; "
            f"to mean this text literally, write {quoted('@' + word)}"
        )
    results = {result.name: result.kind for result in source.results}
    if parts[4] not in results:
        has = f"it has {', '.join(results)}" if results else "its schema declares none"
        raise Malformed(f"{source.name} has no structured result {quoted(parts[4])}; {has}")
    if not KINDS[field.kind].is_selectable:
        raise Malformed(f"the {field.name} cannot come from a selector; name it")
    takes = (field.kind, *_COMPATIBLE_KINDS.get(field.kind, ()))
    if field.kind not in ("text", "name") and results[parts[4]] not in takes:
        raise Malformed(
            f"the {field.name} is of kind {field.kind}, "
            f"but the {parts[4]} that {source.name} returns is of kind {results[parts[4]]}"
        )
    owned = {each.name: each.kind for each in source.user_fields}
    pins = _terms(parts[2], owned, f"the fields that a grant of {source.name} can name", origin)
    filters = _terms(parts[3], results, f"the results of {source.name}", origin, extremes=True)
    return Selector(field.name, source.name, parts[4], pins, filters)


def _terms(
    text: str | None, kinds: Mapping[str, str], what: str, origin: Origin, *, extremes: bool = False
) -> Terms:
    terms: dict[str, str] = {}
    for term in () if text is None else _NEXT_TERM.split(text):
        name, _, value = term.partition("=")
        if name not in kinds or not value:
            raise Malformed(f"{quoted(term)} is not name=value for {what}: {', '.join(kinds)}")
        if name in terms:
            raise Malformed(f"{name} is given twice")
        if extremes and kinds[name] == "number" and value in EXTREMES:
            terms[name] = value
        else:
            terms[name] = KINDS[kinds[name]].pattern(value, origin)
    if nested := next(filter(is_selector, terms.values()), None):
        raise Malformed(f"{quoted(nested)} is a selector inside a selector; name the value")
    return tuple(sorted(terms.items()))
