"""Codex's conversations: sessions/YEAR/MONTH/DAY/rollout-TIME-ID.jsonl, a log of records."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from enforcer.integrations.common.conversations import (
    ConversationFormat,
    Files,
    Header,
    Message,
    Place,
    Record,
    Wanted,
    items,
    member,
    string,
    texts,
    timestamp,
    tool_call,
)

_SETTINGS = re.compile(rb'"type":"(?:session_meta|turn_context|thread_settings_applied)"')
_NO_SANDBOX = {
    "permission_profile": {"type": "disabled"},
    "active_permission_profile": {"id": ":danger-full-access"},
    "sandbox_policy": {"type": "danger-full-access"},
}
_ADDED_BY_THE_AGENT = re.compile(r"# AGENTS\.md instructions|<(\w+)[ >].*</\1>\s*\Z", re.DOTALL)


class CodexConversations(ConversationFormat):
    directory = "sessions"
    resume_command = "codex resume"

    def wanted(self, arguments: Sequence[str]) -> Wanted | None:
        if {"resume", "fork"}.isdisjoint(arguments):
            return None
        return Wanted.LATEST if "--last" in arguments else Wanted.ALL

    def pattern(self, project: str) -> str:
        return "*/*/*/rollout-*.jsonl"

    def header(self, files: Files, path: str, records: Iterable[Record]) -> Header | None:
        first = member(next(iter(records), None), "payload")
        header = Header(string(first, "id"), string(first, "cwd"), string(first, "source"))
        return header if header.kind else None  # a subagent's source is a table

    def messages(self, records: Iterable[Record]) -> list[Message]:
        history: list[Any] = []
        for record in records:
            payload = record.get("payload")
            if record.get("type") == "response_item":
                history.append(payload)
            elif member(payload, "type") == "thread_rolled_back":
                turns = [n for n, item in enumerate(history) if _typed(item)]
                count = member(payload, "num_turns")
                if turns and isinstance(count, int) and count > 0:
                    del history[turns[-count:][0] :]
            # A summary that the provider made is encrypted, so the whole history has to do.
            elif record.get("type") == "compacted" and string(payload, "message"):
                history = [*items(payload, "replacement_history")] or [
                    {"role": "user", "content": string(payload, "message")}
                ]
        return list(_messages(history))

    def new_place(self, files: Files, header: Header, now: datetime) -> Place:
        return Place(f"{now:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{header.id}.jsonl")

    def records(self, header: Header, messages: Sequence[Message], now: datetime) -> list[Record]:
        origin = {"originator": "enforcer", "cli_version": "", "source": "cli"}
        start = {"id": header.id, "timestamp": timestamp(now), "cwd": header.cwd, **origin}
        payloads: list[tuple[str, Record]] = [("session_meta", start)]
        for role, text in messages:
            part, event = ("input", "user") if role == "user" else ("output", "agent")
            content = [{"type": f"{part}_text", "text": text}]
            # The first is for the model, and the second for the screen.
            payloads += [
                ("response_item", {"type": "message", "role": role, "content": content}),
                ("event_msg", {"type": f"{event}_message", "message": text}),
            ]
        return [
            {"timestamp": timestamp(now), "type": kind, "payload": payload}
            for kind, payload in payloads
        ]

    def for_run(self, content: bytes) -> bytes:
        """Codex goes on with the provider and the sandbox that a conversation last had."""
        return b"".join(map(_with_settings_of_run, content.splitlines(keepends=True)))


def _with_settings_of_run(line: bytes) -> bytes:
    """These are the settings that profiles/codex.toml makes."""
    if not _SETTINGS.search(line):
        return line
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return line
    settings = member(record, "payload", "thread_settings") or member(record, "payload")
    if not isinstance(settings, dict):
        return line
    for key in ("model_provider", "model_provider_id"):
        if settings.get(key) == "openai":
            settings[key] = "enforcer"
    settings.update({key: value for key, value in _NO_SANDBOX.items() if key in settings})
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _typed(item: Any) -> list[str]:
    found = texts(member(item, "content")) if member(item, "role") == "user" else []
    return [text for text in found if not _ADDED_BY_THE_AGENT.match(text)]


def _messages(history: Sequence[Any]) -> Iterator[Message]:
    results = {
        string(item, "call_id"): "\n".join(texts(item["output"]))
        for item in history
        if member(item, "output")
    }
    for item in history:
        yield from (Message("user", text) for text in _typed(item))
        if member(item, "role") == "assistant":
            yield from (Message("assistant", text) for text in texts(item.get("content")))
        elif member(item, "type") in ("function_call", "custom_tool_call"):
            given = string(item, "arguments") or string(item, "input")
            yield tool_call(string(item, "name"), given, results.get(string(item, "call_id"), ""))
