"""The broker's process: starts a sandbox as root, then serves it as the user.

It is the parent of the sandbox's init, which Yama demands of whoever reads a process's memory.
"""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from enforcer.inside.init import process as init
from enforcer.kernel import process
from enforcer.kernel.seccomp import Listener
from enforcer.privileged.launcher import identity
from enforcer.privileged.sandbox import network
from enforcer.privileged.sandbox.view import Roots
from enforcer.protocol.messages import Finished
from enforcer.protocol.plan import Plan
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.user.broker import confinement, kill_writers
from enforcer.user.broker.context import Context
from enforcer.user.broker.fs_probe import FilesystemProbe
from enforcer.user.broker.gateway_client import GatewayClient
from enforcer.user.broker.layout import Layout
from enforcer.user.broker.loop import Loop
from enforcer.user.lib.guard import leftovers
from enforcer.user.lib.guard.leftovers import Leftovers
from enforcer.user.lib.undo import store
from enforcer.user.lib.undo.scope import Scope

_TIME_SLICE_NANOSECONDS = 100_000
_DYING_MILLISECONDS = 250


class Assignment(NamedTuple):
    plan: Plan
    user: identity.Identity
    holder: str
    caches: Mapping[str, str]  # path in the view -> directory on the host
    forbidden: Sequence[str]
    log: int  # for leftovers
    undo: Path


def main(job: Assignment, monitor: Channel, gateway: Channel, init_to_monitor: Channel) -> None:
    from_init, to_broker = Channel.pair()
    network.enter()
    pid = _start_init(job, init_to_monitor, to_broker)
    network.configure()
    undo = store.create(job.undo, job.user.uid, job.user.gid)
    writable = confinement.become(job.user)
    door = leftovers.plain_door(writable.root)
    identity.allow_many_descriptors()
    # Until we have received a call, a signal can make it fail with EINTR.
    with contextlib.suppress(OSError):
        process.set_time_slice(_TIME_SLICE_NANOSECONDS)
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when an open meets one of our file leases
    told_to_stop, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    pidfd, log, parts, loop = os.pidfd_open(pid), Leftovers(job.log), None, None
    signal.signal(signal.SIGTERM, lambda *_: _kill(pidfd))
    try:
        made = []
        if job.plan.view.missing_trees:
            made = leftovers.make_trees(door, job.plan.view.missing_trees, job.plan.umask, log)
            from_init.send({"type": "made"})
        uplink = GatewayClient(gateway, pidfd)
        from_init.receive()
        listener, *roots = (from_init.take_descriptor() for _ in range(3))
        layout = Layout(job.plan, Roots(*roots), job.forbidden)
        parts = Context(job.plan, layout, monitor, job.holder, log, undo, writable)
        door = parts.door
        parts.keeper.begin(
            Scope(job.plan.project or job.plan.cwd, job.plan.view.secrets, job.plan.hide)
        )
        for directory in made:
            parts.keeper.made(directory)
        probes = FilesystemProbe(writable.root, layout, parts.monitor)
        loop = Loop(parts, probes, Listener(listener), uplink, job.holder)
        loop.run(until=[pidfd, told_to_stop])
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill(pidfd)
        _await_death(pidfd, parts)
        os.waitpid(pid, os.WNOHANG)
        if loop:
            loop.block_changes()
        try:
            if parts:
                parts.finish()
        finally:
            with parts.run_lock if parts else contextlib.nullcontext():
                leftovers.sweep(door, job.log)
            if parts:
                parts.keeper.seal()
    if parts:
        parts.monitor.send(Finished())
    # Exiting would close them too, but only after the slow part: freeing our memory.
    for channel in (monitor, gateway):
        with contextlib.suppress(OSError):
            channel.socket.shutdown(socket.SHUT_RDWR)


def _kill(init: int) -> None:
    """While it is still root we may not. It then exits when it finds its channels closed."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        signal.pidfd_send_signal(init, signal.SIGKILL)


def _await_death(init: int, parts: Context | None) -> None:
    """Init cannot finish dying while any of its processes is stuck in the kernel."""
    poller = select.poll()
    poller.register(init, select.POLLIN)
    while not poller.poll(_DYING_MILLISECONDS):
        if parts is None:
            return  # the command never started
        if kill_writers.are_all_stuck(parts.layout):
            with contextlib.suppress(ChannelClosed):
                kill_writers.report_unfinished(parts.layout, parts.monitor)
            return


def _start_init(job: Assignment, monitor: Channel, broker: Channel) -> int:
    own_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)
    process.unshare(process.CLONE_NEWPID)
    pid = identity.spawn(
        "enforcer-init",
        lambda: init.main(job.plan, job.user, job.caches, monitor, broker),
        keep=[broker.fileno()],
        report=monitor,
    )
    # Our own threads and children must not land in the sandbox.
    process.setns(own_namespace, process.CLONE_NEWPID)
    os.close(own_namespace)
    monitor.close()
    broker.close()
    return pid
