"""Matches a request against the described APIs."""

from collections.abc import Iterator, Sequence
from typing import Any

from enforcer.authority.kinds.web import split_url
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals, results
from enforcer.integrations.common.patterns import Route, effects_of
from enforcer.integrations.common.reader import GrantIndex, HttpCall, Reader, scheme_among
from enforcer.protocol.http import Reading

MAX_BODY = 32 << 20


class RestReader(Reader):
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._fixed: dict[tuple[str, str, int], list[Route]] = {}
        self._below_base_url: list[Route] = []
        for schema in schemas:
            for request in schema.requests:
                if schema.fields[0].kind == "base-url":
                    self._below_base_url.append(
                        Route(schema, request, request.url.partition("}")[2])
                    )
                else:
                    scheme, host, port, path = split_url(request.url)
                    routes = self._fixed.setdefault((scheme, host, port), [])
                    routes.append(Route(schema, request, path))

    def scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        for scheme in ("https", "http"):
            if any(granted.of(r.schema.name) for r in self._fixed.get((scheme, host, port), ())):
                return scheme
        return scheme_among(
            granted.destinations(*{r.schema.name for r in self._below_base_url}), host, port
        )

    def ungranted_scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        return next((each for each in ("https", "http") if (each, host, port) in self._fixed), None)

    async def read(self, call: HttpCall) -> Reading | None:
        candidates = await effects_of(call, self._matches(call), MAX_BODY)
        if not candidates:
            return None
        best = call.granted.best([effect for _, effect in candidates])
        schema = next(route for route, effect in candidates if effect is best).schema
        scope = schema.credential
        in_scope = scope and (not scope.hosts or call.site in scope.hosts)
        credential = scope.name if scope and in_scope else None
        return Reading([best], credential, refusals.as_json, results.of_json(schema))

    def _matches(self, call: HttpCall) -> Iterator[tuple[Route, dict[str, Any]]]:
        request = call.request
        for route in self._fixed.get((request.scheme, request.host, request.port), ()):
            if (found := route.match_path(call, request.path)) is not None:
                yield route, found
        for route in (
            each for each in self._below_base_url if each.schema.name in call.granted.operations
        ):
            for base in dict.fromkeys(call.granted.destinations(route.schema.name)):
                scheme, host, port, prefix = split_url(base)
                if (
                    (scheme, host, port) == (request.scheme, request.host, request.port)
                    and request.path.startswith(prefix)
                    and (found := route.match_path(call, request.path[len(prefix) - 1 :]))
                    is not None
                ):
                    yield route, {**found, route.schema.fields[0].name: base}
