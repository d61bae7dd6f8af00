"""Chooses the reader for a request. Generic `http` is the reading of last resort."""

from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.web import has_dot_segment, split_url
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.gateway.exchange import Body, Interpreter, Lookup, Reading, Request, Unreadable
from enforcer.gateway.readers import dialects
from enforcer.gateway.readers.base import Call, Held, Reader, unreadable


def interpreter(schemas: Sequence[OperationSchema]) -> Interpreter:
    return _Router(schemas)


class _Router:
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._operations = to_operations(schemas)
        self._readers: list[Reader] = []

    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        held = Held(grants, self._operations)
        for url in held.destinations("http"):
            scheme, *endpoint, _ = split_url(url)
            if endpoint == [host, port]:
                return scheme
        return next(filter(None, (r.scheme(host, port, held) for r in self._readers)), None)

    async def read(
        self, request: Request, body: Body, lookup: Lookup, grants: Iterable[Grant]
    ) -> Reading:
        if has_dot_segment(request.path):
            raise unreadable("the path holds a disguised '.' or '..'", "spell the path out")
        call = Call(request, body, lookup, Held(grants, self._operations))
        effect = Effect("http", {"url": call.url, "method": request.method})
        generic = Reading([effect], None, dialects.plain)
        refusals: list[Reading | Unreadable] = []
        for reader in self._readers:
            try:
                reading = await reader.read(call)
            except Unreadable as problem:
                refusals.append(problem)
                continue
            if reading and all(map(call.held.covering, reading.effects)):
                return reading
            if reading:
                refusals.append(reading)
        if not refusals or call.held.covering(effect):
            return generic
        if isinstance(refusals[0], Unreadable):
            raise refusals[0]
        return refusals[0]
