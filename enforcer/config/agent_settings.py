"""An agent's settings files: read from the host, changed by key, and written for the run."""

import json
import tomllib
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from enforcer.config.files import read_start
from enforcer.errors import EnforcerError
from enforcer.text import quoted

MAX_BYTES = 32 << 20  # one agent keeps its history in a settings file

Document = dict[str, Any]


def read(path: str) -> bytes:
    try:
        content = read_start(path, MAX_BYTES + 1)
    except OSError as error:
        raise EnforcerError(f"cannot read {quoted(path)}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise EnforcerError(f"{quoted(path)} is larger than {MAX_BYTES >> 20} MiB")
    return content


def load(path: str, *, comments: bool = False) -> Document:
    """Parses the file as TOML if its name ends in .toml, and otherwise as JSON."""
    is_toml = path.endswith(".toml")
    # pyjson5 refuses half a surrogate pair, which agents leave where they cut a text short.
    decode: Callable[[str], Any] = _with_comments if comments else json.loads
    try:
        text = read(path).decode("utf-8-sig").strip()
        document = tomllib.loads(text) if is_toml else decode(text or "{}")
    except (ValueError, RecursionError):
        document = None  # The parser's message may quote a secret.
    if not isinstance(document, dict):
        kind = "TOML" if is_toml else "JSON"
        raise EnforcerError(f"{quoted(path)} is not a table of valid {kind} in UTF-8; correct it")
    return document


def dump(document: Document, path: str) -> bytes:
    try:
        if path.endswith(".toml"):
            import tomli_w  # at launch, and only in runs that need it

            return tomli_w.dumps(document).encode()
        return json.dumps(document, indent=2).encode() + b"\n"
    except (TypeError, ValueError, RecursionError):
        raise EnforcerError(f"{quoted(path)} would hold a value that its format cannot") from None


def get(document: Document, key: str) -> Any:
    value: Any = document
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def nested(key: str, value: Any) -> Document:
    first, dot, rest = key.partition(".")
    return {first: nested(rest, value) if dot else value}


def overlay(base: Any, override: Any) -> Any:
    """As for profiles: tables merge, lists are concatenated, and otherwise `override` wins."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: overlay(base.get(key), value) for key, value in override.items()}
    if isinstance(base, list) and isinstance(override, list):
        return base + [item for item in override if item not in base]
    return override


def only_keys(document: Document, keys: Iterable[Sequence[str]]) -> Document:
    return _filter_keys(document, list(keys), keep=True)


def without_keys(document: Document, keys: Iterable[Sequence[str]]) -> Document:
    return _filter_keys(document, list(keys), keep=False)


def map_strings(value: Any, fill: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {fill(key): map_strings(inner, fill) for key, inner in value.items()}
    if isinstance(value, list):
        return [map_strings(inner, fill) for inner in value]
    return fill(value) if isinstance(value, str) else value


def _with_comments(text: str) -> Any:
    import pyjson5  # at launch, and only in runs that need it

    try:
        return pyjson5.decode(text)
    except pyjson5.Json5Exception:
        return None


def _filter_keys(document: Document, keys: list[Sequence[str]], *, keep: bool) -> Document:
    filtered = {}
    for name, value in document.items():
        below = [key[1:] for key in keys if name == key[0] or fnmatchcase(name, key[0])]
        named = not all(below)
        if below and not named and isinstance(value, dict):
            filtered[name] = _filter_keys(value, below, keep=keep)
        elif named == keep:
            filtered[name] = value
    return filtered
