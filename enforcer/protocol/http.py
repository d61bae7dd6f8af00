"""The interface between the gateway's HTTP transport and the integrations that read requests.

The transport checks framing, normalises a request once and hands it to an Interpreter. It then
has the effects judged, and forwards exactly that request or sends the refusal.
"""

from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant

Headers = list[tuple[bytes, bytes]]  # names in lower case


class Request(NamedTuple):
    scheme: str  # "http" or "https"
    host: str  # as `canonical_host` writes it; the DNS name, SNI and Host header agree on it
    port: int
    method: str
    path: str  # normalised, still percent-encoded, and sent upstream exactly like this
    query: str  # without the "?"
    headers: Headers  # without hop-by-hop headers or the sandbox's credentials
    websocket: bool = False
    serves: Effect | None = None  # for a look-up: what must be granted for it to go out
    named_by: str | None = None  # the host that supplied this one, where the user did not


class Response(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class Credential(NamedTuple):
    """As one request carries it."""

    header: tuple[bytes, bytes]
    spellings: list[bytes]  # what must not come back in the response
    more: Sequence[tuple[bytes, bytes]] = ()  # headers that go with it
    rejected: Callable[[], None] | None = None  # is told if the server answers 401 or 403


class Unreadable(Exception):
    """A request that cannot be mapped to an operation, and so is refused."""

    def __init__(self, denial: Denial, response: Response | None = None) -> None:
        super().__init__(denial.cause)
        self.denial = denial
        self.response = response  # in the error format that the client expects, if known


class Ungranted(Unreadable):
    """A request cannot be read until a grant with a use left covers this effect."""

    def __init__(self, denial: Denial, effect: Effect, leads_to: str | None = None) -> None:
        super().__init__(denial)
        self.effect = effect
        self.leads_to = leads_to  # the selection to suggest


class OwnIndexes(NamedTuple):
    """The package client that made a request, and the indexes in the user's settings for it."""

    operation: str
    client: str
    urls: list[str]  # the main one first


FindOwnIndexes = Callable[[], Awaitable[OwnIndexes | None]]


class Body(Protocol):
    """What is read here is kept, and goes upstream ahead of the rest."""

    async def start(self, size: int) -> bytes:
        """The first `size` bytes, or all of a shorter body."""

    async def whole(self, limit: int) -> bytes:
        """Raises Unreadable if the body is longer than `limit`."""


class Lookup(Protocol):
    async def __call__(self, request: Request, body: bytes, credential: str | None) -> Response:
        """A request of the gateway's own, with that scope's credential. Raises Unreadable."""


Records = list[dict[str, list[str]]]
# Given an effect's index, the names of some of its results, and the JSON of the answer.
Results = Callable[[int, list[str], Any], Awaitable[Records]]


class Rewrite(NamedTuple):
    """An answer with one of these statuses is read whole, and the client gets another."""

    statuses: Container[int]
    apply: Callable[[Response], Response]


class Reading(NamedTuple):
    effects: list[Effect]  # at least one; all are allowed, or the request is refused
    credential: str | None  # the scope whose credential may be added
    refuse: Callable[[Denial, int], Response]  # given the index of the denied effect
    results: Results | None = None
    standing: bool = False  # standing grants cover every effect, so no use can be wasted
    leads_to: str | None = None  # for a look-up: the selection to suggest if it is not granted
    private: bool = False  # the server never takes this without a credential
    needs: Effect | None = None  # must be allowed too, but spends no use
    upstream: Request | None = None  # what is sent, with the client's body, in place of its request
    rewrite: Rewrite | None = None
    headers: Headers | None = None  # what goes upstream in place of the client's
    is_download: bool = False  # the grant names an index, so the journal is told the host
    redirected: Callable[[str], None] | None = None  # is told where the answer redirects to
    if_private: "Reading | None" = None  # the ungranted operation to name if the server says 401


class Interpreter(Protocol):
    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        """The scheme to expect, if requests to this endpoint are judged one by one."""

    async def read(
        self,
        request: Request,
        body: Body,
        lookup: Lookup,
        grants: Iterable[Grant],
        own_indexes: FindOwnIndexes | None = None,
    ) -> Reading:
        """`grants` only help to choose among readings. Raises Unreadable."""
