import pytest

from tests.terminal.support import ScriptedMonitor, Terminal


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    opened.close()


@pytest.fixture
def monitor(user_without_daemon, terminal):
    scripted = ScriptedMonitor(user_without_daemon.daemon.socket)
    yield scripted
    scripted.close()


@pytest.fixture
def session(user_without_daemon, terminal, monitor):
    """The scripted monitor, with a client that is attached to `terminal`."""
    terminal.run(user_without_daemon, ["agent"], flags=["--ask"])
    monitor.accept().start_on_pty()
    terminal.expect(rb"\x1b\[\?2004h")
    return monitor
