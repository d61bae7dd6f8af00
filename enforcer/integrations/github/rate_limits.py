"""Recognises GitHub's rate limits in the answers to the gateway's own look-ups."""

import math
import re
import time
from typing import Any

from enforcer.authority.denials import Denial
from enforcer.integrations.common import refusals
from enforcer.protocol.http import Response, Unreadable

_DEFAULT_SECONDS = 60  # what GitHub advises where it names no time
_NUMBER = re.compile(rb"[0-9]{1,12}")


class RateLimited(Unreadable):
    """Nothing of the request itself has been sent."""


def raise_if_limited(site: str, response: Response, document: Any) -> None:
    """The refusal keeps GitHub's status and headers, so that clients which wait still do."""
    numbers = {
        name: int(value)
        for name, value in response.headers
        if name == b"retry-after" or name.startswith(b"x-ratelimit-")
        if _NUMBER.fullmatch(value)
    }
    is_used_up = numbers.get(b"x-ratelimit-remaining") == 0
    if not _is_limited(response.status, document, is_used_up or b"retry-after" in numbers):
        return
    seconds = _DEFAULT_SECONDS
    if b"retry-after" in numbers:
        seconds = numbers[b"retry-after"]
    elif is_used_up and b"x-ratelimit-reset" in numbers:
        seconds = math.ceil(numbers[b"x-ratelimit-reset"] - time.time())
    numbers[b"retry-after"] = seconds = max(seconds, 1)
    wait = f"{seconds} s" if seconds < 120 else f"{math.ceil(seconds / 60)} minutes"
    cause = f"{site}'s {'' if is_used_up else 'secondary '}rate limit is exceeded"
    denial = Denial("lookup-failed", cause, f"try again in {wait}; no use of a grant was spent")
    refusal = refusals.as_json(denial)
    headers = [*refusal.headers, *((name, b"%d" % value) for name, value in numbers.items())]
    status = 429 if response.status == 429 else 403
    raise RateLimited(denial, refusal._replace(status=status, headers=headers))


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
