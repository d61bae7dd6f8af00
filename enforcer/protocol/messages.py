"""The messages between a run's processes. Each is one line on a `wire.Channel`.

A request that has an `id` gets exactly one reply with that `id`.
"""

import posixpath
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.state import MAIN_HOLDER, Grant
from enforcer.protocol.findings import OutcomeEvent
from enforcer.protocol.wire import Channel

MAX_DIRECTORY = 4096
MAX_EFFECTS = 1000
MAX_UNFINISHED = 8
_HOST = r"^[!-~]{1,300}$"


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _directory(path: str) -> str:
    if len(path) > MAX_DIRECTORY:
        raise ValueError("too long")
    return "/" + posixpath.normpath("/" + path).lstrip("/")


# A caller's working directory. Each relative selection that it sends is kept with it in front.
Directory = Annotated[str, AfterValidator(_directory)]


def send(channel: Channel, message: Model, descriptors: Sequence[int] = ()) -> None:
    channel.send(message.model_dump(), descriptors)


def one_of(union: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[union, Field(discriminator="type")])


# Broker or gateway to monitor.


class Check(Model):
    """Judge effects together: all are allowed, or none. The reply is a Verdict.

    `use` spends. `reserve` only mints, for a later `use` that names the leases, or a Release.
    `preview` changes nothing and is not journalled.
    """

    type: Literal["check"] = "check"
    id: int
    step: Literal["use", "reserve", "preview"] = "use"
    effects: list[Effect] = Field(min_length=1, max_length=MAX_EFFECTS)
    leases: list[str] = []
    holder: str = MAIN_HOLDER
    pid: int | None = None  # the acting process, as the host numbers it
    # If the user is to be asked, the sender gets a `waiting` Verdict at once, and then Answered.
    # Otherwise the Verdict itself waits for the user.
    parks: bool = False
    may_ask: bool = True  # False: the user has had this question, so a denial is final
    unlinks: bool = False  # the process removes the file, which the user's question must say
    lend_to: str | None = None  # the MCP server's holder, which performs the effects
    # For a look-up, which is of no use alone: the selection to suggest if it is not granted.
    leads_to: str | None = Field(default=None, max_length=2048)


class Release(Model):
    """A reserved effect did not start, so its budget goes back."""

    type: Literal["release"] = "release"
    leases: list[str]


class Refused(Model):
    """Journal a refusal that the sender made by itself, such as an unreadable request."""

    type: Literal["refused"] = "refused"
    effect: Effect
    denial: Denial
    holder: str = MAIN_HOLDER
    pid: int | None = None


class Outcome(Model):
    """Journal what became of an effect. The user is told of all but `staged` and `saved`."""

    type: Literal["outcome"] = "outcome"
    event: OutcomeEvent
    effect: Effect
    lease: str | None = None
    detail: dict[str, str | int] = {}
    is_withheld: bool = False  # what was discarded is git's change to a hidden file
    pid: int | None = None


class Tally(Model):
    """Further changes that the broker made in a standing tree, after its first Check."""

    type: Literal["tally"] = "tally"
    grant: str
    count: int = Field(ge=1)
    samples: list[str] = Field(max_length=16)
    pid: int | None = None


class Cover(Model):
    """From a broker: mount something over the host's file at this path. The reply is Covered."""

    type: Literal["cover"] = "cover"
    id: int
    path: str
    item: str | None = Field(pattern=r"^[0-9]{1,20}$")  # a held file; None for the path's mask
    is_hidden: bool  # from this sandbox. Another gets the item only if it is the same there.
    everywhere: bool  # in the run's other sandboxes too


class MountFiles(Model):
    """From a broker: show these files of the host's in its sandbox. The reply is Covered."""

    type: Literal["mount-files"] = "mount-files"
    id: int
    names: dict[str, str]  # path -> the name of a placeholder in that directory of the view


class Observed(Model):
    """From the gateway: what an allowed call returned, where its Permit asked for that.

    The reply is an empty Verdict, after any Granted. The sandbox gets the answer only then.
    """

    type: Literal["observed"] = "observed"
    id: int
    lease: str
    records: list[dict[str, list[str]]]


class WantLogin(Model):
    """From the gateway: a host wants a login that the run lacks. The user may be asked.

    The reply is a Verdict, after any CredentialAdded. Its denial is not yet journalled.
    """

    type: Literal["want-login"] = "want-login"
    id: int
    scope: str = Field(pattern=_HOST)
    host: str = Field(pattern=_HOST)
    operation: str = Field(max_length=200)
    holder: str
    pid: int | None
    can_go_on: bool  # False if the request could not be sent again


class Seen(Model):
    """A tool's result, kept only to tell the user where a value first appeared."""

    type: Literal["seen"] = "seen"
    holder: str
    tool: str
    text: str


class Unusable(Model):
    """This grant cannot be put to use. At launch that ends the run; later, only the grant."""

    type: Literal["unusable"] = "unusable"
    grant: str
    message: str


class Serve(Model):
    """From the gateway: start the sandbox of this MCP server of the plan. The reply is Serving."""

    type: Literal["serve"] = "serve"
    id: int
    name: str


class Dismiss(Model):
    type: Literal["dismiss"] = "dismiss"
    name: str


class Repay(Model):
    """The call for which these grants were lent is over."""

    type: Literal["repay"] = "repay"
    loans: list[str]


class Ready(Model):
    """The worker has acted on all that the monitor sent before the Sync with this id."""

    type: Literal["ready"] = "ready"
    id: int
    # After a cut-off: files that a killed process, stuck in the kernel, may yet write.
    unfinished: list[str] = Field(default=[], max_length=MAX_UNFINISHED)


