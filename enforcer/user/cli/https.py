"""HTTPS for the commands that call a server themselves. They trust what the gateway does."""

import os
import ssl
import urllib.request
from functools import cache

from enforcer.protocol.trust_stores import decoded, read_system_roots


def handler() -> urllib.request.HTTPSHandler:
    return urllib.request.HTTPSHandler(context=_context())


@cache
def _context() -> ssl.SSLContext:
    """Not Python's default: conda's has its own roots, and 3.13's refuses older company CAs."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        context.load_default_certs()
    if not os.environ.get("SSL_CERT_FILE") and (roots := b"".join(decoded(read_system_roots()))):
        context.load_verify_locations(cadata=roots)
    return context
