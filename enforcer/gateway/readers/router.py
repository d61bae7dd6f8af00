"""Chooses the reader for a request. Generic `http` is the reading of last resort."""

from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.git import GITHUB
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.gateway.exchange import Body, Interpreter, Lookup, Reading, Request, Unreadable
from enforcer.gateway.readers import dialects
from enforcer.gateway.readers.base import Call, Held, Reader, scheme_among
from enforcer.gateway.readers.git import GitReader
from enforcer.gateway.readers.github import GitHubReader
from enforcer.gateway.readers.packages import DOWNLOADS, NpmReader, PythonIndexReader
from enforcer.gateway.readers.rest import RestReader


def interpreter(schemas: Sequence[OperationSchema]) -> Interpreter:
    return _Router(schemas)


class _Router:
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._operations = to_operations(schemas)
        self._rest = RestReader(schemas)
        self._readers: list[Reader] = [
            self._rest,
            GitHubReader(schemas),
            GitReader(),
            PythonIndexReader(),
            NpmReader(),
        ]

    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        held = Held(grants, self._operations)
        if scheme := scheme_among(held.destinations("http"), host, port):
            return scheme
        for reader in self._readers:
            if granted := reader.scheme(host, port, held):
                return granted
        if held.covering(Effect("connect", {"endpoint": f"{host}:{port}"})):
            return None
        # Known APIs, so that a refusal names a fine grant. Any host, if an index may link to it.
        if port == 443 and (host in (GITHUB, f"api.{GITHUB}") or any(map(held.of, DOWNLOADS))):
            return "https"
        return self._rest.ungranted_scheme(host, port)

    async def read(
        self, request: Request, body: Body, lookup: Lookup, grants: Iterable[Grant]
    ) -> Reading:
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
