"""A ChatGPT login follows its workspace to the backend that the provider names, and to no other."""

import json

import pytest

from tests.agents.clients import CODEX
from tests.agents.models import jwt
from tests.support.servers import HttpServer, Reply

ROUTED, OTHER = "gov.chatgpt.com", "other.chatgpt.com"
FOREIGN = "chatgpt.com.example"
ACCOUNTS = "curl -sS https://chatgpt.com/backend-api/wham/accounts/check"


def call(host, path="codex/responses", body="{}"):
    return f"curl -s --json '{body}' https://{host}/backend-api/{path}"


@pytest.fixture
def backends(provider, providers_ca):
    """Hosts that the provider could name. All of them would answer."""
    with HttpServer(tls=providers_ca.context(ROUTED, OTHER, FOREIGN)) as server:
        others = (f"{host}:443" for host in (ROUTED, OTHER, FOREIGN))
        server.flags = ["--profile", "codex", "--upstream-ca", providers_ca.path]
        server.flags += [*provider.standing_for("chatgpt.com:443"), *server.standing_for(*others)]
        yield server


def reached(backends):
    return [(seen.headers["host"], seen.path) for seen in backends.started]


def test_the_token_goes_only_to_the_backend_of_the_logins_account(user, provider, backends):
    login = CODEX.log_in(user, seconds=3600)
    provider.backends = {"account-2": f"https://{OTHER}", "account-1": f"https://{ROUTED}"}
    steps = [
        call(ROUTED),  # not yet named
        f"{ACCOUNTS} -H 'ChatGPT-Account-Id: account-2' -H 'X-Region: other'",
        call(OTHER),
        call(ROUTED, "codex/files"),
        call(ROUTED, "wham/usage"),
        call(ROUTED, body='{"tools": [{"type": "web_search"}]}'),
        call(ROUTED),
        "echo; echo ready; read",
        call(ROUTED),
    ]
    with user.start("; ".join(steps), flags=backends.flags) as run:
        output = "".join(iter(run.stdout.readline, "ready\n"))
        tokens = json.loads(login.read_text())["tokens"]
        another = {"tokens": {**tokens, "access_token": jwt("REAL-2", account="account-2")}}
        user.write(login.with_name("new"), json.dumps(another), 0o600).rename(login)
        run.communicate("\n")

    assert reached(backends) == [(ROUTED, "/backend-api/codex/responses")]
    assert backends.seen[0].headers["authorization"] == f"Bearer {tokens['access_token']}"
    (asked,) = provider.seen
    assert asked.headers["chatgpt-account-id"] == "account-1"
    assert "x-region" not in asked.headers
    assert "--grant 'model.tool web_search'" in output
    assert ROUTED in json.dumps(user.journal("issued", "consumed", "used"))


def test_only_an_answer_with_one_plain_origin_is_followed(user, provider, backends):
    CODEX.log_in(user, seconds=3600)

    def entry(origin=f"https://{ROUTED}"):
        return {"id": "account-1", "workspace_backend_origin": origin}

    origins = [f"http://{ROUTED}", f"https://{ROUTED}/x", f"https://me@{ROUTED}", None, 7]
    unusable = [[entry(), entry()], [7], "none", *([entry(origin)] for origin in origins)]
    answers = [Reply(500, {"accounts": [entry()]}), Reply(body=b"[")]
    answers += [Reply(body={"accounts": accounts}) for accounts in unusable]
    answers.append(Reply(body={"accounts": {"default": {"account": entry()}}}))
    steps = (f"{ACCOUNTS}; {call(ROUTED, body=json.dumps({'n': n}))}" for n in range(len(answers)))
    provider.respond = lambda seen: answers[len(provider.seen) - 1]

    user.run("; ".join(steps), flags=backends.flags)

    assert [seen.json() for seen in backends.seen] == [{"n": len(answers) - 1}]


def test_a_backend_outside_the_providers_domains_takes_its_own_grant(user, provider, backends):
    CODEX.log_in(user, seconds=3600)
    provider.backends = {"account-1": f"https://{FOREIGN}"}
    script = f"{ACCOUNTS}; {call(FOREIGN)}"
    selection = f"openai.model https://{FOREIGN}/backend-api/codex/"

    assert f"--grant '{selection}'" in user.run(script, flags=backends.flags).stdout
    assert not backends.connections

    user.run(script, selection, flags=backends.flags)
    assert reached(backends) == [(FOREIGN, "/backend-api/codex/responses")]
