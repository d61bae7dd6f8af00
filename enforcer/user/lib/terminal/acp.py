"""What may pass between an editor and an agent under the Agent Client Protocol. No I/O.

The editor is outside the sandbox and does as the agent asks, so it gets only known calls. Each is
serialised again from what we parsed, so that the editor's parser cannot read it differently.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from enforcer.authority.codes import Code
from enforcer.protocol.wire import Message
from enforcer.text import quoted

# These only show something to the user, or ask the user something.
DISPLAY_ONLY = frozenset(
    {
        "session/update",
        "session/request_permission",
        "elicitation/create",
        "elicitation/complete",
        "auth/status_update",
        "_auth/status_update",  # its earlier name, which the Codex adapter still sends
        "$/cancel_request",
    }
)
_CALL = {"jsonrpc", "id", "method", "params"}
_REPLIES = ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
_LOGIN = ("id", "methodId", "type", "name", "description")
# An agent that offers to suggest edits is sent every file that the user opens, hidden or not.
_OPEN_FILES = ("document/", "nes/")
_KEY_REMEDY = "give the key to enforcer instead; see docs/agents.md"
_MAX_SHOWN = 200
_MAX_ID = 1024
_MAX_BATCH = 1000
_METHOD_NOT_FOUND, _INVALID_REQUEST = -32601, -32600


class Refusal(NamedTuple):
    fields: dict[str, str]  # for the journal, so never content or a command line
    code: Code
    cause: str
    remedy: str
    request: str | int | None = None  # the id to answer

    def as_reply(self) -> Message:
        code = _METHOD_NOT_FOUND if self.code == "editor-call" else _INVALID_REQUEST
        error = {"code": code, "message": f"enforcer: {self.cause}; {self.remedy}"}
        return {"jsonrpc": "2.0", "id": self.request, "error": error}


def encode(message: object) -> bytes:
    """Encodes in ASCII, so that nothing but the final newline can be taken for a line's end."""
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def unreadable(why: str, request: str | int | None = None) -> Refusal:
    cause = f"a line for the editor was withheld: {why}"
    remedy = "the agent must write one JSON-RPC message a line, and all else to standard error"
    return Refusal({"method": "(unreadable)"}, "editor-message", cause, remedy, request)


def too_early() -> Refusal:
    cause = "a line was cut: it held an ACP message, and no editor had opened the conversation"
    remedy = "if no editor reads this output, close the run's standard input with </dev/null"
    return Refusal({"method": "(before initialize)"}, "editor-message", cause, remedy)


def from_agent(line: bytes) -> Iterator[bytes | Refusal]:
    """Each line to pass on, and each refusal. ACP has no batches, so one is taken apart."""
    repeats = False

    def table(pairs: list[tuple[str, Any]]) -> Message:
        nonlocal repeats
        found = dict(pairs)
        repeats = repeats or len(found) < len(pairs)
        return found

    try:
        document = json.loads(line.decode(), object_pairs_hook=table)
    except (ValueError, RecursionError):
        yield unreadable("it is not JSON")
        return
    messages = document if isinstance(document, list) else [document]
    if len(messages) > _MAX_BATCH:
        yield unreadable(f"it holds more than {_MAX_BATCH:,} messages")
        return
    for message in messages:
        if not isinstance(message, dict):
            yield unreadable("it is not a JSON-RPC message")
        elif repeats:
            yield unreadable("a key appears twice", _request_id(message))
        else:
            try:
                yield from _filter_message(message)
            except (ValueError, RecursionError):
                yield unreadable("it is not JSON", _request_id(message))


def _filter_message(message: Message) -> Iterator[bytes | Refusal]:
    method, params = message.get("method"), message.get("params")
    if isinstance(method, str) and not _only_shows(method, params):
        yield _refuse(method, params, _request_id(message))
    elif isinstance(method, str) and message.keys() <= _CALL:
        yield encode(message)
    elif message.keys() in _REPLIES:
        error = message.get("error")
        yield from _trim_logins(error.get("data") if isinstance(error, dict) else None)
        yield from _trim_logins(message.get("result"))
        yield encode(message)
    else:
        yield unreadable("it is not a JSON-RPC message", _request_id(message))


