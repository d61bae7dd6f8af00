"""Tells the secrets in an MCP server's settings, where nothing marks them.

No value of those settings is shown to a run. These guesses decide two further things: which servers
must be kept from a run's code, where a doubt counts as a secret, and which text is masked in
results, where a doubt does not, since masking an ordinary value would corrupt them.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"key|token|secret|passw|passphrase|auth(?!or(?!iz))|credential|cookie|bearer"
    r"|(?:^|[_-])(?:pat|pass|pwd|sig)$",
    re.IGNORECASE,
)
_DESCRIBES_ONE = re.compile(
    r"[_-](?:mode|type|method|url|uri|file|path|dir|user|username|name|host|id|endpoint|domain)$",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/@\s:]*:([^/\s]+)@")
_AFTER_SCHEME = re.compile(r"\b(?:Bearer|Basic|Token) +([\w.~+/=-]+)", re.IGNORECASE)
# In a query, a connection string, an option, a header or JSON.
_PAIR = re.compile(r"""(?<![\w-])([\w-]{1,64})["']?(?:=|: *)["']?(?=([^\s"'&;,]+))""")
_RANDOM = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}", re.ASCII)
_PLAIN = re.compile(r"|[0-9.]{1,7}|[A-Za-z_-]{1,12}|(?:/|~/|\./).*|\.", re.DOTALL)
_COMMON = re.compile(r"[A-Za-z]{1,15}|[0-9]{1,15}")


def in_pairs(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Of variables or headers."""
    for name, value in pairs:
        if _is_secret(name, value):
            yield value
        yield from _within(value)


def in_words(words: Sequence[str]) -> Iterator[str]:
    """Of a command, or a URL."""
    for option, value in pairwise(words):
        if re.fullmatch(r"--?[\w-]+", option) and value[:1] != "-" and _is_secret(option, value):
            yield value
    for word in words:
        yield from _within(word)


def may_hold_one(words: Sequence[str], pairs: Sequence[tuple[str, str]]) -> bool:
    return (
        any(in_words(words))
        or any(in_pairs(pairs))
        or any(not _PLAIN.fullmatch(value) for _, value in pairs)
        or any(_RANDOM.search(word) for word in words if not _PLAIN.fullmatch(word))
    )


def is_distinctive(secret: str) -> bool:
    """A password such as `postgres` also occurs as an ordinary word."""
    return not _COMMON.fullmatch(secret)


def _is_secret(name: str, value: str) -> bool:
    is_named = _SECRET_NAME.search(name) and not _DESCRIBES_ONE.search(name)
    # Base64 can start with a slash too.
    is_path = value.startswith("/") and os.path.isdir("/".join(value.split("/")[:2]))
    is_place = is_path or value.startswith(("~/", "./", "http://", "https://"))
    return bool(is_named and value) and not is_place


def _within(text: str) -> Iterator[str]:
    for password in _PASSWORD_IN_URL.findall(text):
        yield from (password, unquote(password))
    yield from _AFTER_SCHEME.findall(text)
    yield from (value for name, value in _PAIR.findall(text) if _is_secret(name, value))
