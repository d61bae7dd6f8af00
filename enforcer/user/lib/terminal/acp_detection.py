"""Tells the Agent Client Protocol from other bytes on a pipe, cheaply and without changing them."""

import contextlib
import json
import re
import select

from enforcer.user.lib.terminal.pumps import Read, Send, ready

MAX_LINE = 32 << 20  # as in the protocol's own SDK
_BLANK = b" \t\r\n\xef\xbb\xbf"
_SPLIT_SECONDS = 0.5  # for the rest of a first line that looks like JSON
# Whatever part of a line has gone out, it is not JSON with this after it.
CUT = b" [cut by enforcer]\n"
# Patterns are for folded text. They start with a word, which makes the search several times faster.
_MESSAGE = rb'method(?:":"(?<="method":")(?:%s)|s":\[(?<="authmethods":\[)[^\]])'
# The first may be another protocol's. The second is ACP's, and would have an editor act.
CALLS = _MESSAGE % rb"_|[\w.-]{1,32}/"
ACTS = _MESSAGE % rb"_|(?:fs|terminal|mcp|elicitation)/"
_ESCAPE = rb"\\(?:u00([2-7][0-9a-f])|/)"
_LONG_S = rb"\xc5\xbf|\\u017f"  # Go's parser takes it for an `s` in a key
_LOWER_CASE = bytes(range(256)).lower()


def first_line(read: Read, send: Send) -> tuple[bytes, bool]:
    """What has been read and not sent, and whether an editor wrote it."""
    start, held, may_hold = bytearray(), bytearray(), True
    while data := read():
        held += data
        news = data if start else data.lstrip(_BLANK)
        start += news
        if start[:1] not in b"{[" or b"\n" in news or len(start) > MAX_LINE:
            break
        # A program may be waiting for these bytes, so they are held only briefly.
        if not (start and may_hold and ready(0, select.POLLIN, _SPLIT_SECONDS)):
            may_hold = may_hold and not start
            _offer(send, bytes(held))
            held.clear()
    if not _opens_acp(start.partition(b"\n")[0]):
        return bytes(held), False
    # If part of the line has gone, it is spoilt, so that the whole can follow without its offers.
    if not may_hold:
        _offer(send, CUT)
    return bytes(start), True


def _offer(send: Send, data: bytes) -> None:
    """A command that closes its input must not keep us from deciding."""
    with contextlib.suppress(BrokenPipeError):
        send(data)


def _opens_acp(line: bytearray) -> bool:
    if not line.startswith((b"{", b"[")) or not holds(b"initialize", fold(bytes(line))):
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


def fold(data: bytes) -> bytes:
    """Without case, blanks and NULs. Some parsers ignore the case of keys, or take UTF-16."""
    return data.translate(_LOWER_CASE, b" \t\r\n\0")


def holds(pattern: bytes, folded: bytes) -> bool:
    if b'"' not in folded:
        return False
    if b"\\" in folded or b"\xc5" in folded:
        folded = re.sub(_LONG_S, b"s", folded)
        folded = re.sub(_ESCAPE, lambda found: bytes([int(found[1] or b"2f", 16)]).lower(), folded)
    return re.search(pattern, folded) is not None
