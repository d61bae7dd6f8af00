"""A client for the chat endpoint that OpenAI defined, and that local servers copy."""

import http.client
import json
import re
import urllib.error
import urllib.request
from typing import Any, NamedTuple

from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.user.cli import https

MAX_ANSWER_BYTES = 1 << 20
TIMEOUT_SECONDS = 300

Turn = dict[str, str]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would carry the key to the new address."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Endpoint(NamedTuple):
    url: str
    key: str | None

    def only_model(self) -> str:
        listing = self._call("/models", None)
        try:
            names = [str(model["id"]) for model in listing["data"]]
        except (LookupError, TypeError):
            raise EnforcerError(f"{quoted(self.url)} lists no models; give --model") from None
        if len(names) != 1:
            some = ", ".join(quoted(name[:80]) for name in names[:10])
            raise EnforcerError(f"give --model; {quoted(self.url)} has {some or 'none'}")
        return names[0]

    def complete(self, model: str, turns: list[Turn]) -> str:
        # Nothing optional: servers disagree on `temperature` and on the name of the token limit.
        answer = self._call("/chat/completions", {"model": model, "messages": turns})
        match answer:
            case {"choices": [{"message": {"content": str() | None as content}}, *_]}:
                return content or ""
        raise EnforcerError(f"{quoted(self.url)} did not answer with a chat completion")

    def _call(self, path: str, document: object) -> Any:
        headers = {"Content-Type": "application/json", "User-Agent": "enforcer"}
        if self.key:
            if not re.fullmatch(r"[!-~]+", self.key):
                raise EnforcerError("OPENAI_API_KEY holds a space or a character that no key has")
            headers["Authorization"] = f"Bearer {self.key}"
        body = None if document is None else json.dumps(document).encode()
        opener = urllib.request.build_opener(_NoRedirects, https.handler())
        try:
            request = urllib.request.Request(self.url + path, body, headers)
            with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                content = response.read(MAX_ANSWER_BYTES + 1)
        except urllib.error.HTTPError as error:
            raise EnforcerError(self._refusal(path, error)) from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise EnforcerError(f"cannot reach {quoted(self.url)}: {cause}") from error
        if len(content) > MAX_ANSWER_BYTES:
            raise EnforcerError(f"the answer of {quoted(self.url)} is larger than 1 MiB")
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise EnforcerError(f"the answer of {quoted(self.url + path)} is not JSON") from error

    def _refusal(self, path: str, error: urllib.error.HTTPError) -> str:
        # The body is not shown, because servers quote the key in it.
        hint = ""
        if error.code in (401, 403):
            hint = "; it refused OPENAI_API_KEY"
            if not self.key:
                hint = "; set OPENAI_API_KEY, and OPENAI_BASE_URL to the endpoint that it is for"
        elif error.code in (400, 404):
            hint = "; check --model, and the endpoint, which usually ends in /v1"
        return f"{quoted(self.url + path)} answered {error.code}{hint}"
