"""The messages on the monitor's socket inside a sandbox, for `lease`, `hook` and `api.Run`.

Each request gets one reply, which has no `type`: `Ask` says which reply goes with which request.
Clients import this module only under `TYPE_CHECKING`, because `typing` is slow to load.
"""

from typing import Literal, NotRequired, Protocol, TypedDict, overload

from enforcer.authority.codes import Code
from enforcer.authority.denials import RemedyKind
from enforcer.protocol.client import Streams

# Requests.


class About(TypedDict):
    type: Literal["run"]


class LeaseRequest(TypedDict):
    type: Literal["lease-request"]
    selection: str
    cwd: str


class Preview(TypedDict):
    """Asks whether an effect, or else a selection, would be allowed. It spends nothing."""

    type: Literal["preview"]
    operation: NotRequired[str]
    fields: NotRequired[dict[str, str]]
    protected_by: NotRequired[str | None]
    holds: NotRequired[bool]  # in a standing tree, the write would be held and not refused
    selection: NotRequired[str | None]
    cwd: NotRequired[str]
    final: NotRequired[bool]  # the caller will give up on a denial, so it is journalled


class ListGrants(TypedDict):
    """A listing comes a page at a time, from item `start`. An empty page is the end."""

    type: Literal["grants", "leases"]
    start: NotRequired[int]


class ListRefusals(TypedDict):
    type: Literal["refusals"]
    start: NotRequired[int]


class RefusalsSince(TypedDict):
    type: Literal["refusals-since"]
    cursor: NotRequired[int | None]  # without one, those since the last such request


ObservedKind = Literal["prompt", "result"]


class Observed(TypedDict):
    """Text that the agent has seen, so that a refusal can say where a value first appeared."""

    type: Literal["observed"]
    kind: NotRequired[ObservedKind]
    tool: NotRequired[str]
    text: str


class Missed(TypedDict):
    """Paths that a tool did not find in the sandbox."""

    type: Literal["missed"]
    failed: list[str]  # the call failed for want of these
    suspected: list[str]  # it only named these
    listed: list[str]  # directories that it looked into


class NewServers(TypedDict):
    """Asks for the servers that the user cannot reach. Each is given once."""

    type: Literal["new-servers"]


class Delegate(TypedDict):
    """Starts a sandbox. From then on, the connection carries the messages in client.py."""

    type: Literal["delegate"]
    command: list[str]
    grants: list[str]
    cwd: str
    environment: dict[str, str]
    umask: int
    streams: Streams


Request = (
    About
    | LeaseRequest
    | Preview
    | ListGrants
    | ListRefusals
    | RefusalsSince
    | Observed
    | Missed
    | NewServers
)


# Replies.


class Caller(TypedDict):
    run: str
    holder: str
    typed: bool  # the user can grant to this holder by typing [[a selection]]


class RunInfo(Caller):
    ask: bool
    cwd: str
    home: str
    project: str | None
    visible: list[str]  # each of these lists is cut to one page
    hidden: list[str]
    protected: list[str]
    protected_paths: list[str]
    held: list[str]
    cursor: int  # for RefusalsSince


class GrantInfo(TypedDict):
    """A grant or a lease."""

    id: str
    selection: str
    grant: str | None  # the grant that a lease is under
    uses_left: int | None
    seconds_left: float | None
    ended: str | None  # how a grant ended


class Explanation(TypedDict):
    code: Code
    cause: str
    remedy: str
    selection: str | None  # the grant that would have allowed it


class Denial(Explanation):
    field: str | None


class Refusal(Explanation):
    operation: str


class RecentRefusal(Refusal):
    seen_in: str | None  # where the refused value first appeared
    remedy_kind: NotRequired[RemedyKind]  # these two let a hook word the remedy its own way
    to_delete: NotRequired[str | None]


class LeaseReply(TypedDict, total=False):
    """Exactly one member is present."""

    lease: GrantInfo
    denied: Denial


class PreviewAllowed(TypedDict):
    allowed: Literal[True]
    grant: str


class PreviewDenied(TypedDict):
    allowed: Literal[False]
    denied: Denial
    asks: bool  # the real effect would wait for the user's approval
    seen_in: str | None


PreviewReply = PreviewAllowed | PreviewDenied


class GrantPage(TypedDict):
    items: list[GrantInfo]


class RefusalPage(TypedDict):
    items: list[Refusal]


class RecentRefusals(Caller):
    items: list[RecentRefusal]
    cursor: int


class UnseenPath(TypedDict):
    path: str
    selection: str | None  # the grant that would show it, if it exists
    remedy: str
    seen_in: str | None


class OutsideView(TypedDict):
    paths: list[UnseenPath]
    partly_shown: list[str]


class UnreachableServer(TypedDict):
    port: int
    selection: str


class ServerPage(TypedDict):
    items: list[UnreachableServer]


class Empty(TypedDict):
    pass


Reply = (
    RunInfo
    | LeaseReply
    | PreviewReply
    | GrantPage
    | RefusalPage
    | RecentRefusals
    | OutsideView
    | ServerPage
    | Empty
)


class Ask(Protocol):
    """Sends a request and returns its reply."""

    @overload
    def __call__(self, request: About, /) -> RunInfo: ...
    @overload
    def __call__(self, request: LeaseRequest, /) -> LeaseReply: ...
    @overload
    def __call__(self, request: Preview, /) -> PreviewReply: ...
    @overload
    def __call__(self, request: ListGrants, /) -> GrantPage: ...
    @overload
    def __call__(self, request: ListRefusals, /) -> RefusalPage: ...
    @overload
    def __call__(self, request: RefusalsSince, /) -> RecentRefusals: ...
    @overload
    def __call__(self, request: Observed, /) -> Empty: ...
    @overload
    def __call__(self, request: Missed, /) -> OutsideView: ...
    @overload
    def __call__(self, request: NewServers, /) -> ServerPage: ...
