"""The headers that go out with a download.

An index chooses the host of its files, and anyone may publish to it. So that host is sent only
headers that a download needs, with values too narrow to hold text.
"""

import re

from enforcer.integrations.common.reader import HttpCall
from enforcer.protocol.http import Headers

_MAX_CHOICES = 8
_WEIGHT = r"(?: ?; ?q=[01](?:\.[0-9]{1,3})?)?"
_COMMON_TYPES = r"\*/\*|text/html|application/(?:json|octet-stream)"
_LISTS = {
    b"accept-encoding": re.compile(f"(?:identity|gzip|deflate|br|zstd){_WEIGHT}"),
    b"cache-control": re.compile("no-cache|no-store|max-age=0"),
}
_DATE = (
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun), [0-3][0-9] (?:Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)"
    r" [0-9]{4} [0-9]{2}:[0-9]{2}:[0-9]{2} GMT"
)
_RANGE = r"bytes=[0-9]{0,12}-[0-9]{0,12}"
_DIGEST_TAG = r'(?:W/)?"[0-9a-f]{1,64}(?:-[0-9a-f]{1,16})?"'
_ANY_TAG = r'(?:W/)?"?[!#-~]{1,128}"?'
_VERSION = r"[0-9]{1,3}(?:\.[0-9]{1,3}){0,2}"


def known_headers(
    call: HttpCall, media_types: str, user_agents: str, *, on_index_host: bool
) -> Headers:
    """The patterns come from an IndexReader. The index's own host may be sent any entity tag."""
    client = re.match(f"(?i:{user_agents})/{_VERSION}", call.header(b"user-agent"))
    accept = re.compile(f"(?:{_COMMON_TYPES}|{media_types}){_WEIGHT}")
    kept = {b"user-agent": client[0] if client else "enforcer"}
    for name, known in {b"accept": accept, **_LISTS}.items():
        choices = dict.fromkeys(map(str.strip, call.header(name).split(",")))
        kept[name] = ", ".join([*filter(known.fullmatch, choices)][:_MAX_CHOICES])
    tag = _ANY_TAG if on_index_host else _DIGEST_TAG
    for name, pattern in (
        (b"range", _RANGE),
        (b"if-range", f"{tag}|{_DATE}"),
        (b"if-none-match", tag),
        (b"if-modified-since", _DATE),
    ):
        kept[name] = value if re.fullmatch(pattern, value := call.header(name)) else ""
    # If a condition was dropped, its partner alone could get part of a changed file or a wrong 304.
    for condition, other in ((b"if-range", b"range"), (b"if-none-match", b"if-modified-since")):
        if call.header(condition) and not kept[condition]:
            del kept[other]
    return [(name, value.encode()) for name, value in kept.items() if value]
