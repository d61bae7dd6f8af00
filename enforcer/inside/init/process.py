"""Process 1 of a sandbox: sets it up, starts the command, reaps, and passes on signals.

When it exits, the kernel kills everything else in the sandbox.
"""

import contextlib
import errno
import os
import select
import signal
import socket
import subprocess
from collections.abc import Mapping

from enforcer.errors import OWN_FAILURE
from enforcer.inside.init import streams
from enforcer.kernel import mounts, process
from enforcer.kernel.files import reopening_path
from enforcer.locations import RUN_SOCKET
from enforcer.privileged.launcher import cgroups, identity
from enforcer.privileged.sandbox import view
from enforcer.protocol.plan import Plan
from enforcer.protocol.wire import Channel
from enforcer.seccomp import filters
from enforcer.text import quoted


def main(
    plan: Plan,
    user: identity.Identity,
    caches: Mapping[str, str],
    monitor: Channel,
    broker: Channel,
) -> None:
    os.setsid()
    cgroups.join_command()
    process.unshare(process.CLONE_NEWNS | process.CLONE_NEWIPC | process.CLONE_NEWUTS)
    mounts.make_all_private()
    cache_directories = {path: os.open(source, os.O_PATH) for path, source in caches.items()}
    chown = process.CAP_CHOWN if plan.view.managed else 0
    identity.become(user, keeping=identity.CAP_SYS_ADMIN | chown)
    # If the broker died before this line, the handover below fails.
    process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
    if plan.view.missing_trees:
        broker.receive()  # they exist now
    roots = view.build(plan, cache_directories)
    inquiries = socket.socket(socket.AF_UNIX)
    inquiries.bind(reopening_path(roots.backing) + RUN_SOCKET)
    inquiries.listen()
    view.seal(roots)
    process.capset(0)
    ends = streams.create(plan.streams)
    # First, so that the monitor has them before the broker can ask for a mount.
    namespace, ourselves = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.pidfd_open(os.getpid())
    monitor.send({"type": "roots"}, [*roots, namespace, ourselves])
    broker.send({"type": "handover"}, [filters.install(), *roots])
    ready = {"type": "ready", "streams": list(ends.outer)}
    monitor.send(ready, [inquiries.fileno(), *ends.outer.values()])
    inquiries.close()
    identity.close_all_but({monitor.fileno(), *ends.inner, ends.terminal or 0})
    if monitor.receive()["type"] == "go":
        _supervise(plan, ends, monitor)


def _supervise(plan: Plan, ends: streams.Ends, monitor: Channel) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in signal.valid_signals():
        if signal.getsignal(number) is signal.SIG_IGN:  # it would stay so across the exec
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        started = _execute(plan, ends, plan.command)
    except (OSError, ValueError) as error:
        monitor.send({"type": "exited", "status": _explain(error, plan, ends.inner[2])})
        return
    command = started.pid
    for descriptor in set(ends.inner) - {ends.terminal}:
        os.close(descriptor)
    messages = monitor.buffered()
    while True:
        for message in messages:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(command, message["signal"])
        readable = select.select([woken, monitor.fileno()], [], [])[0]
        messages = monitor.drain() if monitor.fileno() in readable else []
        if woken in readable:
            os.read(woken, 4096)
            if _reap(command, monitor):
                return


def _reap(command: int, monitor: Channel) -> bool:
    """True once the command itself has ended."""
    while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
        pid, status = found
        if pid != command:
            continue
        if os.WIFSTOPPED(status):
            monitor.send({"type": "stopped", "signal": os.WSTOPSIG(status)})
        else:
            code = os.waitstatus_to_exitcode(status)
            monitor.send({"type": "exited", "status": code if code >= 0 else 128 - code})
            return True
    return False


def _execute(plan: Plan, ends: streams.Ends, command: list[str]) -> subprocess.Popen[bytes]:
    def take_terminal() -> None:
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(ends.terminal or 0, os.getpid())
        signal.signal(signal.SIGTTOU, signal.SIG_DFL)

    stdin, stdout, stderr = ends.inner
    try:
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=plan.cwd,
            env=plan.environment,
            umask=plan.umask,
            process_group=0,
            # Without one, Python uses vfork, which spares copying our page tables.
            preexec_fn=None if ends.terminal is None else take_terminal,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or command is not plan.command:
            raise
        # A script with no #! line: a shell runs it, as execvp(3) would.
        return _execute(plan, ends, ["/bin/sh", "-c", 'exec "$@"', "sh", *command])


def _explain(error: OSError | ValueError, plan: Plan, stderr: int) -> int:
    """Returns the exit status that `env` would give."""
    status, reason = 126, getattr(error, "strerror", error)
    if getattr(error, "filename", plan.command[0]) not in (plan.command[0], "/bin/sh"):
        status = OWN_FAILURE
    elif isinstance(error, FileNotFoundError):
        status, reason = 127, "not found among the files that this run can see"
    os.write(stderr, f"enforcer: cannot run {quoted(plan.command[0])}: {reason}\n".encode())
    return status
