"""Describes a record for people: who did what, and who allowed it. The text is safe to print."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX
from enforcer.journal.records import Process, Record, Witness, as_text
from enforcer.text import printable

ROOTLESS_SIGNATURE = "rootless: the key is the user's own, so the user could have rewritten this"
PROBLEM_EVENTS = frozenset(
    {"denied", "cut-off", "failed", "not-kept", "set-aside", "collided", "gap"}
)
# What became of a file at a protected or a flagged name.
FILE_EVENTS = {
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


class Description(NamedTuple):
    headline: str
    notes: list[str]


def describe(record: Record, *, with_attribution: bool = True) -> Description:
    members = _Members(record, with_attribution)
    headline, *notes = _DESCRIBERS.get(record.event, _generic)(members)
    # Whatever a later version adds is still shown.
    rest = " ".join(f"{shell_word(name)}={shell_word(text)}" for name, text in members.rest())
    first, *others = [
        printable(line) for line in (headline, *notes, samples(record), rest) if line
    ] or [""]
    return Description(first, others)


def shell_word(text: str) -> str:
    """Quoted as for a shell, so that a name cannot pass for the words around it."""
    return printable(shlex.quote(text))


def action(record: Record) -> str:
    """The operation and its fields, spelled like a selection."""
    fields = record.fields
    words = [shell_word(record.text("operation"))] if "operation" in record.members else []
    words += [shell_word(field.value) for field in fields[:1]]
    return " ".join(
        words + [f"{shell_word(field.name)}={shell_word(field.value)}" for field in fields[1:]]
    )


def actor(process: Process) -> str:
    return f"{shell_word(process.name)} (pid {process.pid})"


def place(witness: Witness) -> str:
    form = _PLACES.get(witness.channel) if witness.place else None
    return printable(
        form.format(witness.place) if form else f"{witness.channel} {witness.place}".strip()
    )


def attribution(witness: Witness | None) -> str:
    if witness is None:
        return ""
    source, span = shell_word(witness.source), shell_word(witness.span)
    return f"allowed by the {source}: {span} ({place(witness)})"


def holder(name: str) -> str:
    if name.startswith(SERVER_PREFIX):
        return f"MCP server {shell_word(name.removeprefix(SERVER_PREFIX))}"
    return "the main sandbox" if name == MAIN_HOLDER else f"delegate {shell_word(name)}"


def results(record: Record) -> str:
    """What an observation selected."""
    pairs = [(name, value) for name, values in record.lists("results").items() for value in values]
    words = [f"{shell_word(name)}={shell_word(value)}" for name, value in pairs[:_VALUES_SHOWN]]
    more = f" and {len(pairs) - _VALUES_SHOWN:,} more" if len(pairs) > _VALUES_SHOWN else ""
    return f"returned {' '.join(words)}{more}" if words else "returned nothing new that qualifies"


def samples(record: Record) -> str:
    return f"such as {', '.join(map(shell_word, record.others))}" if record.others else ""


def budget(record: Record) -> str:
    uses, ttl = record.text("uses"), record.members.get("ttl")
    words = {"": "", "1": "1 use", "any": "any number of uses"}.get(
        uses, f"{shell_word(uses)} uses"
    )
    if ttl is None:
        return words
    seconds = round(ttl, 1) if isinstance(ttl, float) and ttl > 1 else ttl
    return f"{words} within {shell_word(as_text(seconds).removesuffix('.0'))} s".strip()


class _Members:
    """Formats a record's members, and tracks which have not been shown yet."""

    def __init__(self, record: Record, with_attribution: bool) -> None:
        self.record = record
        self._with_attribution = with_attribution
        self._shown = set(_ENVELOPE)

    def skip(self, *names: str) -> None:
        self._shown.update(names)

    def raw(self, name: str) -> str:
        self.skip(name)
        return self.record.text(name)

    def format(self, name: str, phrase: str = "{}") -> str:
        text = self.raw(name)
        return phrase.format(shell_word(text)) if text else ""

    def effect(self) -> str:
        self.skip("operation", "fields", "process", "holder", "count")
        record, held_by = self.record, self.record.text("holder")
        return _join(
            " ",
            action(record),
            "and the like" if record.others and record.event != "consumed" else "",
            _repeats(record.number("count")),
            *(f"by {actor(process)}" for process in record.processes[:1]),
            f"in {holder(held_by)}" if held_by not in ("", MAIN_HOLDER) else "",
        )

    def ids(self) -> str:
        return _join(" of ", self.format("lease", "lease {}"), self.format("grant", "grant {}"))

    def budget(self) -> str:
        self.skip("uses", "ttl", "depth")
        return budget(self.record)

    def attribution(self) -> str:
        return attribution(self.record.witness) if self._with_attribution else ""

    def rest(self) -> list[tuple[str, str]]:
        members = self.record.members.items()
        return [(name, as_text(value)) for name, value in members if name not in self._shown]


def _started(members: _Members) -> list[str]:
    members.skip("format", "key", "profiles", "project", "rootless")
    record = members.record
    project, profiles = record.text("project"), ", ".join(map(shell_word, record.texts("profiles")))
    return [
        _join(
            " ",
            members.format("program"),
            members.format("user", "as {}"),
            members.format("uid", "(uid {})" if record.text("user") else "as uid {}"),
            members.format("host", "on {}"),
            members.format("cwd", "in {}"),
        ),
        _join(
            ", ",
            members.format("run", "run {}"),
            f"project {shell_word(project)}" if project not in ("", record.text("cwd")) else "",
            profiles and f"profiles: {profiles}",
        ),
        ROOTLESS_SIGNATURE if record.members.get("rootless") is True else "",
    ]


