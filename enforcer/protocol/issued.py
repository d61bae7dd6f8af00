"""Credentials that expire, and are issued again while a run goes on. No run sees one."""

from typing import NamedTuple

NEVER = 1e15  # an expiry; JSON has no infinity
_EARLY_SECONDS = 300


def renewal_time(now: float, seconds_left: float) -> float:
    """Before the credential expires, but not in the first half of what is left."""
    return now + max(seconds_left - _EARLY_SECONDS, seconds_left / 2)


class AwsKey(NamedTuple):
    """The gateway signs each request with it."""

    id: str
    secret: str
    session_token: str
    service: str
    region: str  # for a host whose name gives none


class TokenRequest(NamedTuple):
    """An OAuth request that the gateway makes, for the bearer token in its answer."""

    url: str
    form: dict[str, str]
    remedy: str  # if the server refuses it


class CustomHeaders(NamedTuple):
    """The user's own, which go with a key that is not issued."""

    values: dict[str, str]  # by name in lower case; they replace the run's
    secrets: list[str]


class IssuedCredential(NamedTuple):
    headers: dict[str, str]  # by name in lower case; they replace the run's
    secrets: list[str]
    expiry: float  # when to issue it again, in seconds since 1970
    aws_key: AwsKey | None = None
    token_request: TokenRequest | None = None
