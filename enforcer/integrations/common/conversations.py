"""What an agent's integration says about the files in which it keeps its conversations.

A file that a run wrote is hostile, so any member of a record may be missing or of another type.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, Protocol

Record = dict[str, Any]

MAX_TOOL_CHARACTERS = 4000


class Files(Protocol):
    """The directory that holds the conversations. Paths are relative to it."""

    def paths(self, pattern: str) -> Iterator[str]: ...

    def text(self, path: str) -> str: ...


class Header(NamedTuple):
    id: str
    cwd: str
    kind: str = ""  # an agent may continue only the latest of its kind, such as an interactive one


class Message(NamedTuple):
    role: Literal["user", "assistant"]
    text: str


class Place(NamedTuple):
    path: str
    markers: Mapping[str, str] = {}  # other files, without which the agent would not look there


class Wanted(Enum):
    LATEST = auto()
    ALL = auto()


class ConversationFormat(ABC):
    directory: str  # in the agent's own
    resume_command: str  # a conversation's id follows

    @abstractmethod
    def wanted(self, arguments: Sequence[str]) -> Wanted | None:
        """Which conversations the agent would look for, if it were started with these."""

    @abstractmethod
    def pattern(self, project: str) -> str:
        """Matches at least the files of this project's conversations."""

    @abstractmethod
    def header(self, files: Files, path: str, records: Iterable[Record]) -> Header | None:
        """None for what the user cannot continue, such as a subagent's conversation."""

    @abstractmethod
    def messages(self, records: Iterable[Record]) -> list[Message]:
        """What was said and done, without the agent's instructions, settings and state."""

    @abstractmethod
    def new_place(self, files: Files, header: Header, now: datetime) -> Place: ...

    @abstractmethod
    def records(self, header: Header, messages: Sequence[Message], now: datetime) -> list[Record]:
        """A new conversation that holds these messages and nothing else."""

    def place_of_copy(self, files: Files, header: Header, path: str) -> Place:
        """Where a file that the user has at `path` belongs among `files`."""
        return Place(path)

    def for_run(self, content: bytes) -> bytes:
        """Adapts the user's own conversation to the settings that a run has."""
        return content

    def memory(self, files: Files, cwd: str, repository: str) -> Place | None:
        """The directory of the notes that the agent keeps on a project."""
        return None


def member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def string(value: Any, *keys: str) -> str:
    found = member(value, *keys)
    return found if isinstance(found, str) else ""


def items(value: Any, *keys: str) -> list[Any]:
    found = member(value, *keys)
    return found if isinstance(found, list) else []


def texts(content: Any) -> list[str]:
    """Of content that is either a string or a list of parts."""
    if isinstance(content, str):
        return [content]
    return [text for part in items(content) if (text := string(part, "text"))]


def tool_call(name: str, arguments: Any, result: str) -> Message:
    """As text, since an agent may act on a call that it finds in a conversation."""
    given = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    lines = [f"(I called the tool {name} with {_shortened(given)}, which returned:)"]
    lines += [f"> {line}" for line in _shortened(result).splitlines()]
    return Message("assistant", "\n".join(lines))


def timestamp(now: datetime) -> str:
    return now.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _shortened(text: str) -> str:
    return text[:MAX_TOOL_CHARACTERS] + " [cut]" * (len(text) > MAX_TOOL_CHARACTERS)
