"""Messages on a run's control socket, for `ps`, `watch`, `grant`, `revoke` and `credential`.

Each request gets one reply, which has no `type`. An Error may come in place of any reply.
"""

from typing import Literal, NotRequired, TypedDict

from enforcer.protocol import sandbox
from enforcer.protocol.client import Answer

# Requests. Answer is the same as from a run's own terminal, and here its reply is AnswerReply.


class GetStatus(TypedDict):
    """The reply is Status."""

    type: Literal["status"]


class ListGrants(TypedDict):
    """A listing comes a page at a time, from item `start`. An empty page is the end."""

    type: Literal["grants", "leases"]
    start: NotRequired[int]


class ListRefusals(TypedDict):
    type: Literal["refusals"]
    start: NotRequired[int]


class ListQuestions(TypedDict):
    type: Literal["questions"]
    start: NotRequired[int]


class Grant(TypedDict):
    """The reply is GrantsChanged."""

    type: Literal["grant"]
    selection: str
    cwd: str


class Revoke(TypedDict):
    """The reply is GrantsChanged."""

    type: Literal["revoke"]
    id: NotRequired[str | None]  # of a grant, a lease or a delegate; without one, everything


class AddCredential(TypedDict):
    """One descriptor: a socket that carries a CredentialSource. The reply is CredentialAdded."""

    type: Literal["credential"]


class CredentialSource(TypedDict):
    """It holds the user's variables, so the monitor passes its socket on to the planner unread."""

    credential: str  # NAME=SOURCE
    cwd: str
    environment: dict[str, str]


Request = (
    GetStatus | ListGrants | ListRefusals | ListQuestions | Grant | Revoke | AddCredential | Answer
)


# Replies.


class Error(TypedDict):
    error: str


class HolderInfo(TypedDict):
    """The sandbox of a delegate or an MCP server."""

    holder: str
    program: str
    parent: str | None


class Status(TypedDict):
    run: str
    uid: int
    started: float  # seconds since 1970
    program: str
    cwd: str
    ask: bool
    grants: int
    leases: int
    refusals: int
    questions: int
    holders: list[HolderInfo]


class GrantInfo(sandbox.GrantInfo):
    holder: str


class Refusal(sandbox.Refusal):
    holder: str


class Question(TypedDict):
    id: int
    selection: str
    lines: list[str]
    seconds_left: float


class GrantPage(TypedDict):
    items: list[GrantInfo]


class RefusalPage(TypedDict):
    items: list[Refusal]  # newest first


class QuestionPage(TypedDict):
    items: list[Question]


class GrantsChanged(TypedDict):
    grants: list[GrantInfo]  # the first page of those that were given or revoked
    count: int  # of all of them
    notices: list[str]


class CredentialAdded(TypedDict):
    name: str
    origin: str
    notices: list[str]


class AnswerReply(TypedDict):
    accepted: bool  # False if the question was already closed


Reply = (
    Status
    | GrantPage
    | RefusalPage
    | QuestionPage
    | GrantsChanged
    | CredentialAdded
    | AnswerReply
    | Error
)
