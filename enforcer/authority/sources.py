"""The four sources of a value, and the evidence that a value came from one."""

from enum import StrEnum
from typing import NamedTuple


class Source(StrEnum):
    """Decided by the channel that a value arrived on, never by its wording or its sender."""

    USER = "user"
    WORKFLOW = "workflow"
    SCHEMA = "schema"
    RUNTIME = "runtime"


class Witness(NamedTuple):
    source: Source
    channel: str  # "flag", "profile", ...
    place: str  # where in that channel: "--grant 2", "/home/me/ci.toml grants[0]"
    span: str  # the words themselves


class Proof(NamedTuple):
    """Why a field may hold a value: its source and, for authority, that source's words."""

    value: str
    source: Source
    witness: Witness | None = None
    observation: str | None = None  # where the user's words were a selector: what filled it
