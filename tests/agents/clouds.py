"""Stand-ins for Bedrock, Vertex AI and Google's token server, and a client for them."""

import base64
import json
import struct
import zlib
from urllib.parse import parse_qsl

from tests.agents.models import Provider, _anthropic, _events
from tests.support.servers import HttpServer, Reply

AWS_REGIONS = ("us-east-1", "eu-west-1")
HOSTS = [
    *(f"{name}.{r}.amazonaws.com" for name in ("bedrock", "bedrock-runtime") for r in AWS_REGIONS),
    *("aiplatform.googleapis.com", "us-east5-aiplatform.googleapis.com"),
    *("aiplatform.eu.rep.googleapis.com", "oauth2.googleapis.com"),
    *("api.anthropic.com", "proxy.example"),
]
# Cloud SDKs would otherwise look for a machine's own identity.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
}
GOOGLE_LOGIN = {
    "type": "authorized_user",
    "client_id": "client",
    "client_secret": "client-secret",
    "refresh_token": "REAL-google-refresh",
    "quota_project_id": "quota",
}
_MODEL = "arn:aws:bedrock:eu-west-1::foundation-model/anthropic.claude-sonnet-4-5-20250929-v1:0"
ADC = ".config/gcloud/application_default_credentials.json"


class Clouds(Provider):
    """`refuse(seen)` may give a Reply in place of the usual one."""

    def __init__(self, authority):
        HttpServer.__init__(self, self._answer, tls=authority.context(*HOSTS))
        endpoints = (f"{host}:443" for host in HOSTS)
        self.flags = ["--profile", "claude", *self.standing_for(*endpoints)]
        self.flags += ["--upstream-ca", authority.path]
        self.flags += [word for name in NO_METADATA for word in ("--env", name)]
        self.script, self.turns, self.refreshes = [], [], []
        self.refuse = lambda seen: None
        self.token_seconds = 3600

    @property
    def calls(self):
        return [seen for seen in self.seen if seen.path != "/token"]

    def run(self, user, command, *grants, env=(), flags=()):
        env = {**NO_METADATA, **dict(env)}
        return user.run(command, *grants, flags=[*self.flags, *flags], env=env)

    def _answer(self, seen):
        if refusal := self.refuse(seen):
            return refusal
        if seen.path == "/token":
            self.refreshes.append(dict(parse_qsl(seen.body.decode())))
            token = f"REAL-google-token-{len(self.refreshes)}"
            return Reply(body={"access_token": token, "expires_in": self.token_seconds})
        if "count" in seen.path:
            return Reply(body={"inputTokens": 1, "input_tokens": 1})
        if seen.path.endswith(("-stream", ":streamRawPredict", "/messages")):
            events = _anthropic(self._step(seen, seen.json().get("tools")), len(self.seen))
            if not seen.path.endswith("-stream"):
                return _events(events)
            headers = {"Content-Type": "application/vnd.amazon.eventstream"}
            return Reply(body=map(_frame, events), headers=headers)
        if seen.path.endswith(("/invoke", ":rawPredict")):
            # The headers come back, as they do in AWS's errors.
            return Reply(body={"type": "message", "content": [], "usage": {}, "echo": seen.headers})
        return Reply(body={"inferenceProfileSummaries": [], "models": [{"modelArn": _MODEL}]})


def post(url, body=None, *headers):
    """A line of shell that prints the answer, and then `=STATUS`."""
    words = "".join(f" -H '{each}'" for each in ("Content-Type: application/json", *headers))
    return f"curl -s -w '=%{{http_code}}\\n'{words} -d '{json.dumps(body or {})}' '{url}'\n"


def _frame(event):
    named = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
