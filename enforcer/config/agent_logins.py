"""An agent's login file on the host, and the copy with placeholder tokens that a run gets."""

import base64
import json
import re
from typing import NamedTuple

from enforcer.config import agent_settings
from enforcer.config.agent_settings import Document
from enforcer.config.agents import Login

PLACEHOLDER = "enforcer-placeholder"
_JWT = re.compile(r"(eyJ[\w-]+\.([\w-]+))\.[\w-]+", re.ASCII)


class LoginFile(NamedTuple):
    keys: Login
    path: str
    lock: str | None

    def token(self, document: Document, key: str | None) -> str:
        value = agent_settings.get(document, key) if key else None
        return value if isinstance(value, str) else ""

    def expiry(self, document: Document) -> float | None:
        """In seconds since 1970."""
        if self.keys.expires:
            value, unit = agent_settings.get(document, self.keys.expires), 1000
        else:
            value, unit = claims_in(self.token(document, self.keys.access)).get("exp"), 1
        return value / unit if isinstance(value, int | float) and 0 <= value < 1e15 else None

    def sandbox_copy(self, document: Document) -> Document:
        """Only listed keys are copied, since the file may hold other secrets."""
        keys = self.keys
        plain = filter(None, [*keys.keep, keys.expires, keys.refreshed])
        copy = agent_settings.only_keys(document, (key.split(".") for key in plain))
        for key in filter(None, [keys.access, keys.refresh, keys.identity]):
            if token := self.token(document, key):
                token = PLACEHOLDER if key == keys.refresh else placeholder_token(token)
                copy = agent_settings.overlay(copy, agent_settings.nested(key, token))
        return copy


def placeholder_token(token: str) -> str:
    """Agents read their plan and expiry from a JWT's claims, so only its signature is replaced."""
    signed = _JWT.fullmatch(token)
    return f"{signed[1]}.{PLACEHOLDER}" if signed else PLACEHOLDER


def claims_in(token: str) -> Document:
    """Empty unless the token is a JWT."""
    signed = _JWT.fullmatch(token)
    try:
        claims = json.loads(base64.urlsafe_b64decode(f"{signed[2]}==")) if signed else None
    except (ValueError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}
