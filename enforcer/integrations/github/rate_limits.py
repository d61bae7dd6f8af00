"""Recognises GitHub's rate limits, so that they cost as few uses as can be."""

import json
import math
import re
import time
from functools import partial
from typing import Any, NamedTuple

from enforcer.authority.denials import Denial
from enforcer.integrations.common import refusals
from enforcer.protocol.http import Reading, Response, Rewrite, Unreadable

_DEFAULT_SECONDS = 60  # what GitHub advises where it names no time
_NUMBER = re.compile(rb"[0-9]{1,12}")
_KEPT_HEADERS = (b"content-type", b"content-encoding", b"date", b"retry-after", b"x-")


class RateLimited(Unreadable):
    """Nothing of the request itself has been sent."""


class _Limit(NamedTuple):
    status: int
    is_primary: bool
    seconds: int
    counters: dict[bytes, int]  # the x-ratelimit-* headers


def raise_if_limited(site: str, response: Response, document: Any) -> None:
    """For the answer to one of the gateway's own look-ups."""
    if limit := _limit_in(response, document):
        raise _refusal(site, limit)


class Backoff:
    """A secondary limit may stop only changes, so that no look-up sees it coming.

    The change that meets it has spent its use. Those that follow are refused for nothing.
    """

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def guard(self, site: str, reading: Reading) -> Reading:
        """For a request that would spend a use."""
        if (seconds := math.ceil(self._until.get(site, 0) - time.monotonic())) > 0:
            raise _refusal(site, _Limit(403, False, seconds, {}))
        watch = Rewrite((403, 429), partial(self._note, site))
        return reading._replace(rewrite=reading.rewrite or watch)

    def _note(self, site: str, answer: Response) -> Response:
        try:
            document = json.loads(answer.body)
        except (ValueError, RecursionError):
            document = None
        if (limit := _limit_in(answer, document)) and not limit.is_primary:
            self._until[site] = time.monotonic() + limit.seconds
        return answer._replace(
            headers=[h for h in answer.headers if h[0].startswith(_KEPT_HEADERS)]
        )


def _limit_in(response: Response, document: Any) -> _Limit | None:
    numbers = {name: int(value) for name, value in response.headers if _NUMBER.fullmatch(value)}
    is_primary = numbers.get(b"x-ratelimit-remaining") == 0
    if not _is_limited(response.status, document, is_primary or b"retry-after" in numbers):
        return None
    seconds = _DEFAULT_SECONDS
    if b"retry-after" in numbers:
        seconds = numbers[b"retry-after"]
    elif is_primary and b"x-ratelimit-reset" in numbers:
        seconds = math.ceil(numbers[b"x-ratelimit-reset"] - time.time())
    counters = {name: value for name, value in numbers.items() if name.startswith(b"x-ratelimit-")}
    return _Limit(429 if response.status == 429 else 403, is_primary, max(seconds, 1), counters)


def _is_limited(status: int, document: Any, headers_say_so: bool) -> bool:
    match status, document:
        case 429, _:
            return True
        case 403, {"message": str(message)} if re.search("(?i)rate limit|abuse detection", message):
            return True
        case 200, {"errors": list(errors)}:
            types = (each.get("type") for each in errors if isinstance(each, dict))
            return any(each in ("RATE_LIMITED", "RATE_LIMIT") for each in types)
    return status == 403 and headers_say_so


def _refusal(site: str, limit: _Limit) -> RateLimited:
    """It has GitHub's status and headers, so that clients which wait still do."""
    seconds = limit.seconds
    wait = f"{seconds} s" if seconds < 120 else f"{math.ceil(seconds / 60)} minutes"
    cause = f"{site}'s {'' if limit.is_primary else 'secondary '}rate limit is exceeded"
    denial = Denial("rate-limited", cause, f"try again in {wait}; this attempt cost no use")
    response = refusals.as_json(denial)
    numbers = {**limit.counters, b"retry-after": seconds}
    headers = [*response.headers, *((name, b"%d" % value) for name, value in numbers.items())]
    return RateLimited(denial, response._replace(status=limit.status, headers=headers))
