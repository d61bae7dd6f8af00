"""Reads Claude Code's variables and settings as it does, for each provider that it can use."""

import re

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import NOWHERE
from enforcer.errors import EnforcerError
from enforcer.integrations.common.accounts import AgentHost
from enforcer.protocol.issued import CustomHeaders

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)
_CUSTOM_HEADERS, _BETAS = "ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta"
_FRAMING = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SECRET = "auth(orization|entication)?|key|token|secret|password|cookie"
_SECRET_NAME = re.compile(rf".*({_SECRET})")
_SECRET_WORD = re.compile(rf"(^|[-_])(api)?({_SECRET})[-_]")  # which counts with a long value
_LONG_VALUE = 24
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
    """These are masked in the model's answers too, so `X-Portkey-Provider: anthropic` is none."""
    values = ((name, value.rpartition(" ")[2]) for name, value in headers.items())
    return [
        value
        for name, value in values
        if _SECRET_NAME.fullmatch(name) or (_SECRET_WORD.search(name) and len(value) >= _LONG_VALUE)
    ]


def account_headers(host: AgentHost) -> CustomHeaders:
    headers = custom_headers(host)
    return CustomHeaders(headers, secrets_in(headers))
