"""Chooses the reader for a request. Importing this loads every integration's reader."""

from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.web import DEFAULT_PORTS
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.integrations import dialects, http
from enforcer.integrations.common.reader import Call, Held
from enforcer.integrations.models.inspection import ModelInspector
from enforcer.integrations.registry import INTEGRATIONS, MODEL_APIS, credential_scopes
from enforcer.ip_addresses import is_loopback
from enforcer.protocol.http import Body, Interpreter, Lookup, Reading, Request, Unreadable

_READERS = {each.name: each.load_reader() for each in INTEGRATIONS if each.load_reader}
_MODELS = ModelInspector(MODEL_APIS)
_USUAL_SCHEMES = {port: scheme for scheme, port in DEFAULT_PORTS.items()}


def interpreter(schemas: Sequence[OperationSchema], *, asks: bool = False) -> Interpreter:
    """With `asks`, the user will be shown a request rather than a bare host."""
    return _Router(schemas, asks)


class _Router:
    def __init__(self, schemas: Sequence[OperationSchema], asks: bool) -> None:
        self._asks = asks
        self._operations = to_operations(schemas)
        self._scopes = credential_scopes(schemas)
        self._last: tuple[object, Held] | None = None
        self._readers = [
            reader([schema for schema in schemas if schema.reader == name])
            for name, reader in _READERS.items()
        ]

    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        held = self._held(grants)
        if scheme := http.scheme(host, port, held):
            return scheme
        for reader in self._readers:
            if scheme := reader.scheme(host, port, held):
                return scheme
        if held.covering(Effect("connect", {"endpoint": f"{host}:{port}"})):
            return None
        for reader in self._readers:
            if scheme := reader.ungranted_scheme(host, port, held):
                return scheme
        return _USUAL_SCHEMES.get(port) if self._asks and not is_loopback(host) else None

    async def read(
        self, request: Request, body: Body, lookup: Lookup, grants: Iterable[Grant]
    ) -> Reading:
        call = Call(request, body, lookup, self._held(grants), self._scopes.of_host)
        return await _MODELS.inspect(call, await self._choose(call))

    async def _choose(self, call: Call) -> Reading:
        """The first reading that is granted, then plain `http` if it is, then the first refusal."""
        effect = http.effect_of(call)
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
