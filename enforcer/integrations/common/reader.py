"""A reader finds an operation's fields in an HTTP request. This is what all readers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.web import join_authority, join_url, split_url
from enforcer.authority.operations import Effect, Operation
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema
from enforcer.protocol.http import Body, Lookup, OwnIndexes, Reading, Request, Ungranted, Unreadable
from enforcer.text import quoted


class GrantIndex:
    """A sandbox's grants, by operation. Readers consult them, but only the checker allows."""

    def __init__(self, grants: Iterable[Grant], operations: Mapping[str, Operation]) -> None:
        self._operations = operations
        self._grants: dict[str, list[Grant]] = {}
        for grant in grants:
            self._grants.setdefault(grant.operation, []).append(grant)
        self.operations = self._grants.keys()

    def of(self, operation: str) -> list[Grant]:
        return self._grants.get(operation, [])

    def destinations(self, *operations: str) -> Iterator[str]:
        for operation in operations:
            for grant in self.of(operation):
                yield grant.patterns[self._operations[operation].destination.name]

    def covering(self, effect: Effect) -> list[Grant]:
        fields = self._operations[effect.operation].user_fields
        return [
            grant
            for grant in self.of(effect.operation)
            if all(
                KINDS[f.kind].covers(grant.patterns[f.name], effect.fields[f.name]) for f in fields
            )
        ]

    def is_follow_up(self, operation: str) -> bool:
        steps = (each.follow_up for each in self._operations.values())
        return any(step and step.operation == operation for step in steps)

    def best(self, effects: list[Effect]) -> Effect:
        """Of several true descriptions of one request, a granted one, or else the first."""
        return next((effect for effect in effects if self.covering(effect)), effects[0])


class HttpCall(NamedTuple):
    """One request, with all that a reader may consult about it."""

    request: Request
    body: Body
    lookup: Lookup
    granted: GrantIndex
    scope_of: Callable[[str], str]  # the name of a host's credential

    @property
    def url(self) -> str:
        request = self.request
        return join_url(request.scheme, request.host, request.port, request.path)

    @property
    def site(self) -> str:
        return join_authority(self.request.host, self.request.port)

    def header(self, name: bytes) -> str:
        values = (value for key, value in self.request.headers if key == name)
        return b", ".join(values).decode("latin-1")

    @property
    def summary(self) -> str:
        return f"{self.request.method} {quoted(self.url[:300])}"

    async def has_body(self) -> bool:
        return bool(await self.body.start(1))


class Reader:
    """One for each run. An integration overrides what it needs."""

    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        """`schemas` are the operations whose `reader` key names this integration."""

    def scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        """The scheme that this reader expects at an endpoint, if a grant leads there."""
        return None

    def ungranted_scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        """The same where no grant names the endpoint, but its requests are worth reading."""
        return None

    async def read(self, call: HttpCall) -> Reading | None:
        """None: not a request of this protocol. Raises Unreadable."""
        return None

    def missing_grant(self, call: HttpCall, own: OwnIndexes | None) -> Ungranted | None:
        """For a request that no grant allows: the one that it seems to need. It allows nothing."""
        return None


def scheme_among(urls: Iterable[str], host: str, port: int) -> str | None:
    return next((url[0] for url in map(split_url, urls) if url[1:3] == (host, port)), None)


def unreadable(cause: str, remedy: str, code: Code = "unreadable-request") -> Unreadable:
    return Unreadable(Denial(code, cause, remedy))


def undescribed(cause: str) -> Unreadable:
    remedy = "leave that out, or the user can describe the operation in a profile"
    return unreadable(cause, remedy, "unknown-effect")
