"""A pytest plugin for the guest. It runs the tests that the host hands it, and reports on each.

They talk in lines of JSON on the second serial port. The first is the console.
"""

import json
import os
import tty
from pathlib import Path

import pytest


class Host:
    def __init__(self):
        self._port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
        tty.setraw(self._port)
        self._outcome, self._details = "passed", ""

    def _send(self, **message):
        with open(self._port, "w", closefd=False) as port:
            print(json.dumps(message), file=port)

    def _next_batch(self):
        self._send(event="ready", system=_system())
        with open(self._port, closefd=False) as port:
            return json.loads(port.readline())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("the tests could not be collected")
        names = json.loads(Path("/tests.json").read_text())
        items = {item.nodeid: item for item in session.items}
        while batch := [items[names[number]] for number in self._next_batch()]:
            # With the session as what comes next, its fixtures outlast the batch.
            for item, following in zip(batch, [*batch[1:], session], strict=True):
                self._outcome, self._details = "passed", ""
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
                self._send(event="result", outcome=self._outcome, details=self._details)
        return True

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self._outcome = "failed"
            self._details += f"{report.longreprtext}\n{report.capstdout}{report.capstderr}"
        elif report.skipped and self._outcome == "passed":
            self._outcome = "skipped"


def _system():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip()
    return f"Linux {os.uname().release} with Yama at scope {scope}"


def pytest_configure(config):
    config.pluginmanager.register(Host())
