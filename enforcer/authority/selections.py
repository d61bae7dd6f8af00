"""What a user writes: `OPERATION DESTINATION [name=value ...]`, split as a shell does."""

import difflib
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from enforcer.authority import selectors
from enforcer.authority.kinds import KINDS, arguments
from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.operations import RESERVED_NAMES, Operation
from enforcer.authority.selectors import Selector
from enforcer.authority.sources import Source
from enforcer.text import printable, quoted

MAX_LENGTH = 8192
NOWHERE = Origin("/", "/")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NEEDS_QUOTES = re.compile(r"""[\s'"\\]""")
_NOT_TEXT = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # surrogates that stand for no byte
_CURLY_QUOTES = ("\u2018", "\u2019", "\u201c", "\u201d")


class Selection(NamedTuple):
    operation: str
    patterns: Mapping[str, str]  # one for each field that the user owns
    uses: int | None = 1  # None: any number
    ttl: float | None = None  # seconds; None: for the run
    # The pattern of a field that has one is only the selector's text, and covers nothing.
    selectors: tuple[Selector, ...] = ()


class BadSelection(Malformed):
    """`problem` is the message without the selection's text."""

    problem: str


def parse(text: str, operations: Mapping[str, Operation], origin: Origin) -> Selection:
    if len(text) > MAX_LENGTH:
        raise Malformed(f"a selection is longer than {MAX_LENGTH} characters")
    try:
        return _parse(text, operations, origin)
    except Malformed as error:
        bad = BadSelection(f"selection {quoted(text)}: {error}")
        bad.problem = str(error)
        raise bad from error


def spell(selection: Selection, operation: Operation, origin: Origin = NOWHERE) -> str:
    """The shortest text that parses to this selection."""
    destination, *others = operation.user_fields
    pattern = selection.patterns[destination.name]
    selected = {selector.field: selector.text for selector in selection.selectors}
    shown = KINDS[destination.kind].display(pattern, origin)
    words = [operation.name, selected.get(destination.name) or selectors.as_literal(shown)]
    for field in others:
        value = selection.patterns[field.name]
        if field.kind == "arguments":
            pairs = (word.partition("=") for word in arguments.spread(value))
            words += [f"{key}={selectors.as_literal(each)}" for key, _, each in pairs]
        elif value != field.default:
            words.append(f"{field.name}={selected.get(field.name) or selectors.as_literal(value)}")
    if selection.uses != default_uses(operation, pattern):
        words.append(f"uses={selection.uses or 'any'}")
    if selection.ttl is not None:
        words.append(f"ttl={selection.ttl:.3f}".rstrip("0").rstrip(".") + "s")
    return " ".join(map(_as_word, words))


def as_flag(text: str) -> str:
    """A selection as it is typed on a command line."""
    return printable(f"--grant {shlex.quote(text)}")


def _as_word(word: str) -> str:
    # Double quotes, so that the whole selection still fits inside single ones.
    if _NEEDS_QUOTES.search(word) or word.startswith(_CURLY_QUOTES):
        return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
    return word


