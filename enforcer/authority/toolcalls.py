"""Turns a tool call's arguments, as a model wrote them, into the effects that it would have."""

import itertools
import json
import math
import os
import re
from collections.abc import Mapping

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin, without_wildcard
from enforcer.authority.operations import Effect, Field, Operation
from enforcer.authority.sources import Source
from enforcer.text import quoted

MAX_EFFECTS = 1000
MAX_VALUE = 4096


def effects_of(
    name: str, operation: Operation | None, arguments: Mapping[str, object], origin: Origin
) -> list[Effect]:
    """One effect for each combination of the items of lists. Raises Malformed."""
    fields = {field.name: field for field in operation.fields} if operation else {}
    options: dict[str, list[str]] = {}
    for key in dict.fromkeys([*fields, *arguments]):
        field, given = fields.get(key), arguments.get(key)
        items = list(given) if isinstance(given, list | tuple) else [given] * (given is not None)
        if items and field and field.owner is Source.RUNTIME:
            options[key] = ["(data)"]
        elif items and field:
            options[key] = list(dict.fromkeys(_value(field, item, origin) for item in items))
        elif items:
            # The checker refuses what no field describes, and the monitor may have more schemas.
            options[key] = list(dict.fromkeys(str(item)[:256] for item in items))
        elif field and field.owner is not Source.RUNTIME and field.default is not None:
            options[key] = [field.default]
    if math.prod(map(len, options.values())) > MAX_EFFECTS:
        raise Malformed(f"its lists make more than {MAX_EFFECTS} combinations")
    combinations = itertools.product(*options.values())
    return [Effect(name, dict(zip(options, each, strict=True))) for each in combinations]


def _value(field: Field, item: object, origin: Origin) -> str:
    item = os.fspath(item) if isinstance(item, os.PathLike) else item
    if not isinstance(item, str | int | float):
        raise Malformed(f"the {field.name} is not text, a number or a list of them")
    text = item if isinstance(item, str) else json.dumps(item)
    if len(text) > MAX_VALUE or "\0" in text:
        raise Malformed(f"the {field.name} holds a NUL, or over {MAX_VALUE} characters")
    try:
        return _canonical(field.kind, text, origin)
    except (Malformed, UnicodeError) as error:
        raise Malformed(f"the {field.name} {quoted(text[:200])}: {error}") from error


def _canonical(kind: str, text: str, origin: Origin) -> str:
    if kind in ("name", "text"):
        return text
    if kind == "path":
        if text.startswith("~"):
            raise Malformed("some tools expand '~' and some do not; spell it out")
        return os.path.realpath(os.path.join(origin.cwd, text))
    if kind in ("url", "base-url"):
        text = re.split("[?#]", text)[0].replace("*", "%2A")
    return KINDS[kind].pattern(without_wildcard(text), origin)
