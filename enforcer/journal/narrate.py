"""A record in words: who did what, and on whose word. All that it returns is printable."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from enforcer.authority.state import MAIN_HOLDER
from enforcer.journal.records import Process, Record, Witness, as_text
from enforcer.text import printable

TROUBLE = frozenset({"denied", "cut-off", "failed"})
_ENVELOPE = frozenset({"seq", "time", "event", "run", "hash", "signature", "samples"})


class Telling(NamedTuple):
    headline: str
    notes: list[str]


def tell(record: Record) -> Telling:
    unread = _Unread(record)
    headline, *notes = _TELLERS.get(record.event, _anything)(unread)
    # Whatever a later version adds is still shown.
    rest = " ".join(f"{word(name)}={word(text)}" for name, text in unread.rest())
    first, *others = [
        printable(line) for line in (headline, *notes, samples(record), rest) if line
    ] or [""]
    return Telling(first, others)


def word(text: str) -> str:
    """Quoted as for a shell, so that a name cannot pass for the words around it."""
    return printable(shlex.quote(text))


def action(record: Record) -> str:
    """The operation and its fields, spelled like a selection."""
    fields = record.fields
    words = [word(record.text("operation"))] if "operation" in record.members else []
    words += [word(field.value) for field in fields[:1]]
    return " ".join(words + [f"{word(field.name)}={word(field.value)}" for field in fields[1:]])


def actor(process: Process) -> str:
    return f"{word(process.name)} (pid {process.pid})"


def place(witness: Witness) -> str:
    channel = "" if witness.channel == "flag" and witness.place else witness.channel
    return printable(f"{channel} {witness.place}".strip())


def authority(witness: Witness | None) -> str:
    if witness is None:
        return ""
    return f"on the {word(witness.source)}'s word: {word(witness.span)} ({place(witness)})"


def samples(record: Record) -> str:
    return f"such as {', '.join(map(word, record.others))}" if record.others else ""


def budget(record: Record) -> str:
    uses, ttl = record.text("uses"), record.members.get("ttl")
    words = {"": "", "1": "1 use", "any": "any number of uses"}.get(uses, f"{word(uses)} uses")
    if ttl is None:
        return words
    seconds = round(ttl, 1) if isinstance(ttl, float) and ttl > 1 else ttl
    return f"{words} within {word(as_text(seconds).removesuffix('.0'))} s".strip()


class _Unread:
    """A record, and which of its members are yet to be told."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self._told = set(_ENVELOPE)

    def skip(self, *names: str) -> None:
        self._told.update(names)

    def prose(self, name: str) -> str:
        self.skip(name)
        return self.record.text(name)

    def say(self, name: str, phrase: str = "{}") -> str:
        text = self.prose(name)
        return phrase.format(word(text)) if text else ""

    def deed(self) -> str:
        self.skip("operation", "fields", "process", "holder", "count")
        record, holder = self.record, self.record.text("holder")
        return _join(
            " ",
            action(record),
            "and the like" if record.others and record.event != "consumed" else "",
            _again(record.number("count")),
            *(f"by {actor(process)}" for process in record.processes[:1]),
            f"in delegate {word(holder)}" if holder not in ("", MAIN_HOLDER) else "",
        )

    def papers(self) -> str:
        return _join(" of ", self.say("lease", "lease {}"), self.say("grant", "grant {}"))

    def budget(self) -> str:
        self.skip("uses", "ttl", "depth")
        return budget(self.record)

    def rest(self) -> list[tuple[str, str]]:
        members = self.record.members.items()
        return [(name, as_text(value)) for name, value in members if name not in self._told]


def _started(unread: _Unread) -> list[str]:
    unread.skip("format", "key", "profiles", "project")
    record = unread.record
    project, profiles = record.text("project"), ", ".join(map(word, record.texts("profiles")))
    return [
        _join(
            " ",
            unread.say("program"),
            unread.say("user", "as {}"),
            unread.say("uid", "(uid {})" if record.text("user") else "as uid {}"),
            unread.say("host", "on {}"),
            unread.say("cwd", "in {}"),
        ),
        _join(
            ", ",
            unread.say("run", "run {}"),
            f"project {word(project)}" if project not in ("", record.text("cwd")) else "",
            profiles and f"profiles: {profiles}",
        ),
    ]


def _granted(unread: _Unread) -> list[str]:
    unread.skip("selection")
    what = _join(", ", unread.deed(), unread.budget(), unread.say("parent", "from grant {}"))
    return [_join(": ", unread.say("grant"), what), authority(unread.record.witness)]


def _issued(unread: _Unread) -> list[str]:
    what = _join(", ", unread.deed(), unread.budget(), unread.say("grant", "under grant {}"))
    return [_join(": ", unread.say("lease"), what)]


def _consumed(unread: _Unread) -> list[str]:
    return [_join(", ", unread.deed(), unread.papers()), authority(unread.record.witness)]


def _denied(unread: _Unread) -> list[str]:
    unread.skip("selection", "field")
    headline = _join(" ", unread.deed(), unread.say("code", "[{}]"))
    return [headline, unread.prose("cause"), unread.prose("remedy")]


def _finished(unread: _Unread) -> list[str]:
    return [_join(": ", unread.say("status", "exit status {}"), unread.prose("reason"))]


def _checkpoint(unread: _Unread) -> list[str]:
    return ["signs every record before it"]


def _anything(unread: _Unread) -> list[str]:
    detail = unread.record.table("detail")
    if detail:
        unread.skip("detail")
    facts = (f"{word(name)} {word(as_text(value))}" for name, value in detail.items())
    return [_join(", ", unread.deed(), unread.papers()), ", ".join(facts)]


def _again(count: int | None) -> str:
    if count is None:
        return ""
    return "once more" if count == 1 else f"{count:,} more times"


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


_TELLERS: dict[str, Callable[[_Unread], list[str]]] = {
    "started": _started,
    "granted": _granted,
    "issued": _issued,
    "consumed": _consumed,
    "denied": _denied,
    "finished": _finished,
    "checkpoint": _checkpoint,
}
