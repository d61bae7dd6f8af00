"""One reader for each protocol. A reader finds an operation's fields in a request."""

from enforcer.gateway.readers.furnishings import furnishings
from enforcer.gateway.readers.router import interpreter
from enforcer.gateway.readers.scopes import PLACEHOLDER, Scope, Scopes, credential_scopes

__all__ = ["PLACEHOLDER", "Scope", "Scopes", "credential_scopes", "furnishings", "interpreter"]
