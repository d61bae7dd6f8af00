"""Chooses the reader for a request. Importing this loads every integration's reader."""

from collections.abc import Iterable, Sequence
from functools import partial

from enforcer.authority.kinds.web import DEFAULT_PORTS
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.integrations import http
from enforcer.integrations.common import refusals
from enforcer.integrations.common.reader import GrantIndex, HttpCall
from enforcer.integrations.common.routing import ClaimsOf, Read, no_claims
from enforcer.integrations.models.inspection import ModelInspector
from enforcer.integrations.registry import INTEGRATIONS, MODEL_APIS, credential_scopes, of_profiles
from enforcer.ip_addresses import is_loopback
from enforcer.protocol.http import (
    Body,
    FindOwnIndexes,
    Interpreter,
    Lookup,
    Reading,
    Request,
    Unreadable,
)

_READERS = {each.name: each.load_reader() for each in INTEGRATIONS if each.load_reader}
_ROUTINGS = [each.load_routing() for each in INTEGRATIONS if each.load_routing]
_MODELS = ModelInspector(MODEL_APIS)
_USUAL_SCHEMES = {port: scheme for scheme, port in DEFAULT_PORTS.items()}


def interpreter(
    schemas: Sequence[OperationSchema], *, asks: bool = False, claims_of: ClaimsOf = no_claims
) -> Interpreter:
    """With `asks` (--ask), ungranted requests are read too, so the user sees more than a host."""
    return _Router(schemas, asks, claims_of)


class _Router:
    def __init__(self, schemas: Sequence[OperationSchema], asks: bool, claims_of: ClaimsOf) -> None:
        self._asks = asks
        self._operations = to_operations(schemas)
        self._of_profiles = {schema.name for schema in of_profiles(schemas)}
        self._scopes = credential_scopes(schemas)
        self._last: tuple[object, GrantIndex] | None = None
        own = {name: [each for each in schemas if each.reader == name] for name in _READERS}
        self._readers = [reader(own[name]) for name, reader in _READERS.items() if own[name]]
        self._routings = [routing(claims_of) for routing in _ROUTINGS]

    def describes(self, host: str, port: int, grants: Iterable[Grant]) -> str | None:
        granted = self._index_of(grants)
        if scheme := http.scheme(host, port, granted):
            return scheme
        for reader in self._readers:
            if scheme := reader.scheme(host, port, granted):
                return scheme
        if any(routing.describes(host, port, granted) for routing in self._routings):
            return "https"
        if granted.covering(Effect("connect", {"endpoint": f"{host}:{port}"})):
            return None
        for reader in self._readers:
            if scheme := reader.ungranted_scheme(host, port, granted):
                return scheme
        return _USUAL_SCHEMES.get(port) if self._asks and not is_loopback(host) else None

    async def read(
        self,
        request: Request,
        body: Body,
        lookup: Lookup,
        grants: Iterable[Grant],
        own_indexes: FindOwnIndexes | None = None,
    ) -> Reading:
        call = HttpCall(request, body, lookup, self._index_of(grants), self._scopes.of_host)
        read: Read = partial(self._choose, own_indexes=own_indexes)
        for routing in self._routings:
            read = partial(routing.read, read=read)
        reading = await read(call)
        if reading.effects[0].operation in self._of_profiles:  # it may have a model API's name
            return reading
        return await _MODELS.inspect(call, reading)

    async def _choose(self, call: HttpCall, own_indexes: FindOwnIndexes | None) -> Reading:
        """The first reading that is granted, then plain `http` if it is, then the first refusal."""
        effect = http.effect_of(call)
        refused: list[Reading | Unreadable] = []
        for reader in self._readers:
            try:
                reading = await reader.read(call)
            except Unreadable as problem:
                refused.append(problem)
                continue
            if reading and all(covers := [call.granted.covering(each) for each in reading.effects]):
                return reading._replace(standing=all(map(_is_standing, covers)))
            if reading:
                refused.append(reading)
        covering = call.granted.covering(effect)
        if own_indexes and not covering and all(map(_is_download, refused)):
            own = await own_indexes()
            for reader in self._readers:
                if missing := reader.missing_grant(call, own):
                    raise missing
        if covering or not refused:
            plain = Reading([effect], None, refusals.as_text, standing=_is_standing(covering))
            return plain._replace(if_private=http.if_private(call, covering, refused))
        if isinstance(refused[0], Unreadable):
            raise refused[0]
        return refused[0]

    def _index_of(self, grants: Iterable[Grant]) -> GrantIndex:
        if not (self._last and self._last[0] is grants and isinstance(grants, tuple)):
            self._last = grants, GrantIndex(grants, self._operations)
        return self._last[1]


def _is_download(refused: Reading | Unreadable) -> bool:
    return isinstance(refused, Reading) and refused.is_download


def _is_standing(covering: list[Grant]) -> bool:
    return any(grant.uses is None for grant in covering)
