"""Chooses the reader for a request. Generic `http` is the reading of last resort."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from enforcer.authority.kinds.git import GITHUB
from enforcer.authority.kinds.web import has_dot_segment
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.gateway.exchange import Body, Interpreter, Lookup, Reading, Request, Unreadable
from enforcer.gateway.readers import dialects
from enforcer.gateway.readers.base import Call, Held, Reader, scheme_among, unreadable
from enforcer.gateway.readers.git import GitReader
from enforcer.gateway.readers.github import GitHubReader
from enforcer.gateway.readers.packages import DOWNLOADS, NpmReader, PythonIndexReader
from enforcer.gateway.readers.rest import RestReader

_OVERRIDE = re.compile(r"(?:^|[&;])_method=", re.IGNORECASE)


def interpreter(schemas: Sequence[OperationSchema]) -> Interpreter:
    return _Router(schemas)


class _Router:
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._operations = to_operations(schemas)
        self._readers: list[Reader] = [
            RestReader(schemas),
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
        # GitHub, so that a refusal names a fine grant. Any host, if an index may link to it.
        if port == 443 and (host in (GITHUB, f"api.{GITHUB}") or any(map(held.of, DOWNLOADS))):
            return "https"
        return None

    async def read(
        self, request: Request, body: Body, lookup: Lookup, grants: Iterable[Grant]
    ) -> Reading:
        if has_dot_segment(request.path):
            raise unreadable("the path holds a disguised '.' or '..'", "spell the path out")
        if _OVERRIDE.search(unquote(request.query)):
            raise unreadable("the query overrides the method", "use the method itself")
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