def _parse(text: str, operations: Mapping[str, Operation], origin: Origin) -> Selection:
    name, destination, settings = _words(text)
    operation = operations.get(name)
    if name.startswith("mcp:"):
        raise Malformed(
            "an MCP server gets a grant only at launch: from --grant, or from grants in [mcp.NAME]"
        )
    if operation is None:
        close = difflib.get_close_matches(name.lower(), operations, n=1)
        hint = f"did you mean {close[0]!a}?" if close else f"there are {', '.join(operations)}"
        raise Malformed(f"there is no operation {quoted(name)}; {hint}")
    if not destination:
        raise Malformed(f"the {operation.destination.name} is missing")
    given = {operation.destination.name: destination}
    if free := next((f.name for f in operation.user_fields[1:] if f.kind == "arguments"), None):
        limits = [word for word in settings if word.partition("=")[0] in RESERVED_NAMES]
        given[free] = arguments.gather(_argument(word) for word in settings if word not in limits)
        settings = limits
    for setting in settings:
        key, value = _setting(setting, operation)
        if key in given:
            raise Malformed(f"{key} is given twice")
        given[key] = value
    patterns, selected = {}, []
    for field in operation.user_fields:
        written = given.get(field.name, field.default)
        if written is None:
            raise Malformed(f"{name} also needs {field.name}=VALUE")
        if field.name not in given:
            # A default comes from the schema, so it is never read as a selector.
            patterns[field.name] = KINDS[field.kind].pattern(written, origin)
        elif not selectors.is_selector(written):
            patterns[field.name] = KINDS[field.kind].pattern(
                selectors.from_literal(written), origin
            )
        elif name == "read":
            raise Malformed("what a run can see cannot come from a selector; name it")
        else:
            selected.append(selectors.parse(written, field, operations, origin))
            patterns[field.name] = selected[-1].text
    usual = default_uses(operation, patterns[operation.destination.name])
    uses = _uses(given["uses"]) if "uses" in given else usual
    ttl = _ttl(given["ttl"]) if "ttl" in given else None
    return Selection(name, patterns, uses, ttl, tuple(selected))


def _words(text: str) -> tuple[str, str, list[str]]:
    if "\0" in text:
        raise Malformed("it holds a NUL character")
    if _NOT_TEXT.search(text):
        raise Malformed("it holds half of a surrogate pair")
    try:
        words = shlex.split(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise Malformed(f"{str(error).lower()}; put a name with ' in double quotes") from error
    if not words:
        raise Malformed("it is empty; write OPERATION DESTINATION, such as 'write out.txt'")
    if "\u00a0" in words[0]:
        raise Malformed("it holds a no-break space; retype it with a plain one")
    if any(word.startswith(_CURLY_QUOTES) and f'"{word[0]}' not in text for word in words):
        raise Malformed("it holds curly quotes; retype it with straight ones")
    for word in words[1:]:
        value = word if word.startswith("@") else word.partition("=")[2]
        if selectors.is_selector(value) and value.endswith(","):
            raise Malformed("a selector is one word; leave out the space after the comma")
    return words[0], "".join(words[1:2]), words[2:]


def _argument(word: str) -> str:
    key, equals, value = word.partition("=")
    if selectors.is_selector(value):
        raise Malformed(
            "a selector needs a described tool; to mean this text literally, write "
            + printable(f"{key}=@{value}")
        )
    return key + equals + selectors.from_literal(value)


def _setting(word: str, operation: Operation) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals:
        raise Malformed(
            f"{quoted(word)} is not name=value; a selection has one destination, "
            "in quotes if it holds spaces"
        )
    owners = {field.name: field.owner for field in operation.fields}
    if key not in RESERVED_NAMES and owners.get(key) is not Source.USER:
        names = [field.name for field in operation.user_fields[1:]] + sorted(RESERVED_NAMES)
        why = f"is supplied by {owners[key].in_words}" if key in owners else "is unknown"
        raise Malformed(f"{quoted(key)} {why}; {operation.name} takes {', '.join(names)}")
    if not value:
        raise Malformed(f"{key} has no value")
    return key, value


def default_uses(operation: Operation, destination: str) -> int | None:
    standing = operation.standing or KINDS[operation.destination.kind].is_standing(destination)
    return None if standing else 1


def _uses(text: str) -> int | None:
    if text == "any":
        return None
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        raise Malformed(f"uses is a number from 1 up or 'any', not {quoted(text)}")
    return int(text)


def _ttl(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,3})?)(ms|s|m|h|d)", text)
    if not match or float(match[1]) == 0:
        raise Malformed(f"ttl is a time such as 30s, 10m or 2h, not {quoted(text)}")
    return float(match[1]) * _SECONDS[match[2]]
