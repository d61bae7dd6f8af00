"""Reads a model request's body, and adds an effect for each part that needs its own grant."""

import json
from collections.abc import Iterable
from functools import partial

from enforcer.authority.denials import Denial
from enforcer.authority.kinds.web import join_url
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.integrations.common import refusals
from enforcer.integrations.common.integration import ModelApi
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.reader import GrantIndex, HttpCall
from enforcer.integrations.models import allowlist
from enforcer.integrations.models.request_effects import effects_of
from enforcer.protocol.http import Reading, Response, Unreadable

MAX_BODY = 64 << 20
_MAX_GRANTS_SHOWN = 8


class ModelInspector:
    """The `rest` reader recognises a model request. This one then reads its body."""

    def __init__(self, apis: Iterable[ModelApi]) -> None:
        self.allowlists: dict[str, allowlist.Allowlist] = {}  # by operation
        self._apis: dict[str, ModelApi] = {}
        for api in apis:
            self._apis |= dict.fromkeys(api.operations, api)
            self.allowlists |= dict.fromkeys(api.operations, allowlist.load(api))

    async def inspect(self, call: HttpCall, reading: Reading) -> Reading:
        """Any other reading keeps its effects. Raises Unreadable."""
        if reading.effects[0].operation == "http":
            return reading._replace(refuse=partial(self._refuse_as_http, call))
        if (allowed := self.allowlists.get(reading.effects[0].operation)) is None:
            return reading
        request = call.request
        try:
            if request.websocket:
                cause = "a model's WebSocket would carry requests that are not read"
                denial = Denial("model-websocket", cause, "use POST", remedy_kind="needless")
                raise Unreadable(denial)
            unwrap = self._apis[reading.effects[0].operation].unwrap
            document, named, headers = await unwrap(call, await json_object(call, MAX_BODY))
            extra = [*named, *effects_of(allowed, request, document, call.granted.best)]
        except Unreadable as problem:
            # 426 is what makes a client turn to POST at once.
            response = _error_response(problem.denial)._replace(
                status=426 if request.websocket else 400
            )
            raise Unreadable(problem.denial, response) from None
        effects = [*reading.effects, *extra]
        return reading._replace(
            effects=effects,
            headers=reading.headers if headers is None else headers,
            refuse=partial(_refuse, effects, call.granted),
            standing=reading.standing and not extra,
        )

    def _refuse_as_http(self, call: HttpCall, denial: Denial, index: int) -> Response:
        request = call.request
        origin = join_url(request.scheme, request.host, request.port, "/")
        is_provider = any(api.startswith(origin) for api in call.granted.destinations(*self._apis))
        if is_provider and denial.selection:
            denial = denial._replace(remedy=f"{denial.remedy}, which sends no key or login")
        return refusals.as_text(denial)


def _refuse(effects: list[Effect], granted: GrantIndex, denial: Denial, index: int) -> Response:
    """The checker stops at the first refusal. List the rest, so that one restart is enough."""
    missing = [effect for effect in effects[index + 1 :] if not granted.covering(effect)]
    if missing and denial.selection:
        selections = (" ".join([each.operation, *each.fields.values()]) for each in missing)
        flags = " ".join([*map(as_flag, selections)][:_MAX_GRANTS_SHOWN])
        flags += f" and {len(missing) - _MAX_GRANTS_SHOWN} more" * (
            len(missing) > _MAX_GRANTS_SHOWN
        )
        denial = denial._replace(cause=f"{denial.cause} (the request also needs {flags})")
    return _error_response(denial)


def _error_response(denial: Denial) -> Response:
    """Not 403, which agents take for a bad login."""
    error = {"type": "invalid_request_error", "code": 400, "message": refusals.message_of(denial)}
    content = json.dumps({"type": "error", "error": error}).encode()
    return refusals.respond(400, "application/json", content, denial)
