"""What a process is handed once it has given up its privileges."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple, TypedDict

from enforcer.protocol.wire import Channel


class Places(TypedDict):
    """From the launcher to a waiting init and its broker. A monitor never names these paths."""

    undo: str
    cgroup: str  # empty if the run has no limits
    caches: list[str]


class Writable(NamedTuple):
    """A broker's only ways to change the host."""

    root: int  # a writable descriptor of the host's /, which only lib/guard/door.py uses
    # One thread that keeps the old root, for bind(2), which takes no descriptor.
    binder: Executor


class BrokerStart(NamedTuple):
    monitor: Channel
    gateway: Channel
    init: Channel
    init_pid: int
    writable: Writable
    undo: int  # the run's directory for undo data


class PlannerStart(NamedTuple):
    monitor: Channel
    lookups: Channel  # also to the monitor, which waits for these answers
    gateway: Channel
    launch: Channel


class JournalFiles(NamedTuple):
    run: str
    path: str  # of the run's directory, for messages: only its descriptor leads there
    directories: Sequence[int]  # the run's, then each above it in the state directory


class Opening(TypedDict):
    """The JournalFiles as a message from the launcher. Descriptors: the directories."""

    run: str
    path: str


class JournalStart(NamedTuple):
    monitor: Channel
    launcher: Channel  # which sends an Opening once the run is planned
    key: int
    uid: int
    is_rootless: bool
