"""Reads records one at a time. A journal may come from anywhere, so no shape is assumed."""

import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from enforcer.journal import chain, store
from enforcer.journal.chain import JournalError
from enforcer.text import quoted

MAX_NESTING = 32
_POLL_SECONDS = 0.1
_TAIL_BYTES = 1 << 14


class Witness(NamedTuple):
    source: str
    channel: str
    place: str
    span: str


class Field(NamedTuple):
    name: str
    value: str
    source: str
    owner: str
    witness: Witness | None
    observation: str  # the observation that supplied the value, if a selector did


class Process(NamedTuple):
    pid: int | None
    name: str
    exe: str


class Record(NamedTuple):
    seq: int
    time: datetime
    event: str
    members: dict[str, Any]
    line: bytes

    def text(self, name: str) -> str:
        return as_text(self.members.get(name))

    def number(self, name: str) -> int | None:
        return _integer(self.members.get(name))

    def table(self, name: str) -> dict[str, Any]:
        return _table(self.members.get(name))

    def texts(self, name: str) -> list[str]:
        return [as_text(item) for item in _items(self.members.get(name))]

    def lists(self, name: str) -> dict[str, list[str]]:
        return {key: list(map(as_text, _items(each))) for key, each in self.table(name).items()}

    @property
    def times(self) -> int:
        """How many events the record stands for."""
        return self.number("count") or 1

    @property
    def lost(self) -> int:
        """For a gap, how many events were not recorded."""
        return max(self.number("lost") or 1, 1) if self.event == chain.GAP else 0

    @property
    def fields(self) -> list[Field]:
        """The first is the destination."""
        return [_field(name, _table(field)) for name, field in self.table("fields").items()]

    @property
    def destination(self) -> str:
        return as_text(_table(next(iter(self.table("fields").values()), None)).get("value"))

    @property
    def others(self) -> list[str]:
        """Samples of the other destinations that were aggregated into this record."""
        return [each for each in self.texts("samples") if each not in ("", self.destination)]

    @property
    def witness(self) -> Witness | None:
        return next((field.witness for field in self.fields if field.witness), None)

    @property
    def processes(self) -> list[Process]:
        """The acting process, then its ancestors."""
        actor = self.table("process")
        line = [actor, *map(_table, _items(actor.get("ancestors")))] if actor else []
        return [
            Process(_integer(each.get("pid")), as_text(each.get("name")), as_text(each.get("exe")))
            for each in line
        ]


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def parse(line: bytes) -> Record | None:
    try:
        members = json.loads(line.decode("ascii"))
        seq, event = members["seq"], members["event"]
        moment = datetime.fromisoformat(members["time"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    if type(seq) is not int or not isinstance(event, str) or moment.tzinfo is None:
        return None
    if not 1900 < moment.year < 9999 or (_may_be_deep(line) and _is_deep(members, MAX_NESTING)):
        return None
    return Record(seq, moment, event, members, line)


def open_journal(path: Path) -> BinaryIO:
    try:
        # Without O_NONBLOCK, a FIFO in its place would hang the reader.
        file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    except OSError as error:
        raise JournalError(f"cannot read {quoted(str(path))}: {error.strerror}") from error
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise JournalError(f"cannot read {quoted(str(path))}: it is not a regular file")
    return file


def lines(file: BinaryIO) -> Iterator[bytes]:
    """Whole lines. An oversized one is yielded as an empty line. A torn last one stays unread."""
    while line := file.readline(chain.MAX_RECORD_BYTES + 1):
        if len(line) > chain.MAX_RECORD_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(chain.MAX_RECORD_BYTES)
            yield b"\n"
        elif line.endswith(b"\n"):
            yield line
        else:
            file.seek(-len(line), os.SEEK_CUR)
            return


def lines_backwards(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Whole lines, each with the offset of its end. It stops at an oversized line."""
    start, rest, is_torn = file.seek(0, os.SEEK_END), b"", True
    while start and len(rest) <= chain.MAX_RECORD_BYTES:
        size = min(start, max(_TAIL_BYTES, len(rest)))
        start = file.seek(start - size)
        rest = file.read(size) + rest
        end = len(rest)
        while end and ((begin := rest.rfind(b"\n", 0, end - (not is_torn)) + 1) or not start):
            if not is_torn:
                yield start + end, rest[begin:end]
            end, is_torn = begin, False
        rest = rest[:end]


def read(
    path: Path,
    damaged: Callable[[int], None] = lambda number: None,
    *,
    waiting: Callable[[], None] | None = None,
) -> Iterator[Record]:
    """Yields each record. With `waiting`, called before each pause, it follows a live run."""
    number = position = 0
    with open_journal(path) as journal:
        while True:
            # Checked first, so that the last pass sees all that the monitor wrote.
            live = waiting is not None and store.is_running(journal.fileno())
            # A new buffer each pass: the writer truncates a record that it could not finish.
            with open(journal.fileno(), "rb", closefd=False) as file:
                file.seek(position)
                for line in lines(file):
                    number += 1
                    if record := parse(line):
                        require_known_format(record, path)
                        yield record
                    else:
                        damaged(number)
                position = file.tell()
            if not live or waiting is None:
                return
            waiting()
            time.sleep(_POLL_SECONDS)


def require_known_format(record: Record, path: Path) -> None:
    if record.seq == 1 and (version := record.number("format") or 0) > chain.FORMAT:
        raise JournalError(
            f"{quoted(str(path))} is in format {version}, and this enforcer reads up to format "
            f"{chain.FORMAT}; read it with a newer enforcer"
        )


def _field(name: str, field: dict[str, Any]) -> Field:
    stored = _table(field.get("witness"))
    witness = Witness(*(as_text(stored.get(key)) for key in Witness._fields)) if stored else None
    value, source, owner = (as_text(field.get(key)) for key in ("value", "source", "owner"))
    return Field(name, value, source, owner, witness, as_text(field.get("observation")))


def _may_be_deep(line: bytes) -> bool:
    return line.count(b"[") + line.count(b"{") > MAX_NESTING


def _is_deep(value: object, allowed: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not allowed or any(_is_deep(each, allowed - 1) for each in inner)


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _integer(value: object) -> int | None:
    return value if type(value) is int else None
