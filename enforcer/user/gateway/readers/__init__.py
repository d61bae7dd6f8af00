"""One reader for each protocol. A reader finds an operation's fields in a request."""

from enforcer.user.gateway.readers.client_config import furnishings
from enforcer.user.gateway.readers.router import interpreter
from enforcer.user.gateway.readers.scopes import PLACEHOLDER, Scope, Scopes, credential_scopes

__all__ = ["PLACEHOLDER", "Scope", "Scopes", "credential_scopes", "furnishings", "interpreter"]
