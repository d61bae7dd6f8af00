"""Scripted stand-ins for the three providers. Each turn makes the next tool call of a script."""

import base64
import json
import time
from urllib.parse import parse_qsl

from tests.support.servers import HttpServer, Reply

HOSTS = [
    *("api.anthropic.com", "platform.claude.com"),
    *("api.openai.com", "chatgpt.com", "gov.chatgpt.com", "auth.openai.com"),
    *("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"),
    *("oauth2.googleapis.com", "www.googleapis.com"),
]
DONE = "The script is done."
FOUND = "The search found this."
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def jwt(signature, seconds=3600, account="account-1"):
    plan = {"chatgpt_plan_type": "plus", "chatgpt_account_id": account}
    plan["chatgpt_user_id"] = "user-1"
    claims = {"exp": int(time.time() + seconds), "https://api.openai.com/auth": plan}
    parts = (json.dumps(part).encode() for part in ({"alg": "RS256"}, claims))
    return ".".join([*(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in parts), signature])


class Provider(HttpServer):
    """`script` is a list of (tool, arguments); None ends a turn with text."""

    def __init__(self, authority):
        super().__init__(self._answer, tls=authority.context(*HOSTS))
        endpoints = (f"{host}:443" for host in HOSTS)
        self.flags = [*self.standing_for(*endpoints), "--upstream-ca", authority.path]
        self.script = []
        self.turns = []  # the requests that took a step of the script
        self.refreshes = []
        self.refresh_token = "REAL-refresh-0"
        self.backends = {"account-1": "https://chatgpt.com"}  # of each ChatGPT workspace

    def told(self, step):
        """What the model was sent after that step, and had not been sent before."""
        before, after = (set(_texts(turn.json())) for turn in self.turns[step : step + 2])
        return "\n".join(after - before)

    def _answer(self, seen):
        if seen.path.endswith("/token"):
            return self._refresh(seen)
        if seen.path == "/v1/messages":
            return _events(_anthropic(self._step(seen, seen.json().get("tools")), len(self.seen)))
        if seen.path.endswith("/responses") and b'"compaction_trigger"' in seen.body:
            summary = {"type": "compaction", "encrypted_content": "summary"}
            return _events(_response(summary, len(self.seen)))
        if seen.path.endswith("/responses"):
            main = b"apply_patch" in seen.body and b'"json_schema"' not in seen.body
            return _events(_openai(self._step(seen, main), len(self.seen)))
        if seen.path.endswith(":streamGenerateContent"):
            content = _gemini(self._step(seen, True))
            return _events([{"response": content} if "v1internal" in seen.path else content])
        if seen.path.endswith(":generateContent"):
            content = _gemini(None)
            return Reply(body={"response": content} if "v1internal" in seen.path else content)
        if seen.path.endswith(":loadCodeAssist"):
            return Reply(body={"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "p"})
        if seen.path.endswith("/accounts/check"):
            return Reply(body={"accounts": [_workspace(*pair) for pair in self.backends.items()]})
        if seen.path.endswith("/alpha/search"):
            return Reply(body={"output": FOUND})
        if "/images/" in seen.path:
            return Reply(body={"created": 1, "data": [{"b64_json": PIXEL}]})
        if "googleapis" in seen.headers["host"]:
            return Reply(body={"expires_in": 3600, "scope": "openid"})
        return Reply(404, {})

    def _step(self, seen, is_main):
        if not is_main:
            return None
        self.turns.append(seen)
        return next(iter(self.script[len(self.turns) - 1 :]), None)

    def _refresh(self, seen):
        """Each refresh token is good once."""
        asked = seen.json() if seen.body[:1] == b"{" else dict(parse_qsl(seen.body.decode()))
        self.refreshes.append(asked)
        if asked["refresh_token"] != self.refresh_token:
            return Reply(400, {"error": "invalid_grant", "token": asked["refresh_token"]})
        number = len(self.refreshes)
        self.refresh_token = f"REAL-refresh-{number}"
        access = f"REAL-access-{number}"
        if seen.headers["host"] == "auth.openai.com":
            access = jwt(access)
        tokens = {"access_token": access, "refresh_token": self.refresh_token}
        return Reply(body={**tokens, "id_token": jwt("REAL-identity"), "expires_in": 3600})


def _workspace(name, origin):
    region = "NO_CONSTRAINT" if origin == "https://chatgpt.com" else "us"
    route = {"workspace_backend_origin": origin, "account_routing_override": region}
    return {"id": name, "plan_type": "plus", **route}


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _events(events):
    lines = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
    return Reply(body="".join(lines).encode(), headers={"Content-Type": "text/event-stream"})


def _anthropic(step, number):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock"}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
    if step:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": step[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
    stop = {"stop_reason": "tool_use" if step else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _openai(step, number):
    content = [{"type": "output_text", "text": DONE}]
    item = {"type": "message", "role": "assistant", "content": content}
    if step:
        item = {"call_id": f"call_{number}", "name": step[0]}
        if isinstance(step[1], str):
            item |= {"type": "custom_tool_call", "input": step[1]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(step[1])}
    return _response(item, number)


def _response(item, number):
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}"}},
    ]


def _gemini(step):
    part = {"functionCall": {"name": step[0], "args": step[1]}} if step else {"text": DONE}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
