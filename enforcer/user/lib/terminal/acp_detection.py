"""Tells the Agent Client Protocol from other bytes on a pipe, cheaply and without changing them."""

import contextlib
import json
import re
import select

from enforcer.user.lib.terminal.stream_copy import Read, Send, wait_ready

MAX_LINE = 32 << 20  # as in the protocol's own SDK
_BLANK = b" \t\r\n\xef\xbb\xbf"
_SPLIT_SECONDS = 0.5  # for the rest of a first line that looks like JSON
# Ends a partly sent line, so that it cannot be parsed as JSON.
CUT_MARK = b" [cut by enforcer]\n"
# These match normalised text. Starting with a word makes the search several times faster.
_MESSAGE = rb'method(?:":"(?<="method":")(?:%s)|s":\[(?<="authmethods":\[)[^\]])'
# The first matches any call, perhaps of another protocol. The second matches the ACP calls that
# make an editor act.
ANY_CALL = _MESSAGE % rb"_|[\w.-]{1,32}/"
EDITOR_ACTION = _MESSAGE % rb"_|(?:fs|terminal|mcp|elicitation)/"
_ESCAPE = rb"\\(?:u00([2-7][0-9a-f])|/)"
_LONG_S = rb"\xc5\xbf|\\u017f"  # Go's parser takes it for an `s` in a key
_LOWER_CASE = bytes(range(256)).lower()


def first_line(read: Read, send: Send) -> tuple[bytes, bool]:
    """Returns the bytes that were read but not sent, and whether they open an ACP session."""
    start, held, may_hold = bytearray(), bytearray(), True
    while data := read():
        held += data
        added = data if start else data.lstrip(_BLANK)
        start += added
        if start[:1] not in b"{[" or b"\n" in added or len(start) > MAX_LINE:
            break
        # A program may be waiting for these bytes, so they are held only briefly.
        if not (start and may_hold and wait_ready(0, select.POLLIN, _SPLIT_SECONDS)):
            may_hold = may_hold and not start
            _try_send(send, bytes(held))
            held.clear()
    if not _opens_acp(start.partition(b"\n")[0]):
        return bytes(held), False
    # If part of the line was sent, invalidate that part. The whole line then follows, with the
    # editor's capabilities removed.
    if not may_hold:
        _try_send(send, CUT_MARK)
    return bytes(start), True


def _try_send(send: Send, data: bytes) -> None:
    """Ignores a closed input, so that the command cannot prevent detection by closing it."""
    with contextlib.suppress(BrokenPipeError):
        send(data)


def _opens_acp(line: bytearray) -> bool:
    if not line.startswith((b"{", b"[")) or not contains(b"initialize", normalize(bytes(line))):
        return False
    try:
        message = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    match message[0] if isinstance(message, list) else message:
        # MCP has an `initialize` too, whose version is a date.
        case {"method": "initialize", "params": {"protocolVersion": int() | float()}}:
            return True
        case {"method": "initialize", "params": {"clientCapabilities": _}}:
            return True
    return False


def normalize(data: bytes) -> bytes:
    """Lower-cases, and drops blanks and NULs: some parsers ignore case, or accept UTF-16."""
    return data.translate(_LOWER_CASE, b" \t\r\n\0")


def contains(pattern: bytes, normalized: bytes) -> bool:
    if b'"' not in normalized:
        return False
    if b"\\" in normalized or b"\xc5" in normalized:
        normalized = re.sub(_LONG_S, b"s", normalized)
        normalized = re.sub(
            _ESCAPE, lambda found: bytes([int(found[1] or b"2f", 16)]).lower(), normalized
        )
    return re.search(pattern, normalized) is not None