def _only_shows(method: str, params: object) -> bool:
    if method == "elicitation/create":
        # In its other modes, the editor opens an address of the agent's choosing.
        return isinstance(params, dict) and [params[k] for k in _keys(params, "mode")] == ["form"]
    return method in DISPLAY_ONLY


def _refuse(method: str, params: object, request: str | int | None) -> Refusal:
    fields = {"method": method[:_MAX_SHOWN]}
    what = quoted(fields["method"])
    if isinstance(params, dict) and isinstance(path := params.get("path"), str):
        fields["path"] = path[:_MAX_SHOWN]
        what += f" on {quoted(fields['path'])}"
    cause = f"the editor would perform {what} outside the sandbox"
    remedy = "no grant allows that; the agent must do it itself, inside the run"
    return Refusal(fields, "editor-call", cause, remedy, request)


def _request_id(message: Message) -> str | int | None:
    number = message.get("id") if "method" in message else None
    return number if type(number) in (str, int) and len(str(number)) <= _MAX_ID else None


def _trim_logins(answer: object) -> Iterator[Refusal]:
    """Removes login methods that name a command, arguments or variables for the editor to run."""
    if not isinstance(answer, dict):
        return
    for key in _keys(answer, "authMethods"):
        offered = answer[key] if isinstance(answer[key], list) else []
        plain = [m for m in offered if isinstance(m, dict) and m.get("type", "agent") == "agent"]
        answer[key] = [{name: each[name] for name in _LOGIN if name in each} for each in plain]
        if len(plain) < len(offered):
            cause = "the agent offered a login that the editor would perform outside the sandbox"
            yield Refusal({"method": "(login)"}, "editor-call", cause, "log in outside enforcer")


def _keys(table: Message, name: str) -> list[str]:
    """The keys that match `name` in any case, since Go's parser ignores case."""
    return [key for key in table if key.casefold() == name.casefold()]


def from_editor(line: bytes) -> tuple[bytes, list[str]]:
    """The line as the agent may have it, and what to tell the user."""
    try:
        document = json.loads(line.decode(errors="replace"))
        messages = document if isinstance(document, list) else [document]
        notices = [notice for message in messages for notice in _withhold(message)]
        return encode(document) if notices else line + b"\n", notices
    except (ValueError, RecursionError):
        return b"", ["a line from the editor was withheld: it is not JSON"]


def _withhold(message: object) -> Iterator[str]:
    """Changes the message, and yields a notice for each change."""
    if not isinstance(message, dict) or not isinstance(params := message.get("params"), dict):
        return
    method = message.get("method")
    if method == "initialize":
        _withdraw_capabilities(params)
        yield "an editor is speaking ACP; it will not read, write or run anything for the agent"
    if method in ("authenticate", "auth/login") and params.pop("_meta", None):
        yield f"what the editor sent with its login is left out; {_KEY_REMEDY}"
    if method == "providers/set" and params.pop("headers", None):
        yield f"the editor's headers for the provider are left out; {_KEY_REMEDY}"
    if isinstance(method, str) and method.startswith(_OPEN_FILES):
        params.clear()
        yield "the agent is not sent the files that are open in the editor, so it suggests no edits"
    for name in _remove_mcp_servers(params):
        yield (
            f"the editor's MCP server {quoted(name[:_MAX_SHOWN])} is left out; "
            "to use it, declare it as [mcp.NAME] in a profile"
        )


def _withdraw_capabilities(params: Message) -> None:
    for key in ("clientCapabilities", "capabilities"):  # versions 1 and 2
        if not isinstance(offered := params.get(key), dict):
            continue
        if "fs" in offered:
            offered["fs"] = {"readTextFile": False, "writeTextFile": False}
        if "terminal" in offered:
            offered["terminal"] = False
        offered.pop("auth", None)
        offered.pop("nes", None)
        for table, name in (("elicitation", "url"), ("_meta", "terminal-auth")):
            if isinstance(offered.get(table), dict):
                offered[table].pop(name, None)


def _remove_mcp_servers(table: Message | list[Any]) -> Iterator[str]:
    """Removes the editor's MCP servers and yields their names. Their variables and headers hold
    secrets. Adapters also read servers below `_meta`, so every level is searched."""
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        if key == "mcpServers" and isinstance(value, list | dict):
            yield from (str(each.get("name") if isinstance(each, dict) else each) for each in value)
            value.clear()
        elif isinstance(value, list | dict):
            yield from _remove_mcp_servers(value)
