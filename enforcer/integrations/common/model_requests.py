"""For a provider that serves another's models in requests of its own shape."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from enforcer.authority.operations import Effect
from enforcer.integrations.common.reader import HttpCall
from enforcer.protocol.http import Headers


class Unwrapped(NamedTuple):
    document: dict[str, Any]  # what the allowlist applies to
    effects: Sequence[Effect] = ()  # what else the request needs
    headers: Headers | None = None  # what goes upstream in place of the client's


# It is given the request's JSON. Raises Unreadable.
Unwrap = Callable[[HttpCall, dict[str, Any]], Awaitable[Unwrapped]]


async def as_it_is(call: HttpCall, document: dict[str, Any]) -> Unwrapped:
    return Unwrapped(document)


def headers_without(call: HttpCall, prefix: bytes) -> Headers:
    headers = call.request.headers
    return [each for each in headers if not each[0].replace(b"_", b"-").startswith(prefix)]
