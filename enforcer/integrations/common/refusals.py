"""Formats a refusal as an HTTP response that the client will print."""

import json

from enforcer.authority.denials import Denial
from enforcer.protocol.http import Response
from enforcer.text import printable


def message_of(denial: Denial) -> str:
    return printable(f"enforcer: {denial.cause}; {denial.remedy}")


def as_text(denial: Denial, index: int = 0) -> Response:
    """curl prints the body, and git prints it when it asks for refs."""
    return respond(403, "text/plain; charset=utf-8", f"{message_of(denial)}\n".encode(), denial)


def as_json(denial: Denial, index: int = 0) -> Response:
    """gh prints `message`, npm prints `error`, and most SDKs print the whole body."""
    text = message_of(denial)
    document = {"message": text, "error": text, "code": denial.code, "field": denial.field}
    return respond(403, "application/json", f"{json.dumps(document)}\n".encode(), denial)


def as_graphql(denial: Denial, index: int = 0) -> Response:
    """As GitHub reports a field that it forbids."""
    document = {"errors": [{"type": "FORBIDDEN", "message": message_of(denial)}]}
    return respond(200, "application/json", f"{json.dumps(document)}\n".encode(), denial)


def respond(status: int, media_type: str, body: bytes, denial: Denial) -> Response:
    headers = [
        (b"content-type", media_type.encode()),
        (b"x-content-type-options", b"nosniff"),
        (b"cache-control", b"no-store"),
        (b"enforcer-refusal", denial.code.encode()),
    ]
    return Response(status, headers, body)
