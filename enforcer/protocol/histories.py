"""An agent's kept history, and what the monitor has the planner do to it before a run starts."""

from typing import Literal

from enforcer.protocol.messages import Model, one_of


class History(Model):
    """A persistent directory that does not depend on the run's list of profiles."""

    name: str  # the agent's, and the user's name for a separate history if there is one
    path: str  # with ~, wherever the run has it
    former_paths: list[str] = []  # as labels gave it when each list of profiles had its own
    takes_imports: bool = False


class Merge(Model):
    """Move an earlier history into this one. Descriptors: the earlier directory, then this."""

    type: Literal["merge"] = "merge"


class Import(Model):
    """Add what the user has outside. One descriptor: the directory that the run has at `path`."""

    type: Literal["import"] = "import"
    path: str


class Prepared(Model):
    """There are no more requests. It has no reply."""

    type: Literal["prepared"] = "prepared"


class Done(Model):
    """The reply to Merge and to Import."""

    type: Literal["done"] = "done"
    has_moved: bool = False
    error: str | None = None
    notices: list[str] = []


REQUEST = one_of(Merge | Import | Prepared)
