"""Finds the Messages request in a request to Bedrock, and the ARNs that it names.

An ARN can lie in another AWS account, whose owner would then see what is sent. So each one that
has an account needs a grant of its own.
"""

import base64
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from enforcer.authority.operations import Effect
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.model_requests import Unwrapped, headers_without
from enforcer.integrations.common.reader import HttpCall, unreadable

RESOURCE = "bedrock.resource"
ARN = re.compile(r"arn:aws[a-z-]*:[a-z-]+:[a-z0-9-]*:([0-9]{12}|aws)?:[\w./:-]{1,900}", re.ASCII)
_ID = re.compile(r"(?!arn:)[\w.:-]+", re.ASCII | re.IGNORECASE)
_NAMED_IN_PATH = re.compile(r"/(?:model/([^/]+)/[^/]+|inference-profiles/([^/]+))$")


class _Decoded(NamedTuple):
    """A Body, for one that came inside another."""

    content: bytes

    async def start(self, size: int) -> bytes:
        return self.content[:size]

    async def whole(self, limit: int) -> bytes:
        return self.content


async def unwrap(call: HttpCall, document: dict[str, Any]) -> Unwrapped:
    path = call.request.path
    named = _NAMED_IN_PATH.search(path)
    names = [unquote(named[1] or named[2])] if named else []
    # Only the gateway says who signs, and for what.
    headers = headers_without(call, b"x-amz-")
    names += [
        value.decode("latin-1")
        for name, value in headers
        if name.startswith((b"x-amzn", b"x_amzn")) and re.search(rb"(?i)arn[:%]", value)
    ]
    if call.request.method == "POST" and path.endswith("/count-tokens"):
        inner = _counted_request(document)
        document = await json_object(call._replace(body=_Decoded(inner)), len(inner))
    needed = filter(_has_account, dict.fromkeys(names))
    return Unwrapped(document, [Effect(RESOURCE, {"arn": arn}) for arn in needed], headers)


def _has_account(name: str) -> bool:
    if _ID.fullmatch(name):
        return False
    if arn := ARN.fullmatch(name):
        return arn[1] is not None
    raise unreadable("the request names a model by neither an ID nor a plain ARN", "correct it")


def _counted_request(document: dict[str, Any]) -> bytes:
    try:
        encoded = document["input"]["invokeModel"]["body"]
        if document == {"input": {"invokeModel": {"body": encoded}}}:
            return base64.b64decode(encoded, validate=True)
    except (LookupError, TypeError, ValueError):
        pass
    raise unreadable(
        "a token count holds more or less than input.invokeModel.body", "send only that"
    )
