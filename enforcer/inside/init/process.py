"""Process 1 of a sandbox: installs the filter, starts the command, reaps, and passes on signals.

When it exits, the kernel kills everything else in the sandbox.
"""

import contextlib
import errno
import json
import os
import select
import signal
import socket
import subprocess

from enforcer.errors import OWN_FAILURE
from enforcer.inside.init import streams
from enforcer.kernel import landlock, process
from enforcer.protocol.client import Stopped
from enforcer.protocol.init import Built, Exited, Handover, Ready
from enforcer.protocol.mounts import Roots
from enforcer.protocol.plan import Command
from enforcer.protocol.wire import Channel
from enforcer.seccomp import filters
from enforcer.text import quoted

# TIOCGPTPEER and mq_open open these for writing. Both file systems are the sandbox's own.
_OPENED_WITH_NO_TRAP = ("/dev/pts", "/dev/mqueue")


def main(monitor: Channel, broker: Channel, roots: Roots, run_socket: socket.socket) -> None:
    # In a file, so that none of it was parsed while this process held a capability.
    with open(monitor.take_descriptor(), "rb") as file:
        plan = Command.model_validate(json.load(file))
    # First, so that the monitor knows of it before the broker can ask for a mount.
    monitor.send(Built(type="built"))
    run_socket.listen()
    ends = streams.create(plan.streams)
    # The broker makes every open for writing. With this, the rest of openat2 can be the kernel's.
    if is_writing_forbidden := landlock.can_forbid_writing():
        landlock.forbid_writing(except_below=_OPENED_WITH_NO_TRAP)
    handover = Handover(type="handover", is_writing_forbidden=is_writing_forbidden)
    broker.send(handover, [filters.install(), *roots])
    descriptors = [run_socket.detach(), os.open("/proc", os.O_PATH), *ends.outer.values()]
    monitor.send(Ready(type="ready", streams=list(ends.outer)), descriptors)
    process.close_all_but({monitor.fileno(), *ends.inner, ends.terminal or 0})
    if monitor.receive()["type"] == "go":
        _supervise(plan, ends, monitor)


def _supervise(plan: Command, ends: streams.Ends, monitor: Channel) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in signal.valid_signals():
        if signal.getsignal(number) is signal.SIG_IGN:  # it would stay so across the exec
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        started = _execute(plan, ends, plan.command)
    except (OSError, ValueError) as error:
        monitor.send(Exited(type="exited", status=_explain(error, plan, ends.inner[2])))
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
            monitor.send(Stopped(type="stopped", signal=os.WSTOPSIG(status)))
        else:
            code = os.waitstatus_to_exitcode(status)
            monitor.send(Exited(type="exited", status=code if code >= 0 else 128 - code))
            return True
    return False


def _execute(plan: Command, ends: streams.Ends, command: list[str]) -> subprocess.Popen[bytes]:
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


def _explain(error: OSError | ValueError, plan: Command, stderr: int) -> int:
    """Returns the exit status that `env` would give."""
    status, reason = 126, getattr(error, "strerror", error)
    if getattr(error, "filename", plan.command[0]) not in (plan.command[0], "/bin/sh"):
        status = OWN_FAILURE
    elif isinstance(error, FileNotFoundError):
        status, reason = 127, "not found among the files that this run can see"
    os.write(stderr, f"enforcer: cannot run {quoted(plan.command[0])}: {reason}\n".encode())
    return status
