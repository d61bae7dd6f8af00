import itertools
import subprocess
import sys

import pytest

from enforcer.protocol import messages
from enforcer.protocol.gateway import REPLIES, Hello
from enforcer.protocol.histories import Prepared
from enforcer.protocol.plan import Launch
from enforcer.protocol.wire import LARGE, Channel
from enforcer.user.gateway.certificates import CertificateAuthority

MAIN = """
import os, sys
from enforcer.protocol.startup import PlannerStart
from enforcer.protocol.wire import Channel
from enforcer.user.planner import process

process.main(PlannerStart(*(Channel.from_descriptor(int(each)) for each in sys.argv[1:])))
os._exit(0)
"""


class Planner:
    """A real planner's process. The test plays its monitor and its gateway."""

    def __init__(self, user, first_message, **launch):
        ours, theirs = zip(*(Channel.pair(LARGE) for _ in range(4)), strict=True)
        self.monitor, self._lookups, self.gateway, client = ours
        numbers = [each.fileno() for each in theirs]
        line = [sys.executable, "-c", MAIN, *map(str, numbers)]
        self.process = subprocess.Popen(line, pass_fds=numbers, **user.options())
        for each in theirs:
            each.close()
        self._ids = itertools.count(1)
        where = {"cwd": str(user.project), "environment": user.environment}
        messages.send(client, Launch(command=["true"], **where, **launch))
        client.close()
        messages.send(self.gateway, Hello(certificate=CertificateAuthority().certificate.decode()))
        self.monitor.send(first_message)
        self.outcome = self.monitor.receive()
        self.setup = self.gateway.receive() if self.outcome["type"] == "plan" else None
        if self.outcome.get("histories"):
            messages.send(self.monitor, Prepared())

    def ask(self, request):
        messages.send(self.gateway, request.model_copy(update={"id": next(self._ids)}))
        return REPLIES.validate_python(self.gateway.receive())

    def close(self):
        self.monitor.close()
        self._lookups.close()
        self.gateway.close()
        self.process.wait()


@pytest.fixture
def me(user_without_daemon):
    return user_without_daemon


@pytest.fixture
def start_planner(me):
    me.mkdir(me.daemon.state / "users" / str(me.uid))  # as the daemon would
    started = []

    def start(first_message=None, **launch):
        started.append(Planner(me, first_message or {"type": "begin", "ceiling": None}, **launch))
        return started[-1]

    yield start
    for planner in started:
        planner.close()
