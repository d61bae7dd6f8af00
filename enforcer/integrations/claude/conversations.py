"""Claude Code's conversations: projects/FOLDER/ID.jsonl, a tree of records linked by parent."""

import os
import re
import struct
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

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

_LONGEST_FOLDER = 200
_ADDED_BY_THE_AGENT = ("<system-reminder>", "<command-", "<local-command-")


class ClaudeConversations(ConversationFormat):
    directory = "projects"
    resume_command = "claude --resume"

    def wanted(self, arguments: Sequence[str]) -> Wanted | None:
        flags = {word.partition("=")[0] for word in arguments}
        if flags & {"-r", "--resume", "--from-pr"}:
            return Wanted.ALL
        return Wanted.LATEST if flags & {"-c", "--continue"} else None

    def pattern(self, project: str) -> str:
        return f"{_folder(project)[:_LONGEST_FOLDER]}*/*.jsonl"

    def header(self, files: Files, path: str, records: Iterable[Record]) -> Header | None:
        first = next((record for record in records if string(record, "cwd")), None)
        if first is None or first.get("isSidechain"):
            return None
        name = os.path.basename(path).removesuffix(".jsonl")
        return Header(name, first["cwd"], string(first, "entrypoint"))

    def messages(self, records: Iterable[Record]) -> list[Message]:
        linked = {
            name: record
            for record in records
            if (name := string(record, "uuid")) and not record.get("isSidechain")
        }
        said = [name for name, each in linked.items() if each.get("type") in ("user", "assistant")]
        results = {
            string(part, "tool_use_id"): "\n".join(texts(member(part, "content")))
            for name in said
            for part in items(linked[name], "message", "content")
        }
        # The live branch. It begins at the last summary, if there is one.
        branch, name = [], said[-1] if said else ""
        while name in linked:
            branch.append(linked.pop(name))
            name = string(branch[-1], "parentUuid")
        return [message for record in reversed(branch) for message in _messages(record, results)]

    def new_place(self, files: Files, header: Header, now: datetime) -> Place:
        return Place(f"{_folder(header.cwd)}/{header.id}.jsonl")

    def records(self, header: Header, messages: Sequence[Message], now: datetime) -> list[Record]:
        common = {"sessionId": header.id, "cwd": header.cwd, "timestamp": timestamp(now)}
        records, parent = [], None
        for role, text in messages:
            name = str(uuid.uuid4())
            message: Record = {"role": role, "content": text}
            if role == "assistant":
                message |= {
                    "id": f"msg_{name}",
                    "type": "message",
                    "content": [{"type": "text", "text": text}],
                    "stop_reason": "end_turn",
                    "usage": {"input_tokens": 0, "output_tokens": 0},
                }
            link = {"parentUuid": parent, "isSidechain": False, "uuid": name}
            records.append({**link, "type": role, "message": message, **common})
            parent = name
        return records

    def memory(self, files: Files, cwd: str, repository: str) -> Place:
        return Place(f"{_folder(repository)}/memory")


def _messages(record: Record, results: dict[str, str]) -> Iterator[Message]:
    content = member(record, "message", "content")
    if record.get("type") == "user" and not record.get("isMeta"):
        typed = (text for text in texts(content) if not text.startswith(_ADDED_BY_THE_AGENT))
        yield from (Message("user", text) for text in typed)
    elif record.get("type") == "assistant":
        for part in items(content):
            if member(part, "type") == "tool_use":
                result = results.get(string(part, "id"), "")
                yield tool_call(string(part, "name"), part.get("input"), result)
            else:
                yield Message("assistant", string(part, "text"))


def _folder(directory: str) -> str:
    """As Claude Code names it, which counts in UTF-16 and ends a long name with Java's hash."""
    encoded = directory.encode("utf-16-le", "replace")
    units = [unit for (unit,) in struct.iter_unpack("<H", encoded)]
    name = re.sub("[^a-zA-Z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _LONGEST_FOLDER:
        return name
    number, digits = 0, ""
    for unit in units:
        number = (number * 31 + unit) % 2**32
    number = min(number, 2**32 - number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:_LONGEST_FOLDER]}-{digits}"
