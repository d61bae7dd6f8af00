"""JSON-RPC as MCP uses it. Each message is parsed once, and what is passed on is written afresh."""

import json
import math
from typing import Any

from enforcer.text import quoted

Json = dict[str, Any]

CURRENT = "2026-07-28"
# These open with `initialize`. Newest first.
OLDER = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
META = "io.modelcontextprotocol/"
IMPLEMENTATION = {"name": "enforcer", "version": "1"}

MAX_MESSAGE = 16 * 1024 * 1024
MAX_NESTING = 64

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    """An error answer, ours or a server's."""

    def __init__(self, message: str, code: int = INTERNAL_ERROR, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Unavailable(RpcError):
    """Why a server cannot be used. `cause` holds none of its words, so it can be journalled."""

    def __init__(self, cause: str, said: str = "") -> None:
        super().__init__(f"{cause}, saying {quoted(said)}" if said else cause)
        self.cause, self.said = cause, said


class ServerLost(Unavailable):
    """The server is gone or cannot be reached, so this is no answer of its own."""


class ServerExited(ServerLost):
    pass


def decode(raw: bytes) -> Json:
    too_deep = RpcError(f"a message is nested more than {MAX_NESTING} deep", INVALID_REQUEST)
    try:
        message = json.loads(raw.decode(), parse_float=_finite, parse_constant=_finite)
    except ValueError:
        raise RpcError("a message is not JSON in UTF-8", PARSE_ERROR) from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(message, dict):
        raise RpcError("a message is one JSON object; batches are not taken", INVALID_REQUEST)
    level: list[Any] = [message]
    for _ in range(MAX_NESTING):
        members = (m for c in level for m in (c.values() if isinstance(c, dict) else c))
        if not (level := [member for member in members if isinstance(member, dict | list)]):
            return message
    raise too_deep


def encode(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"


def is_id(value: object) -> bool:
    return type(value) in (int, str)


def table(message: Json, key: str) -> Json:
    """The object under this key, or an empty one."""
    value = message.get(key)
    return value if isinstance(value, dict) else {}


def only(message: Json, *keys: str) -> Json:
    return {key: message[key] for key in keys if message.get(key) is not None}


def failure(identifier: object, error: RpcError) -> Json:
    members = {"code": error.code, "message": str(error), "data": error.data}
    return {"id": identifier, "error": only(members, *members)}


def result_of(answer: Json) -> Json:
    if "error" not in answer and isinstance(answer.get("result"), dict):
        return table(answer, "result")
    error = table(answer, "error")
    code = error["code"] if type(error.get("code")) is int else INTERNAL_ERROR
    raise RpcError(str(error.get("message", "the server's answer has no result"))[:4096], code)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
