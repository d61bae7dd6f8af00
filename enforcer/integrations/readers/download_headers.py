"""The headers that go out with a download.

An index chooses the host of its files, and anyone may publish to it. So that host is sent only
headers that a download needs, with values too narrow to hold text.
"""

import re

from enforcer.integrations.readers.base import Call
from enforcer.protocol.http import Headers

_MAX_CHOICES = 8
_WEIGHT = r"(?: ?; ?q=[01](?:\.[0-9]{1,3})?)?"
_MEDIA_TYPE = (
    r"\*/\*|text/html|application/(?:json|octet-stream|vnd\.npm\.install-v1\+json"
    r"|vnd\.pypi\.simple\.(?:v1|latest)\+(?:json|html))"
)
_LISTS = {
    b"accept": re.compile(f"(?:{_MEDIA_TYPE}){_WEIGHT}"),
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
_CLIENT = re.compile(r"(?i:pip|uv|poetry|pdm|npm|pnpm|yarn|bun)/[0-9]{1,3}(?:\.[0-9]{1,3}){0,2}")


def known_headers(call: Call, *, at_home: bool) -> Headers:
    """`at_home`: the host is the index's own, which the user named."""
    client = _CLIENT.match(call.header(b"user-agent"))
    kept = {b"user-agent": client[0] if client else "enforcer"}
    for name, known in _LISTS.items():
        choices = dict.fromkeys(map(str.strip, call.header(name).split(",")))
        kept[name] = ", ".join([*filter(known.fullmatch, choices)][:_MAX_CHOICES])
    tag = _ANY_TAG if at_home else _DIGEST_TAG
    for name, pattern in (
        (b"range", _RANGE),
        (b"if-range", f"{tag}|{_DATE}"),
        (b"if-none-match", tag),
        (b"if-modified-since", _DATE),
    ):
        kept[name] = value if re.fullmatch(pattern, value := call.header(name)) else ""
    # Without its condition, the other could bring a part of a changed file, or a wrong 304.
    for condition, other in ((b"if-range", b"range"), (b"if-none-match", b"if-modified-since")):
        if call.header(condition) and not kept[condition]:
            del kept[other]
    return [(name, value.encode()) for name, value in kept.items() if value]
