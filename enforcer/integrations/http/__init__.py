"""Plain `http`: what a request is read as when no other integration has a grant for it."""

from pathlib import Path

from enforcer.authority.operations import Effect
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import GrantIndex, HttpCall, scheme_among

# It has no reader of its own. The router calls the functions below as a last resort.
INTEGRATION = Integration(name="http", operations=Path(__file__).with_name("operations.toml"))


def scheme(host: str, port: int, granted: GrantIndex) -> str | None:
    return scheme_among(granted.destinations("http"), host, port)


def effect_of(call: HttpCall) -> Effect:
    return Effect("http", {"url": call.url, "method": call.request.method})
