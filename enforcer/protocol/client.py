"""The messages between the daemon's processes and `enforcer run`, `delegate` or `accept`.

A client and a monitor may be of different releases, so a client ignores a `type` that it does not
know. `run` imports this only under `TYPE_CHECKING`, because `typing` is slow to load.
"""

from typing import Literal, NotRequired, TypedDict

# Starting a run. The models that validate a Launch are in plan.py.


class Greeting(TypedDict):
    """The first message. One descriptor: a socket on which the client then sends a Launch."""

    type: Literal["run"]
    version: int
    sudo_uid: NotRequired[int | None]
    can_prompt: NotRequired[bool]


class Terminal(TypedDict):
    rows: int
    columns: int
    attributes: list[int]  # iflag, oflag, cflag, lflag, ispeed, ospeed
    control_characters: list[int]


StreamKind = Literal["pty", "pipe"]


class Streams(TypedDict, total=False):
    stdin: StreamKind
    stdout: StreamKind
    stderr: StreamKind | Literal["stdout"]
    terminal: Terminal | None


RepeatedOption = Literal["profiles", "grants", "skills", "variables", "credentials", "connect_to"]


class Options(TypedDict, total=False):
    profiles: list[str]
    grants: list[str]
    skills: list[str]
    variables: list[str]
    credentials: list[str]
    connect_to: list[str]
    upstream_ca: str | None
    ask: bool


class CommandLine(Options):
    command: list[str]


class ProcessContext(TypedDict):
    cwd: str
    environment: dict[str, str]
    umask: NotRequired[int]


class Launch(CommandLine, ProcessContext):
    streams: NotRequired[Streams]


# Client to monitor, during a run. A delegate's client may send only Signal.


class Signal(TypedDict):
    type: Literal["signal"]
    signal: int


class Grant(TypedDict):
    """The user typed a selection. The reply is a GrantResult."""

    type: Literal["grant"]
    channel: Literal["terminal"]
    selection: str
    place: str  # when and where on the line it was typed, for the journal


Choice = Literal["once", "run", "no"]


class Answer(TypedDict):
    """The user's answer to the Ask with this id."""

    type: Literal["answer"]
    id: int
    choice: Choice


class Refused(TypedDict):
    """The client withheld a call from an editor, and the monitor must journal that."""

    type: Literal["refused"]
    effect: tuple[str, dict[str, str]]  # operation, fields
    denial: tuple[str, str, str]  # code, cause, remedy
    holder: NotRequired[str]  # these two are for workers, and are ignored from a client
    pid: NotRequired[int | None]


class Drained(TypedDict):
    type: Literal["drained"]


ToMonitor = Signal | Grant | Answer | Refused | Drained


# Monitor to client.


class Started(TypedDict):
    """One descriptor for each name in `streams`: "pty", "stdin", "stdout" or "stderr"."""

    type: Literal["started"]
    run: str
    notices: list[str]
    streams: list[str]


class Stopped(TypedDict):
    """Job control has stopped the command."""

    type: Literal["stopped"]
    signal: int


class Notice(TypedDict):
    type: Literal["notice"]
    text: str


class GrantResult(TypedDict):
    type: Literal["granted", "not-granted"]
    text: str


class Ask(TypedDict):
    """An effect waits for the user's approval."""

    type: Literal["ask"]
    id: int
    lines: list[str]


class AskClosed(TypedDict):
    """The Ask with this id was answered, withdrawn or timed out."""

    type: Literal["ask-closed"]
    id: int


class Ending(TypedDict):
    """The command is gone, but the monitor is still waiting for something."""

    type: Literal["ending"]


class Drain(TypedDict):
    """Asks for any last Refused messages, followed by Drained."""

    type: Literal["drain"]


class Exited(TypedDict):
    """The last message. It comes with no Started if the command never started."""

    type: Literal["exited"]
    status: int
    summary: NotRequired[list[str]]  # a delegate has none
    warnings: list[str]


class Failed(TypedDict):
    """The last message, if the request was refused or the run cannot go on."""

    type: Literal["failed"]
    message: str


ForUser = Notice | GrantResult | Ask | AskClosed
FromMonitor = Started | Stopped | ForUser | Ending | Drain | Exited | Failed


# `enforcer accept`: Accept, Ready, Accepted, Recorded. Either reply may be Failed instead.


MAX_ACCEPTED = 10_000  # files, for one run


class Accept(TypedDict):
    type: Literal["accept"]
    version: Literal[1]
    run: str
    owner: int
    sudo_uid: NotRequired[int | None]


class Ready(TypedDict):
    type: Literal["ready"]


class AcceptedFile(TypedDict):
    path: str
    sha256: str
    size: int
    mode: str  # in octal, with the file's type


class Accepted(TypedDict):
    type: Literal["accepted"]
    files: list[AcceptedFile]


class Recorded(TypedDict):
    type: Literal["recorded"]


AcceptReply = Ready | Recorded | Failed
