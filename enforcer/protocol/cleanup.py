"""The monitor's orders to the cleanup helper, which carries out one as the user, and exits.

Its replies are in helpers.py.
"""

from typing import Annotated, Literal

from pydantic import Field

from enforcer.protocol.messages import Model, one_of

RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]


class Sweep(Model):
    """Remove the temporary files that a log of leftovers lists. One descriptor: that log."""

    type: Literal["sweep"] = "sweep"


class MakeTrees(Model):
    """Make granted directories, so that they can be mounted. One descriptor: a log of leftovers."""

    type: Literal["make-trees"] = "make-trees"
    trees: list[str]
    umask: int


class CloseRun(Model):
    """Run the check at the end of a run. The items are Findings."""

    type: Literal["close-run"] = "close-run"
    run: RunId


class CloseAbandoned(Model):
    """The same, for a run whose monitor was killed. The items are lines for the user."""

    type: Literal["close-abandoned"] = "close-abandoned"
    run: RunId
    cwd: str


class TidyWriteLog(Model):
    """Note the run's end for a planner that died, or the user's next edits count as the run's."""

    type: Literal["tidy-write-log"] = "tidy-write-log"


class StopCacheWriters(Model):
    """One descriptor: the sandbox's /proc. Each item is a file whose writers are killed."""

    type: Literal["stop-cache-writers"] = "stop-cache-writers"
    caches: list[str]


Order = Sweep | MakeTrees | CloseRun | CloseAbandoned | TidyWriteLog | StopCacheWriters
ORDER = one_of(Order)
