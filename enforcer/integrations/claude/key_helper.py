"""Claude Code's `apiKeyHelper`: a command of the user's that prints a key."""

import time
from functools import partial

from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.config.agents import Layer
from enforcer.integrations.claude import settings, unused_settings
from enforcer.integrations.common.accounts import AgentHost, FoundAccount
from enforcer.protocol.issued import NEVER, IssuedCredential

_HELPER = "apiKeyHelper"
_TOKEN, _KEY = "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"
_USUAL_SECONDS = 300


def find(host: AgentHost) -> FoundAccount | None:
    unused_settings.warn(host, _HELPER)
    if not settings.command(host, _HELPER):
        headers, betas = settings.account_headers(host), settings.custom_betas(host)
        headers_only = FoundAccount(None, Layer(environment=betas), headers=headers)
        return headers_only if headers.values or betas else None
    given = [name for name in (_TOKEN, _KEY) if settings.variable(host, name)]
    environment = dict.fromkeys(given, PLACEHOLDER) | settings.custom_betas(host)
    return with_own_keys(host, Layer(environment=environment))


def with_own_keys(host: AgentHost, layer: Layer) -> FoundAccount:
    """Also for a proxy in front of a cloud provider, which takes the same headers."""
    secrets = [settings.variable(host, name) for name in (_TOKEN, _KEY)]
    commands = [settings.command(host, _HELPER)]
    headers = settings.account_headers(host)
    return FoundAccount(partial(_issue, host), layer, (), commands, secrets, headers)


def _issue(host: AgentHost) -> IssuedCredential:
    """Each header takes its own variable, or else the helper's key."""
    token, key = (settings.variable(host, name) for name in (_TOKEN, _KEY))
    expiry = NEVER
    if (line := settings.command(host, _HELPER)) and not (token and key):
        printed = host.run(f"your {_HELPER}", line).strip()
        token, key, expiry = token or printed, key or printed, time.time() + _lifetime(host)
    usual = {"authorization": token and f"Bearer {token}", "x-api-key": key}
    headers = {name: value for name, value in usual.items() if value}
    headers |= settings.custom_headers(host)
    return IssuedCredential(headers, [token, key, *settings.secrets_in(headers)], expiry)


def _lifetime(host: AgentHost) -> float:
    milliseconds = settings.variable(host, "CLAUDE_CODE_API_KEY_HELPER_TTL_MS")
    return int(milliseconds[:12]) / 1000 if milliseconds.isdecimal() else _USUAL_SECONDS
