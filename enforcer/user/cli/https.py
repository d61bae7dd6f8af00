"""HTTPS for the commands that call a server themselves. They trust what the gateway does."""

import os
import ssl
import urllib.request
from functools import cache

from enforcer.protocol.trust_stores import decoded
from enforcer.user.lib.planning.provenance import planted_below, reporting_os_errors
from enforcer.user.lib.planning.trusted_roots import require_unplanted, trusted_bundle


def handler() -> urllib.request.HTTPSHandler:
    return urllib.request.HTTPSHandler(context=_context())


@cache
def _context() -> ssl.SSLContext:
    """Not Python's default: conda's has its own roots, and 3.13's refuses older company CAs."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    file, directories = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR", "")
    with reporting_os_errors():
        for directory in filter(None, directories.split(":")):
            if untrusted := planted_below(os.path.abspath(directory), deep=False):
                raise untrusted
    if file:
        require_unplanted(os.path.abspath(file))
    elif bundle := trusted_bundle():
        context.load_verify_locations(cadata=b"".join(decoded(bundle.content)))
    if file or directories:
        context.load_default_certs()
    return context
