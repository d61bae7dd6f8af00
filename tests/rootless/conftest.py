import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.people import Daemon


@pytest.fixture
def me(rootless_user):
    return rootless_user


@pytest.fixture
def empty_machine():
    """The service's usual places, empty, and this process's alone."""
    with contextlib.ExitStack() as stack:
        for place in ("/run", "/var/lib"):
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", place], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", place], check=True)
        yield


@pytest.fixture
def service(empty_machine, workspace):
    """`with service():` has a daemon in the usual places. Afterwards only its state is left."""

    @contextlib.contextmanager
    def installed():
        daemon = Daemon(workspace / "daemon")
        daemon.state = Path("/var/lib/enforcer")
        del daemon.environment["ENFORCER_SOCKET"], daemon.environment["ENFORCER_STATE_DIR"]
        try:
            yield daemon.start()
        finally:
            daemon.stop()
            shutil.rmtree("/run/enforcer")

    return installed


@pytest.fixture(params=["rootless", "service"])
def either_mode(request):
    is_served = request.param == "service"
    with request.getfixturevalue("service")() if is_served else contextlib.nullcontext():
        yield
