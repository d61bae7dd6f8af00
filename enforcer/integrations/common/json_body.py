"""Reads a JSON body only if every server would read it the same way."""

import json
import re
from typing import Any, NoReturn

from enforcer.integrations.common.reader import HttpCall, unreadable
from enforcer.text import quoted

MAX_NESTING = 64
JSON_TYPE = re.compile(r'application/(?:[\w.-]+\+)?json(?: *; *charset="?utf-?8"?)?', re.I)
_CURL_DEFAULT_TYPES = ("", "application/x-www-form-urlencoded")


async def json_object(call: HttpCall, limit: int) -> dict[str, Any]:
    """An empty body counts as an empty object."""
    if call.header(b"content-encoding").lower() not in ("", "identity"):
        raise unreadable("the body is compressed", "send it without Content-Encoding")
    body = await call.body.whole(limit)
    if not body:
        return {}
    media_type = call.header(b"content-type")
    # A server that took it for a form could find other fields inside one of its strings.
    also_a_form = media_type not in _CURL_DEFAULT_TYPES or re.search(rb"[&;]", body)
    if also_a_form and not JSON_TYPE.fullmatch(media_type):
        raise unreadable("the body is not labelled as JSON", "send Content-Type: application/json")
    try:
        document = json.loads(body.decode(), object_pairs_hook=_unique, parse_constant=_not_json)
    except RecursionError:
        _too_deep()
    except ValueError:
        _not_json()
    if not isinstance(document, dict):
        raise unreadable("the body is not a JSON object", "send one object in each request")
    _limit_nesting(document)
    return document


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise unreadable(f"the JSON key {quoted(key[:40])} appears twice", "send it once")
        members[key] = value
    return members


def _limit_nesting(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        members = (m for c in level for m in (c.values() if isinstance(c, dict) else c))
        level = [member for member in members if isinstance(member, dict | list)]
        if not level:
            return
    _too_deep()


def _too_deep() -> NoReturn:
    raise unreadable(f"the JSON is nested more than {MAX_NESTING} deep", "flatten it")


def _not_json(_constant: str = "") -> NoReturn:
    raise unreadable("the body is not valid JSON in UTF-8", "send valid JSON")
