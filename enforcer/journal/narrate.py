"""A record in words: who did what, and on whose word. All that it returns is printable."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX
from enforcer.journal.records import Process, Record, Witness, as_text
from enforcer.text import printable

TROUBLE = frozenset({"denied", "cut-off", "failed", "not-kept", "set-aside", "collided", "gap"})
# What became of a file at a protected or a flagged name.
GUARDED = {
    "held": "kept from the host until the user accepts it",
    "flagged": "changed on the host, and worth a look",
    "removed": "a protected file, deleted on the host",
    "set-aside": "found on the host by the check at the run's end, and now held",
    "accepted": "the user allowed the held file onto the host",
}
_VALUES_SHOWN = 20
_PLACES = {
    "flag": "{}",
    "terminal": "the terminal, {}",
    "command": "enforcer grant, {}",
    "approval": "the answer to {}",
    "accept": "enforcer accept, {}",
}
_ANSWERS = {
    "once": "yes, once",
    "run": "yes, for the run",
    "no": "no",
    "timeout": "no answer in time, which means no",
    "granted": "settled by a new grant",
}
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
    form = _PLACES.get(witness.channel) if witness.place else None
    return printable(
        form.format(witness.place) if form else f"{witness.channel} {witness.place}".strip()
    )


def authority(witness: Witness | None) -> str:
    if witness is None:
        return ""
    return f"on the {word(witness.source)}'s word: {word(witness.span)} ({place(witness)})"


def holder(name: str) -> str:
    if name.startswith(SERVER_PREFIX):
        return f"MCP server {word(name.removeprefix(SERVER_PREFIX))}"
    return "the main sandbox" if name == MAIN_HOLDER else f"delegate {word(name)}"


def results(record: Record) -> str:
    """What an observation selected."""
    pairs = [(name, value) for name, values in record.lists("results").items() for value in values]
    words = [f"{word(name)}={word(value)}" for name, value in pairs[:_VALUES_SHOWN]]
    more = f" and {len(pairs) - _VALUES_SHOWN:,} more" if len(pairs) > _VALUES_SHOWN else ""
    return f"returned {' '.join(words)}{more}" if words else "returned nothing new that qualifies"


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
        record, held_by = self.record, self.record.text("holder")
        return _join(
            " ",
            action(record),
            "and the like" if record.others and record.event != "consumed" else "",
            _again(record.number("count")),
            *(f"by {actor(process)}" for process in record.processes[:1]),
            f"in {holder(held_by)}" if held_by not in ("", MAIN_HOLDER) else "",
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
    unread.skip("selection", "charges", "selectors", "loan")
    record = unread.record
    seen = dict.fromkeys(word(field.observation) for field in record.fields if field.observation)
    what = _join(
        ", ",
        unread.deed(),
        unread.budget(),
        unread.say("parent", "lent from grant {}" if record.text("loan") else "from grant {}"),
        f"filled by {' and '.join(seen)}" if seen else "",
        "once a call returns the value" if record.texts("selectors") else "",
    )
    return [_join(": ", unread.say("grant"), what), authority(record.witness)]


def _issued(unread: _Unread) -> list[str]:
    what = _join(", ", unread.deed(), unread.budget(), unread.say("grant", "under grant {}"))
    return [_join(": ", unread.say("lease"), what)]


def _consumed(unread: _Unread) -> list[str]:
    return [_join(", ", unread.deed(), unread.papers()), authority(unread.record.witness)]


def _denied(unread: _Unread) -> list[str]:
    unread.skip("selection", "field")
    headline = _join(" ", unread.deed(), unread.say("code", "[{}]"))
    return [headline, unread.prose("cause"), unread.prose("remedy")]


def _workflow(unread: _Unread) -> list[str]:
    unread.skip("witness", "operations", "after")
    said = {key: as_text(value) for key, value in unread.record.table("witness").items()}
    where = f"{word(said.get('channel', ''))} {word(said.get('place', ''))}"
    return [f"{word(said.get('span', ''))} ({where})"]


def _observed(unread: _Unread) -> list[str]:
    unread.skip("results", "rejected")
    what = _join(", ", unread.deed(), unread.papers())
    headline = _join(": ", unread.say("observation"), what)
    return [headline, results(unread.record), *unread.record.texts("rejected")]


def _asked(unread: _Unread) -> list[str]:
    unread.skip("operation", "process", "holder")
    by = [f"by {actor(process)}" for process in unread.record.processes[:1]]
    what = _join(" ", unread.say("selection"), *by)
    seen = unread.prose("seen_in")
    return [
        _join(": ", unread.say("question", "question {}"), what),
        seen and f"first seen in {seen}",
    ]


def _answered(unread: _Unread) -> list[str]:
    answer = unread.prose("answer")
    where = unread.prose("place")
    said = _join(" ", _ANSWERS.get(answer, word(answer)), where and f"({where})")
    return [_join(": ", unread.say("question", "question {}"), unread.say("selection"), said)]


def _delegated(unread: _Unread) -> list[str]:
    unread.skip("process")
    parent = unread.prose("parent")
    by = [f"by {actor(process)}" for process in unread.record.processes[:1]]
    what = _join(" ", unread.say("program"), *by, parent and f"from {holder(parent)}")
    return [_join(": ", holder(unread.prose("holder")), what)]


def _returned(unread: _Unread) -> list[str]:
    return [_join(": ", holder(unread.prose("holder")), *_finished(unread))]


def _revoked(unread: _Unread) -> list[str]:
    what = _join(", ", unread.deed(), unread.papers(), unread.say("uid", "by uid {}"))
    return [_join(": ", what, unread.prose("reason"))]


def _finished(unread: _Unread) -> list[str]:
    ending = _join(": ", unread.say("status", "exit status {}"), unread.prose("reason"))
    return [_join("; ", ending, unread.say("lost", "{} record(s) were lost"))]


def _gap(unread: _Unread) -> list[str]:
    unread.skip("lost", "events")
    record = unread.record
    headline = f"{record.lost:,} record(s) could not be written"
    return [
        _join(" ", headline, unread.say("since", "since {}")),
        _facts(record.table("events")),
        unread.prose("reason"),
    ]


def _guarded(unread: _Unread) -> list[str]:
    unread.skip("detail")
    record = unread.record
    detail = dict(record.table("detail"))
    reason = as_text(detail.pop("reason", None))
    headline = _join(", ", unread.deed(), unread.papers(), unread.say("uid", "by uid {}"))
    return [headline, _join(": ", GUARDED[record.event], reason), _facts(detail)]


def _checkpoint(unread: _Unread) -> list[str]:
    return ["signs every record before it"]


def _anything(unread: _Unread) -> list[str]:
    detail = dict(unread.record.table("detail"))
    if detail:
        unread.skip("detail")
    # On a line of its own it needs no quotes, which would garble the paths in it.
    reason = printable(as_text(detail.pop("reason", None)))
    headline = _join(", ", unread.deed(), unread.papers())
    return [headline, _facts(detail), reason and f"reason: {reason}"]


def _facts(detail: dict[str, object]) -> str:
    return ", ".join(f"{word(name)} {word(as_text(value))}" for name, value in detail.items())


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
    "revoked": _revoked,
    "workflow": _workflow,
    "observed": _observed,
    "asked": _asked,
    "answered": _answered,
    "delegated": _delegated,
    "returned": _returned,
    "finished": _finished,
    "checkpoint": _checkpoint,
    "gap": _gap,
    **dict.fromkeys(GUARDED, _guarded),
}