class Bound(Model):
    """From a broker: a process binds this port, so a server may be starting."""

    type: Literal["bound"] = "bound"
    port: int = Field(gt=0, lt=65536)


class Stuck(Model):
    """From a broker: one change has kept the others waiting for some time."""

    type: Literal["stuck"] = "stuck"


class Finished(Model):
    """A broker's last message: it has completed its saves and cleared up."""

    type: Literal["finished"] = "finished"
    needs_closing: bool  # the run has changed the host, so the end check is due
    changed_environments: list[str] = []  # each in its private layer alone
    dangling: dict[str, str] = {}  # a command -> one of the files that it would repair
    discarded: list[str] = Field(default=[], max_length=16)  # lines on what went with its scratch


class Failed(Model):
    """The run cannot go on. The user reads the message."""

    type: Literal["failed"] = "failed"
    message: str


# Monitor to broker or gateway.


class Permit(Model):
    lease: str
    grant: str
    observe: list[str] = []  # the results of this call that a selector awaits


class Verdict(Model):
    type: Literal["verdict"] = "verdict"
    id: int
    permits: list[Permit] = []  # one for each effect, unless there is a denial
    denial: Denial | None = None
    denied_effect: int = 0  # the index of the effect that the denial is about
    waiting: bool = False  # with a denial that is not yet final, and not journalled
    loans: list[str] = []  # grants that `lend_to` holds until Repay


class Covered(Model):
    type: Literal["covered"] = "covered"
    id: int
    error: str | None = None


class Answered(Model):
    """The question that the Check with this id raised is closed. Any Granted came first."""

    type: Literal["answered"] = "answered"
    id: int
    allowed: bool


class Shown(Model):
    """To a broker: these host paths are now mounted in its view, and these are masked."""

    type: Literal["shown"] = "shown"
    visible: list[str]
    hidden: list[str] = []
    secrets: list[str] = []
    unhidden: list[str] = []
    made: list[str] = []  # those of `visible` that were made so that they could be mounted


class Granted(Model):
    """New grants. Workers use them to know what to look at; only a Verdict allows anything."""

    type: Literal["granted"] = "granted"
    grants: list[Grant]
    # To a broker: for each grant, the pattern that the user gave, unless a selector chose the path.
    origins: dict[str, str] = {}


class CredentialAdded(Model):
    """To the gateway: the planner has this scope's secret, under this number."""

    type: Literal["credential-added"] = "credential-added"
    scope: str
    number: int
    expires: float | None


class Ended(Model):
    """Cut off whatever is still going on under these grants."""

    type: Literal["ended"] = "ended"
    grants: list[str]
    how: Literal["expired", "revoked"]
    others_trees: list[str] = []  # for a broker: the roots of other sandboxes' trees that ended


class CacheLimit(Model):
    """To a broker: from now on, adding to a cache fails with this errno. 0 lifts the limit."""

    type: Literal["cache-limit"] = "cache-limit"
    errno: int = 0
    denial: Denial | None = None


class Sync(Model):
    """Answered with Ready. The command starts only when both workers have answered the first."""

    type: Literal["sync"] = "sync"
    id: int
    after_cut_off: bool = False  # it only follows an Ended, so the view has not changed


class Attach(Model):
    """To the gateway: serve this sandbox. One descriptor: the channel to its broker."""

    type: Literal["attach"] = "attach"
    holder: str


class Detach(Model):
    """To the gateway: this sandbox is gone. Ready follows once what it sent is passed on."""

    type: Literal["detach"] = "detach"
    id: int
    holder: str


class Serving(Model):
    """Three descriptors, the server's standard streams, unless there is an error."""

    type: Literal["serving"] = "serving"
    id: int
    error: str | None = None


# Between broker and gateway. No descriptor ever goes from the gateway to the broker.


class Resolver(Model):
    """The broker's first message. Two descriptors: bound UDP and listening TCP sockets for DNS."""

    type: Literal["resolver"] = "resolver"


class Dial(Model):
    """A process wants a stream to something that is not one of the sandbox's own servers."""

    type: Literal["dial"] = "dial"
    id: int
    address: str  # an IP address as dialled, synthetic or not, or a Unix socket's canonical path
    port: int = 0
    pid: int


class Dialled(Model):
    """The reply to Dial. After an errno of 0, a Stream or an Abandon follows."""

    type: Literal["dialled"] = "dialled"
    id: int
    errno: int = 0


class Stream(Model):
    """One descriptor: the other end of the socket that the sandboxed process has connected."""

    type: Literal["stream"] = "stream"
    id: int


class Abandon(Model):
    type: Literal["abandon"] = "abandon"
    id: int


class Inward(Model):
    """From the gateway, for `listen`: connect to this port on the sandbox's loopback."""

    type: Literal["inward"] = "inward"
    id: int
    port: int


class Entered(Model):
    """The reply to Inward. One descriptor, the connected socket, if the errno is 0."""

    type: Literal["entered"] = "entered"
    id: int
    errno: int = 0


FROM_WORKER = one_of(
    Check
    | Release
    | Refused
    | Outcome
    | Tally
    | Cover
    | MountFiles
    | Observed
    | WantLogin
    | Seen
    | Unusable
    | Serve
    | Dismiss
    | Repay
    | Ready
    | Bound
    | Stuck
    | Finished
    | Failed
)
FROM_MONITOR = one_of(
    Verdict
    | Covered
    | Answered
    | Shown
    | Granted
    | Ended
    | CacheLimit
    | Sync
    | Attach
    | Detach
    | Serving
)
FROM_BROKER = one_of(Resolver | Dial | Stream | Abandon | Entered)
FROM_GATEWAY = one_of(Dialled | Inward)
