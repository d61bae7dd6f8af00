"""Reads Claude Code's variables and settings as it does, for each provider that it can use."""

import re

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import NOWHERE
from enforcer.errors import EnforcerError
from enforcer.integrations.common.accounts import AgentHost

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)
_CUSTOM_HEADERS, _BETAS = "ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta"
_FRAMING = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie")
_REGION = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")


def variable(host: AgentHost, *names: str) -> str:
    """The first that is set."""
    return next(filter(None, (host.variables.get(name, "").strip() for name in names)), "")


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def command(host: AgentHost, key: str) -> str:
    line = host.settings.get(key)
    return line.strip() if isinstance(line, str) else ""


def variables_like(host: AgentHost, pattern: str) -> dict[str, str]:
    return {name: text for name, text in host.variables.items() if re.fullmatch(pattern, name)}


def base_url(host: AgentHost, name: str) -> str:
    """Empty if the variable is not set."""
    try:
        url = variable(host, name)
        return url and KINDS["base-url"].pattern(url, NOWHERE).removesuffix("/")
    except Malformed as error:
        raise EnforcerError(f"{name}: {error}") from None


def checked_region(region: str, source: str) -> str:
    """It becomes part of a host's name."""
    if not _REGION.fullmatch(region):
        raise EnforcerError(f"{source} is not the name of a region; correct it")
    return region


def custom_headers(host: AgentHost) -> dict[str, str]:
    """The gateway adds them, since they can hold a secret or name a guardrail."""
    return {
        name: value for name, value in _headers(host).items() if name not in (*_FRAMING, _BETAS)
    }


def custom_betas(host: AgentHost) -> dict[str, str]:
    """The variable for the run. Only the agent can join this header with its own betas."""
    betas = _headers(host).get(_BETAS)
    return {_CUSTOM_HEADERS: f"{_BETAS}: {betas}"} if betas else {}


def _headers(host: AgentHost) -> dict[str, str]:
    headers = {}
    for line in variable(host, _CUSTOM_HEADERS).split("\n"):
        if parts := _HEADER.fullmatch(line):
            headers[parts[1].lower()] = parts[2]
        elif line.strip():
            raise EnforcerError(f"a line in {_CUSTOM_HEADERS} is not 'Name: value' in ASCII")
    return headers


def secrets_in(headers: dict[str, str]) -> list[str]:
    secret = (value for name, value in headers.items() if _SECRET_HEADER.search(name))
    return [value.rpartition(" ")[2] for value in secret]
