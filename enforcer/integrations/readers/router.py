"""Chooses the reader for a request. Generic `http` is the reading of last resort."""

from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.git import GITHUB
from enforcer.authority.kinds.web import DEFAULT_PORTS
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.integrations import dialects
from enforcer.integrations.readers.base import Call, Held, Reader, scheme_among
from enforcer.integrations.readers.git import GitReader
from enforcer.integrations.readers.github import GitHubReader
from enforcer.integrations.readers.packages import DOWNLOADS, NpmReader, PythonIndexReader
from enforcer.integrations.readers.rest import RestReader
from enforcer.ip_addresses import is_loopback
from enforcer.protocol.http import Body, Interpreter, Lookup, Reading, Request, Unreadable

_USUAL_SCHEMES = {port: scheme for scheme, port in DEFAULT_PORTS.items()}


def interpreter(schemas: Sequence[OperationSchema], *, asks: bool = False) -> Interpreter:
    """With `asks`, the user will be shown a request rather than a bare host."""
    return _Router(schemas, asks)


class _Router:
    def __init__(self, schemas: Sequence[OperationSchema], asks: bool) -> None:
        self._asks = asks
        self._operations = to_operations(schemas)
        self._last: tuple[object, Held] | None = None
        self._rest = RestReader(schemas)
        self._readers: list[Reader] = [
            self._rest,
            GitHubReader(schemas),
            GitReader(),
            PythonIndexReader(),
            NpmReader(),
        ]

    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        held = self._held(grants)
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
        usual = _USUAL_SCHEMES.get(port) if self._asks and not is_loopback(host) else None
        return self._rest.ungranted_scheme(host, port) or usual

    async def read(
        self, request: Request, body: Body, lookup: Lookup, grants: Iterable[Grant]
    ) -> Reading:
        call = Call(request, body, lookup, self._held(grants))
        effect = Effect("http", {"url": call.url, "method": request.method})
        refusals: list[Reading | Unreadable] = []
        for reader in self._readers:
            try:
                reading = await reader.read(call)
            except Unreadable as problem:
                refusals.append(problem)
                continue
            if reading and all(covers := [call.held.covering(each) for each in reading.effects]):
                return reading._replace(standing=all(map(_is_standing, covers)))
            if reading:
                refusals.append(reading)
        if (covering := call.held.covering(effect)) or not refusals:
            return Reading([effect], None, dialects.plain, standing=_is_standing(covering))
        if isinstance(refusals[0], Unreadable):
            raise refusals[0]
        return refusals[0]

    def _held(self, grants: Iterable[Grant]) -> Held:
        if not (self._last and self._last[0] is grants and isinstance(grants, tuple)):
            self._last = grants, Held(grants, self._operations)
        return self._last[1]


def _is_standing(covering: list[Grant]) -> bool:
    return any(grant.uses is None for grant in covering)
