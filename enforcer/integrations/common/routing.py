"""The interface for a provider that serves some accounts from another host than the granted one."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from enforcer.integrations.common.reader import GrantIndex, HttpCall
from enforcer.protocol.http import Reading

# Given a credential's scope, the claims of the real token: whose it is, whatever a run says.
ClaimsOf = Callable[[str], Awaitable[Mapping[str, Any]]]
Read = Callable[[HttpCall], Awaitable[Reading]]


async def no_claims(scope: str) -> Mapping[str, Any]:
    return {}


class Routing:
    """One for each run. It sees every request before the readers do."""

    def __init__(self, claims_of: ClaimsOf) -> None:
        self.claims_of = claims_of

    def describes(self, host: str, port: int, granted: GrantIndex) -> bool:
        """Whether the provider has sent a granted API's requests to this HTTPS endpoint."""
        return False

    async def read(self, call: HttpCall, read: Read) -> Reading:
        """`read` gives the readers' own reading of a call. Raises Unreadable."""
        return await read(call)
