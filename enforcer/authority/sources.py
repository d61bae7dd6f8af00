"""The four sources of a value, and the evidence that a value came from one."""

from enum import StrEnum
from typing import NamedTuple


class Source(StrEnum):
    """Decided by the channel that a value arrived on, never by its wording or its sender."""

    USER = "user"
    WORKFLOW = "workflow"
    SCHEMA = "schema"
    RUNTIME = "runtime"

    @property
    def in_words(self) -> str:
        """For a message to the user."""
        return _IN_WORDS[self]


_IN_WORDS = {
    Source.USER: "you",
    Source.WORKFLOW: "the workflow",
    Source.SCHEMA: "the operation's description",
    Source.RUNTIME: "the program",
}


class Witness(NamedTuple):
    """The text that a grant or a workflow came from, and where it was given."""

    source: Source
    channel: str  # "flag", "profile", ...
    place: str  # where in that channel: "--grant 2", "/home/me/ci.toml grants[0]"
    span: str  # the words themselves


class Proof(NamedTuple):
    """A field's value, its source and, if the user supplied it, the text of their grant."""

    value: str
    source: Source
    witness: Witness | None = None
    observation: str | None = None  # the observation that supplied the value, if a selector did
