"""What a monitor may ask of the launcher: a request's name, and whole numbers. No path, and no
other text, ever goes with it. privileged/launcher/session.py says what each one does.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict

from enforcer.protocol.wire import Message

Name = Literal[
    "open-policy",
    "admit",
    "prepare",
    "set-limits",
    "open-journal",
    "mark-last",
    "signal",
    "peek",
    "identify",
    "fork-sandbox",
    "build-sandbox",
    "kill-sandbox",
    "release-sandbox",
    "mount",
    "start-cleanup",
    "new-log",
    "adopt-abandoned",
    "remove",
    "take-cache",
    "list-caches",
    "look-at-cache",
    "discard-cache",
    "open-cache-usage",
    "measure-caches",
]
CONTROL_SOCKET = 0  # the file number by which `remove` names the run's control socket


class Request(TypedDict):
    name: Name
    numbers: list[int]


class Reply(TypedDict):
    values: list[int | str]
    descriptors: int  # how many come with it


class Refusal(TypedDict):
    errno: int | None  # None: the message is for the user as it stands
    message: str


class Failed(TypedDict):
    """The last message of any process that the launcher started, if it ends in an error."""

    type: Literal["failed"]
    message: str


class RetentionLimits(TypedDict):
    """For how many seconds each kind is kept. Infinity means for ever."""

    journals: float
    undo: float
    caches: float


class Account(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    limits: Mapping[int, tuple[int, int]] = {}  # a caller's own rlimits


class Caller(NamedTuple):
    """What the launcher tells the process that takes over a connection."""

    user: Account
    greeting: Message
    is_rootless: bool


class Blocked(TypedDict):
    """From `peek`: a thread in a file system call."""

    pid: int
    is_lock: bool
    path: str
