import asyncio
import json

import pytest

from enforcer.authority import checker, grants, leases
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.web import split_url
from enforcer.authority.selections import NOWHERE, parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, State
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas
from enforcer.integrations.router import interpreter
from enforcer.protocol.http import Request, Response, Unreadable
from tests.support.github import TOKEN, GitHub
from tests.support.servers import Seen


@pytest.fixture
def github(workspace, public_ca):
    hosts = ("github.com", "api.github.com", "ghe.example")
    with GitHub(workspace / "git", "org/proj", "attacker/repo", ca=public_ca, hosts=hosts) as mock:
        yield mock


@pytest.fixture
def run(user, github):
    """`enforcer run` with the mock in GitHub's place, and a token for github.com."""

    def run(script, *selections, flags=()):
        flags = [*github.flags, "--credential", "github=env:REAL_TOKEN", *flags]
        return user.run(script, *selections, flags=flags, env={"REAL_TOKEN": TOKEN})

    return run


@pytest.fixture
def desk(github):
    return lambda *selections, schemas=(): Desk(selections, schemas, github.respond)


class Desk:
    """The readers and the real checker, with no sandbox: for many small variations."""

    def __init__(self, selections, schemas, respond):
        schemas = all_schemas(schemas)
        self.interpreter = interpreter(schemas)
        self.state = State(to_operations(schemas), NOWHERE)
        self.respond = respond
        self.lookups = []
        self.login = {"authorization": f"Bearer {TOKEN}"}
        for text in selections:
            selection = parse(text, self.state.operations, NOWHERE)
            witness = Witness(Source.USER, "flag", "--grant", text)
            self.state, _ = grants.admit(self.state, selection, witness, 0)

    def describes(self, host, port=443):
        return self.interpreter.describes(host, port, self.state.grants.values())

    def graphql(self, query, **variables):
        document = {"query": query, "variables": variables}
        return self.send("POST", "https://api.github.com/graphql", document)

    def send(self, method, url, body=b"", websocket=False, **headers):
        """The code of the denial, or "allowed"."""
        url, _, query = url.partition("?")
        scheme, host, port, path = split_url(url)
        headers = {"content_type": "application/json", **headers}
        pairs = [(k.replace("_", "-").encode(), v.encode()) for k, v in headers.items()]
        request = Request(scheme, host, port, method, path, query, pairs, websocket)
        content = _Body(body if isinstance(body, bytes) else json.dumps(body).encode())
        held = list(self.state.grants.values())
        try:
            self.reading = asyncio.run(self.interpreter.read(request, content, self._look_up, held))
        except Unreadable as problem:
            self.denial = problem.denial
        else:
            self.denial = self._judge(self.reading.effects)
        return self.denial.code if self.denial else "allowed"

    def _judge(self, effects):
        state = self.state
        for effect in effects:
            minted = leases.lease_for(state, effect, MAIN_HOLDER, 1)
            if isinstance(minted, Denial):
                return minted
            state, lease = minted
            proofs = checker.proofs_for(effect, lease, state)
            verdict = checker.check_and_consume(
                effect, lease.id, proofs, state, holder=MAIN_HOLDER, now=1
            )
            if isinstance(verdict, Denial):
                return verdict
            state = verdict.state
        self.state = state
        return None

    async def _look_up(self, request, body, credential):
        self.lookups.append((request.host, request.path, credential))
        seen = Seen(request.method, request.path, self.login, body)
        reply = self.respond(seen)
        if isinstance(reply.body, bytes):
            return Response(reply.status, [], reply.body)
        headers = [(b"content-type", b"application/json")]
        return Response(reply.status, headers, json.dumps(reply.body).encode())


class _Body:
    def __init__(self, content):
        self._content = content

    async def start(self, size):
        return self._content[:size]

    async def whole(self, limit):
        if len(self._content) > limit:
            raise Unreadable(Denial("request-too-large", "too large", "send less"))
        return self._content
