"""From a monitor to its journal's process. No request names a run: it has only the one."""

from typing import Any, Literal

from pydantic import Field

from enforcer.protocol.messages import Model, one_of


class Append(Model):
    type: Literal["append"] = "append"
    event: str
    durable: bool
    members: dict[str, Any]


class Lose(Model):
    """Count events that could not be recorded, for the next `gap`. It gets no reply."""

    type: Literal["lose"] = "lose"
    event: str
    count: int = Field(ge=0)
    reason: str


class Checkpoint(Model):
    type: Literal["checkpoint"] = "checkpoint"


class Close(Model):
    type: Literal["close"] = "close"
    members: dict[str, Any]


class Written(Model):
    """The reply to each request, and to the journal's creation."""

    type: Literal["written", "failed"] = "written"
    message: str = ""


Request = Append | Lose | Checkpoint | Close
REQUEST = one_of(Request)
