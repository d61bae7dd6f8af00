"""One reader for each protocol. A reader finds an operation's fields in a request."""

from enforcer.integrations.models.screening import Screen
from enforcer.integrations.readers.client_config import furnishings
from enforcer.integrations.readers.github import LOADED_ON_FIRST_USE
from enforcer.integrations.readers.router import interpreter
from enforcer.integrations.scopes import PLACEHOLDER, Scope, Scopes, credential_scopes

__all__ = [
    "LOADED_ON_FIRST_USE",
    "PLACEHOLDER",
    "Scope",
    "Scopes",
    "Screen",
    "credential_scopes",
    "furnishings",
    "interpreter",
]
