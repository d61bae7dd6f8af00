"""The monitor asks the planner who a process is, on a channel of its own."""

from typing import TypedDict


class Process(TypedDict):
    pid: int
    name: str
    exe: str | None


class ProcessInfo(Process):
    """The journal stores it as it is."""

    ancestors: list[Process]  # nearest first


class Describe(TypedDict):
    pid: int


class Described(TypedDict):
    process: ProcessInfo | None  # None if it has gone, or is another user's
