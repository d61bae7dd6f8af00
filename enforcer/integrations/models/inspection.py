"""Adds to the reading of a model request whatever else it needs a grant for."""

import json
from collections.abc import Iterable
from functools import partial

from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.integrations import dialects
from enforcer.integrations.common.integration import ModelApi
from enforcer.integrations.common.reader import Call, Held, unreadable
from enforcer.integrations.documents import json_object
from enforcer.integrations.models import allowlist
from enforcer.integrations.models.request_effects import effects_of
from enforcer.protocol.http import Reading, Response, Unreadable

MAX_BODY = 64 << 20
_FURTHER_GRANTS = 8


class ModelInspector:
    """The `rest` reader recognises a model request. This one then reads its body."""

    def __init__(self, apis: Iterable[ModelApi]) -> None:
        self.allowlists: dict[str, allowlist.Allowlist] = {}  # by operation
        for api in apis:
            self.allowlists |= dict.fromkeys(api.operations, allowlist.load(api))

    async def inspect(self, call: Call, reading: Reading) -> Reading:
        """Any other reading is returned as it is. Raises Unreadable."""
        if (allowed := self.allowlists.get(reading.effects[0].operation)) is None:
            return reading
        request = call.request
        try:
            if request.websocket:
                cause = "a model's WebSocket would carry requests that are not read"
                raise unreadable(cause, "use POST", "model-websocket")
            further = effects_of(allowed, request, await json_object(call, MAX_BODY))
        except Unreadable as problem:
            # 426 is what makes a client turn to POST at once.
            response = _answer(problem.denial)._replace(status=426 if request.websocket else 400)
            raise Unreadable(problem.denial, response) from None
        effects = [*reading.effects, *further]
        return reading._replace(
            effects=effects,
            refuse=partial(_refuse, effects, call.held),
            standing=reading.standing and not further,
        )


def _refuse(effects: list[Effect], held: Held, denial: Denial, index: int) -> Response:
    """The checker stops at the first effect, and the user should have to start again only once."""
    lacking = [effect for effect in effects[index + 1 :] if not held.covering(effect)]
    if lacking and denial.selection:
        selections = (" ".join([each.operation, *each.fields.values()]) for each in lacking)
        flags = " ".join([*map(as_flag, selections)][:_FURTHER_GRANTS])
        flags += f" and {len(lacking) - _FURTHER_GRANTS} more" * (len(lacking) > _FURTHER_GRANTS)
        denial = denial._replace(cause=f"{denial.cause} (the request also needs {flags})")
    return _answer(denial)


def _answer(denial: Denial) -> Response:
    """Not 403, which agents take for a bad login."""
    error = {"type": "invalid_request_error", "code": 400, "message": dialects.sentence(denial)}
    content = json.dumps({"type": "error", "error": error}).encode()
    return dialects.respond(400, "application/json", content, denial)
