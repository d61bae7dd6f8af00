"""The records of format 1, as they are written. `docs/journal.schema.json` describes each member.

Members are stored in the order in which they are given, and those that are None are left out.
The writer adds `seq`, `time`, `run`, `hash` and `signature`, and to the first record `format`,
`host` and `key`. Readers use `records.Record` instead, which trusts no shape.
"""

import re
from typing import Literal, NotRequired, TypedDict

from enforcer.authority import sources
from enforcer.authority.codes import Code
from enforcer.authority.sources import Source
from enforcer.authority.state import Ending
from enforcer.protocol.findings import FindingEvent, OutcomeEvent
from enforcer.protocol.processes import ProcessInfo

INIT_NAME = "enforcer-init"  # of a sandbox's process 1, the last of a process's ancestors

Answer = Literal["once", "run", "no", "timeout", "granted", "withdrawn"]


class Witness(TypedDict):
    source: Source
    channel: str
    place: str
    span: str


class Field(TypedDict):
    value: str
    source: Source
    owner: Source
    witness: Witness | None
    observation: NotRequired[str]


Fields = dict[str, Field]  # by name; the first is the destination


class _Repeatable(TypedDict, total=False):
    """A single event can have `process`. An aggregate of similar ones has the other two."""

    process: ProcessInfo | None
    count: int
    samples: list[str]


class Started(TypedDict):
    event: Literal["started"]
    uid: int
    user: str | None
    program: str
    cwd: str
    project: str | None
    profiles: list[str]
    rootless: NotRequired[Literal[True]]  # added by the journal's process


class Terms(TypedDict):
    """What a grant or a lease allows."""

    operation: str
    fields: Fields
    uses: int | Literal["any"]
    ttl: float | None
    holder: str
    depth: int


class Granted(Terms):
    event: Literal["granted"]
    grant: str
    selection: str
    parent: str | None
    charges: list[str] | None
    selectors: list[str] | None
    loan: Literal[True] | None


class Issued(Terms):
    event: Literal["issued"]
    lease: str
    grant: str
    process: ProcessInfo | None


class Consumed(_Repeatable):
    event: Literal["consumed"]
    lease: NotRequired[str]  # not in an aggregate
    grant: str
    operation: str
    fields: Fields
    holder: str


class Denied(_Repeatable):
    event: Literal["denied"]
    operation: str
    fields: Fields
    code: Code
    cause: str
    remedy: str
    selection: str | None
    field: str | None
    holder: str


class GrantEnded(TypedDict):
    event: Ending
    grant: str
    operation: str
    holder: str
    uid: int | None  # who revoked it
    reason: str | None  # why the monitor did


class LeaseEnded(TypedDict):
    event: Ending
    lease: str
    grant: str
    operation: str
    uid: int | None
    reason: str | None


class Workflow(TypedDict):
    event: Literal["workflow"]
    witness: Witness
    operations: list[str] | None
    after: dict[str, list[str]]


class Observed(TypedDict):
    event: Literal["observed"]
    observation: str
    lease: str
    grant: str
    operation: str
    fields: Fields
    holder: str
    results: dict[str, list[str]]
    rejected: list[str] | None


class Asked(TypedDict):
    event: Literal["asked"]
    question: int
    operation: str
    selection: str
    holder: str
    process: ProcessInfo | None
    seen_in: str | None


class Answered(TypedDict):
    event: Literal["answered"]
    question: int
    selection: str
    answer: Answer
    place: str | None


class Credential(TypedDict):
    event: Literal["credential"]
    credential: str  # its name
    origin: str
    ttl: float | None
    witness: Witness


class Delegated(TypedDict):
    event: Literal["delegated"]
    holder: str
    parent: str | None
    program: str
    process: ProcessInfo | None


class Returned(TypedDict):
    event: Literal["returned"]
    holder: str
    status: int | None
    reason: str | None


class Outcome(_Repeatable):
    """What became of an effect, as the broker or the gateway reports it."""

    event: OutcomeEvent
    operation: str
    lease: str | None
    fields: Fields
    detail: dict[str, str | int] | None


class Found(TypedDict):
    """What the check at the run's end found at one path."""

    event: FindingEvent
    operation: Literal["write"]
    fields: Fields
    detail: dict[str, str]


class Gap(TypedDict):
    event: Literal["gap"]
    lost: int
    events: dict[str, int]
    since: str
    reason: str


class Checkpoint(TypedDict):
    event: Literal["checkpoint"]


class Finished(TypedDict):
    event: Literal["finished"]
    status: int
    reason: str | None
    lost: NotRequired[int]  # the writer adds it


class AcceptedFile(TypedDict):
    sha256: str
    size: int
    mode: str


class Accepted(TypedDict):
    event: Literal["accepted"]
    operation: Literal["write"]
    fields: Fields
    uid: int
    detail: AcceptedFile


Repeatable = Consumed | Denied | Outcome
# What a monitor can append. The other four are signed, or are about the journal itself.
Appendable = (
    Started
    | Granted
    | Issued
    | Repeatable
    | GrantEnded
    | LeaseEnded
    | Workflow
    | Observed
    | Asked
    | Answered
    | Credential
    | Delegated
    | Returned
    | Found
)
Event = Appendable | Gap | Checkpoint | Finished | Accepted


def members(record: Event) -> dict[str, object]:
    """Every member except `event`, in order."""
    rest: dict[str, object] = dict(record)
    del rest["event"]
    return rest


def witness(of: sources.Witness) -> Witness:
    return {"source": of.source, "channel": of.channel, "place": of.place, "span": of.span}


def accepted(run: str, uid: int, path: str, file: AcceptedFile) -> Accepted:
    command = sources.Witness(Source.USER, "accept", f"by uid {uid}", f"enforcer accept {run}")
    field = Field(value=path, source=Source.USER, owner=Source.USER, witness=witness(command))
    return Accepted(
        event="accepted", operation="write", fields={"path": field}, uid=uid, detail=file
    )


def approval_place(question: int, answered_at: str) -> str:
    """An approval's `place`. Its start is part of format 1: it links the grant to its question."""
    return f"question {question}, {answered_at}"


def approval_question(place: str) -> str | None:
    found = re.match(r"question ([0-9]+)", place)
    return found[1] if found else None
