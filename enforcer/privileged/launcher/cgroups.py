"""A run's scope under systemd. Limits fall on the command, and never on those who guard it.

enforcer-run-*.scope/guards     launcher, monitor, journal, planner, gateway and brokers
enforcer-run-*.scope/command    each sandbox's init, and all below it
"""

import contextlib
import os
import time
from collections.abc import Sequence

from enforcer.errors import EnforcerError
from enforcer.kernel import sd_bus
from enforcer.kernel.procfs import own_cgroup

_ANSWER_SECONDS = 25


def enter_scope(uid: int, pids: Sequence[int]) -> None:
    if "NOTIFY_SOCKET" not in os.environ:
        return
    name, began = f"enforcer-run-{os.getpid()}-{os.urandom(2).hex()}.scope", time.monotonic()
    try:
        # Beside the user's logins, so that a run is no way around the limits on those.
        sd_bus.start_scope(name, f"enforcer run of uid {uid}", f"user-{uid}.slice", pids)
    except OSError as error:
        raise EnforcerError(f"systemd gave the run no scope: {error.strerror}") from error
    while own_cgroup().name != name:
        if time.monotonic() > began + _ANSWER_SECONDS:
            raise EnforcerError("systemd gave the run no scope in time")
        time.sleep(0.0005)


def divide(memory: int, processes: int) -> str:
    """Returns the command's group. A limit of 0 is none."""
    if not (scope := own_cgroup()).name.startswith(f"enforcer-run-{os.getpid()}-"):
        raise EnforcerError("the run has no scope of its own")
    for group in (scope / "guards", command := scope / "command"):
        group.mkdir()
    while guards := (scope / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            (scope / "guards/cgroup.procs").write_text(guards[0])
    controllers = "+memory " * bool(memory) + "+pids" * bool(processes)
    (scope / "cgroup.subtree_control").write_text(controllers)
    if processes:
        (command / "pids.max").write_text(str(processes + 1))  # init is one
    if memory:
        (command / "memory.max").write_text(str(memory))
        if (swap := command / "memory.swap.max").exists():
            swap.write_text("0")
    return str(command)
