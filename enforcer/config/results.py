"""Picks an operation's declared results out of a parsed response."""

import json
from collections.abc import Mapping, Sequence

from enforcer.authority.observations import MAX_VALUES

MAX_BYTES = 128 << 10  # as JSON, so that the records fit in one message to the monitor
_EACH = "*"


def extract(document: object, paths: Mapping[str, str]) -> list[dict[str, list[str]]]:
    """One record for each item of the list at a path's first `*`. Over the limits, there are none.

    A path with no `*` gives the same values to every record.
    """
    shared: dict[str, list[str]] = {}
    lists: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for name, path in paths.items():
        steps = path.split(".")
        if _EACH in steps:
            end = steps.index(_EACH) + 1
            lists.setdefault(tuple(steps[:end]), {})[name] = steps[end:]
        else:
            shared[name] = _values(document, steps)
    records = []
    for start, suffixes in lists.items():
        items = _walk(document, start)
        if len(items) > MAX_VALUES:
            return []
        records += [
            {name: _values(item, suffix) for name, suffix in suffixes.items()} for item in items
        ]
    records = records or [{}]
    if len(json.dumps(records)) + len(records) * len(json.dumps(shared)) > MAX_BYTES:
        return []
    return [shared | record for record in records]


def _values(document: object, steps: Sequence[str]) -> list[str]:
    # By exact type, because True is an int.
    return [str(value) for value in _walk(document, steps) if type(value) in (str, int)]


def _walk(document: object, steps: Sequence[str]) -> list[object]:
    found = [document]
    for step in steps:
        found = [inner for each in found for inner in _children(each, step)]
    return found


def _children(node: object, step: str) -> list[object]:
    if isinstance(node, dict):
        return [node[step]] if step in node and step != _EACH else []
    if isinstance(node, list) and step == _EACH:
        return node
    if isinstance(node, list) and step.isascii() and step.isdigit():
        return node[int(step) : int(step) + 1]
    return []