def _granted(members: _Members) -> list[str]:
    members.skip("selection", "charges", "selectors", "loan")
    record = members.record
    seen = dict.fromkeys(
        shell_word(field.observation) for field in record.fields if field.observation
    )
    what = _join(
        ", ",
        members.effect(),
        members.budget(),
        members.format("parent", "lent from grant {}" if record.text("loan") else "from grant {}"),
        f"filled by {' and '.join(seen)}" if seen else "",
        "once a call returns the value" if record.texts("selectors") else "",
    )
    return [_join(": ", members.format("grant"), what), members.attribution()]


def _issued(members: _Members) -> list[str]:
    what = _join(
        ", ", members.effect(), members.budget(), members.format("grant", "under grant {}")
    )
    return [_join(": ", members.format("lease"), what)]


def _consumed(members: _Members) -> list[str]:
    return [_join(", ", members.effect(), members.ids()), members.attribution()]


def _denied(members: _Members) -> list[str]:
    members.skip("selection", "field")
    headline = _join(" ", members.effect(), members.format("code", "[{}]"))
    return [headline, members.raw("cause"), members.raw("remedy")]


def _workflow(members: _Members) -> list[str]:
    members.skip("operations", "after")
    return [_given_by(members)]


def _given_by(members: _Members) -> str:
    members.skip("witness")
    witness = {key: as_text(value) for key, value in members.record.table("witness").items()}
    where = f"{shell_word(witness.get('channel', ''))} {shell_word(witness.get('place', ''))}"
    return f"{shell_word(witness.get('span', ''))} ({where})"


def _observed(members: _Members) -> list[str]:
    members.skip("results", "rejected")
    what = _join(", ", members.effect(), members.ids())
    headline = _join(": ", members.format("observation"), what)
    return [headline, results(members.record), *members.record.texts("rejected")]


def _asked(members: _Members) -> list[str]:
    members.skip("operation", "process", "holder")
    by = [f"by {actor(process)}" for process in members.record.processes[:1]]
    what = _join(" ", members.format("selection"), *by)
    seen = members.raw("seen_in")
    return [
        _join(": ", members.format("question", "question {}"), what),
        seen and f"first seen in {seen}",
    ]


def _answered(members: _Members) -> list[str]:
    answer = members.raw("answer")
    where = members.raw("place")
    outcome = _join(" ", _ANSWERS.get(answer, shell_word(answer)), where and f"({where})")
    return [
        _join(": ", members.format("question", "question {}"), members.format("selection"), outcome)
    ]


def _credential(members: _Members) -> list[str]:
    origin, ttl = members.raw("origin"), members.format("ttl", "for {} s")
    return [
        _join(", ", members.format("credential"), origin and f"from {origin}", ttl),
        _given_by(members),
    ]


def _delegated(members: _Members) -> list[str]:
    members.skip("process")
    parent = members.raw("parent")
    by = [f"by {actor(process)}" for process in members.record.processes[:1]]
    what = _join(" ", members.format("program"), *by, parent and f"from {holder(parent)}")
    return [_join(": ", holder(members.raw("holder")), what)]


def _returned(members: _Members) -> list[str]:
    return [_join(": ", holder(members.raw("holder")), *_finished(members))]


def _revoked(members: _Members) -> list[str]:
    what = _join(", ", members.effect(), members.ids(), members.format("uid", "by uid {}"))
    return [_join(": ", what, members.raw("reason"))]


def _finished(members: _Members) -> list[str]:
    ending = _join(": ", members.format("status", "exit status {}"), members.raw("reason"))
    return [_join("; ", ending, members.format("lost", "{} record(s) were lost"))]


def _gap(members: _Members) -> list[str]:
    members.skip("lost", "events")
    record = members.record
    headline = f"{record.lost:,} record(s) could not be written"
    return [
        _join(" ", headline, members.format("since", "since {}")),
        _facts(record.table("events")),
        members.raw("reason"),
    ]


def _file_event(members: _Members) -> list[str]:
    members.skip("detail")
    record = members.record
    detail = dict(record.table("detail"))
    reason = as_text(detail.pop("reason", None))
    headline = _join(", ", members.effect(), members.ids(), members.format("uid", "by uid {}"))
    return [headline, _join(": ", FILE_EVENTS[record.event], reason), _facts(detail)]


def _checkpoint(members: _Members) -> list[str]:
    return ["signs every record before it"]


def _generic(members: _Members) -> list[str]:
    detail = dict(members.record.table("detail"))
    if detail:
        members.skip("detail")
    # On a line of its own it needs no quotes, which would garble the paths in it.
    reason = printable(as_text(detail.pop("reason", None)))
    headline = _join(", ", members.effect(), members.ids())
    return [headline, _facts(detail), reason and f"reason: {reason}"]


def _facts(detail: dict[str, object]) -> str:
    return ", ".join(
        f"{shell_word(name)} {shell_word(as_text(value))}" for name, value in detail.items()
    )


def _repeats(count: int | None) -> str:
    if count is None:
        return ""
    return "once more" if count == 1 else f"{count:,} more times"


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


_DESCRIBERS: dict[str, Callable[[_Members], list[str]]] = {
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
    "credential": _credential,
    "delegated": _delegated,
    "returned": _returned,
    "finished": _finished,
    "checkpoint": _checkpoint,
    "gap": _gap,
    **dict.fromkeys(FILE_EVENTS, _file_event),
}
