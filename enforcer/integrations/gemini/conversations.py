"""Gemini CLI's conversations: tmp/FOLDER/chats/session-TIME-ID.jsonl, a log of changes.

A folder belongs to the directory that its marker file names.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile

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

_MARKER = ".project_root"
_ADDED_BY_THE_AGENT = ("<session_context>", "<hook_context>")


class GeminiConversations(ConversationFormat):
    directory = "tmp"
    resume_command = "gemini --resume"

    def wanted(self, arguments: Sequence[str]) -> Wanted | None:
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
            flag, _, value = word.partition("=")
            if flag in ("-r", "--resume"):
                which = value or following
                is_latest = which in ("", "latest") or which.startswith("-")
                return Wanted.LATEST if is_latest else Wanted.ALL
        return Wanted.ALL if "--list-sessions" in arguments else None

    def pattern(self, project: str) -> str:
        return "*/chats/session-*.jsonl"

    def header(self, files: Files, path: str, records: Iterable[Record]) -> Header | None:
        cwd = files.text(f"{path.partition('/')[0]}/{_MARKER}").strip()
        first = next(iter(records), {})
        if first.get("kind") == "subagent" or first.get("projectHash") != _hash(cwd):
            return None
        return Header(string(first, "sessionId"), cwd)

    def messages(self, records: Iterable[Record]) -> list[Message]:
        live: dict[str, Record] = {}
        for record in records:
            if rewound := string(record, "$rewindTo"):
                live = {name: live[name] for name in takewhile(rewound.__ne__, live)}
            elif patch := record.get("$patch"):
                for update in (patch, *items(patch, "updates")):
                    if message := live.get(string(update, "id")):
                        message["content"] = update.get("content", message.get("content"))
                for name in items(patch, "removeIds"):
                    live.pop(string(name), None)
                for name in filter(live.__contains__, map(string, items(patch, "orderIds"))):
                    live[name] = live.pop(name)
            elif replacement := items(record, "$set", "messages"):
                live = {name: each for each in replacement if (name := string(each, "id"))}
            elif name := string(record, "id"):
                live[name] = record
        return [message for record in live.values() for message in _messages(record)]

    def new_place(self, files: Files, header: Header, now: datetime) -> Place:
        name = f"session-{now.astimezone(UTC):%Y-%m-%dT%H-%M}-{header.id[:8]}.jsonl"
        return _place(files, header.cwd, f"chats/{name}")

    def records(self, header: Header, messages: Sequence[Message], now: datetime) -> list[Record]:
        when = timestamp(now)
        start = {"sessionId": header.id, "projectHash": _hash(header.cwd), "kind": "main"}
        records: list[Record] = [{**start, "startTime": when, "lastUpdated": when}]
        for role, text in messages:
            kind, content = ("user", [{"text": text}]) if role == "user" else ("gemini", text)
            name = str(uuid.uuid4())
            records.append({"id": name, "timestamp": when, "type": kind, "content": content})
        return records

    def place_of_copy(self, files: Files, header: Header, path: str) -> Place:
        return _place(files, header.cwd, path.partition("/")[2])

    def memory(self, files: Files, cwd: str, repository: str) -> Place:
        return _place(files, cwd, "memory")


def _messages(record: Record) -> Iterator[Message]:
    said = texts(record.get("content"))
    if record.get("type") == "user":
        typed = (text for text in said if not text.startswith(_ADDED_BY_THE_AGENT))
        yield from (Message("user", text) for text in typed)
    elif record.get("type") == "gemini":
        yield from (Message("assistant", text) for text in said)
        for call in items(record, "toolCalls"):
            answers = (
                member(part, "functionResponse", "response") for part in items(call, "result")
            )
            result = "\n".join(string(each, "output") or string(each, "error") for each in answers)
            yield tool_call(string(call, "name"), member(call, "args"), result)


def _place(files: Files, cwd: str, below: str) -> Place:
    for marker in files.paths(f"*/{_MARKER}"):
        if files.text(marker).strip() == cwd:
            return Place(f"{os.path.dirname(marker)}/{below}")
    name = re.sub("[^a-z0-9]+", "-", os.path.basename(cwd).lower()).strip("-")[:64] or "project"
    folder = f"{name}-{_hash(cwd)[:8]}"
    return Place(f"{folder}/{below}", {f"{folder}/{_MARKER}": cwd})


def _hash(cwd: str) -> str:
    return hashlib.sha256(os.fsencode(cwd)).hexdigest()
