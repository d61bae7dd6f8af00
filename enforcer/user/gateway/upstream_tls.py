"""The authorities that the gateway trusts when it connects to a server."""

import ssl
from functools import cached_property

from enforcer.protocol.trust_stores import decoded


class UpstreamTls:
    def __init__(self, roots: bytes) -> None:
        """`roots` are in PEM."""
        self._roots = roots

    @cached_property
    def upstream(self) -> ssl.SSLContext:
        """Made on first use, since parsing the system's roots takes tens of milliseconds."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        context.hostname_checks_common_name = False
        if roots := b"".join(decoded(self._roots)):
            context.load_verify_locations(cadata=roots)
        return context
