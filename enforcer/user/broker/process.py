"""The broker's process: serves one sandbox, as the user, and clears up after it."""

import contextlib
import os
import select
import signal
import socket
import time

from enforcer import locations
from enforcer.kernel import process, scheduling
from enforcer.kernel.seccomp import Listener
from enforcer.paths import is_within
from enforcer.protocol.init import Made
from enforcer.protocol.messages import Finished
from enforcer.protocol.mounts import Roots
from enforcer.protocol.plan import MAX_PLAN, Assignment
from enforcer.protocol.startup import BrokerStart
from enforcer.protocol.view_paths import scratch_layer
from enforcer.protocol.wire import ChannelClosed
from enforcer.user.broker import kill_writers, layers, references
from enforcer.user.broker.context import Context
from enforcer.user.broker.fs_probe import FilesystemProbe
from enforcer.user.broker.gateway_client import GatewayClient
from enforcer.user.broker.layout import Layout
from enforcer.user.broker.loop import Loop
from enforcer.user.lib.guard import leftovers, waiting
from enforcer.user.lib.guard.leftovers import Leftovers
from enforcer.user.lib.undo.scope import Scope
from enforcer.user.lib.writelog import writers

_TIME_SLICE_NANOSECONDS = 100_000
_DYING_MILLISECONDS = 250


def main(start: BrokerStart) -> None:
    monitor, writable = start.monitor, start.writable
    door = leftovers.plain_door(writable.root)
    process.allow_many_descriptors()
    # Until we have received a call, a signal can make it fail with EINTR.
    with contextlib.suppress(OSError):
        scheduling.set_time_slice(_TIME_SLICE_NANOSECONDS)
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when an open meets one of our file leases
    told_to_stop, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    pidfd, context, loop = process.pidfd_open(start.init_pid), None, None
    signal.signal(signal.SIGTERM, lambda *_: _kill(pidfd))
    monitor.limit, began = MAX_PLAN, time.time_ns()
    job, log_file = Assignment.model_validate(monitor.receive()), monitor.take_descriptor()
    plan, log = job.plan, Leftovers(log_file)
    cache = monitor.take_descriptor() if job.kept_layers else -1
    try:
        started = layers.now()
        layers.prepare(cache, job.kept_layers)
        made = leftovers.make_trees(door, plan.view.missing_trees, plan.umask, log)
        with contextlib.suppress(ChannelClosed):  # init need not wait for this, and may be done
            start.init.send(Made(type="made"))
        gateway = GatewayClient(start.gateway, pidfd)
        is_writing_forbidden = start.init.receive()["is_writing_forbidden"]
        listener, *roots = (start.init.take_descriptor() for _ in range(3))
        layout = Layout(plan, Roots(*roots), [*locations.own_paths(), *plan.forbidden])
        new = layers.NewEnvironments(layout.view, plan.view, started)
        context = Context(plan, layout, monitor, job.holder, log, start.undo, writable)
        door = context.door
        context.keeper.begin(Scope(plan.project or plan.cwd, plan.view.secrets, plan.hide))
        for directory in made:
            context.keeper.made(directory)
        probes = FilesystemProbe(writable.root, layout, context.monitor)
        loop = Loop(context, probes, Listener(listener), gateway, job.holder, is_writing_forbidden)
        loop.run(until=[pidfd, told_to_stop])
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill(pidfd)
        _await_death(pidfd, context)
        os.waitpid(start.init_pid, os.WNOHANG)
        if loop:
            loop.block_changes()
        try:
            if context:
                context.finish()
        finally:
            with context.run_lock if context else contextlib.nullcontext():
                leftovers.sweep(door, log_file)
            if context:
                context.keeper.seal()
            if context and context.monitor.is_gone():
                # The planner took that for the run's end, and files have changed since.
                writers.note_writable_until_now(context.monitor.patterns, began)
    if context:
        has_held = waiting.DIRECTORY in os.listdir(start.undo)
        kept, backing = job.kept_layers, context.layout.backing
        changed = new.changed() + [
            path
            for path in plan.view.environments
            for top in plan.view.layers
            if is_within(path, top)
            and layers.has_changed(
                cache if kept else backing, kept.get(top) or scratch_layer(top), top, path
            )
        ]
        dangling = references.dangling(plan.view.references, began)
        context.monitor.send(
            Finished(
                needs_closing=has_held,
                changed_environments=changed,
                dangling=dangling,
                discarded=context.discards.report(),
            )
        )
    # Exiting would close them too, but only after the slow part: freeing our memory.
    for channel in (monitor, start.gateway):
        with contextlib.suppress(OSError):
            channel.socket.shutdown(socket.SHUT_RDWR)


def _kill(init: int) -> None:
    """While it is still root we may not. It then exits when it finds its channels closed."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        process.pidfd_send_signal(init, signal.SIGKILL)


def _await_death(init: int, context: Context | None) -> None:
    """Init cannot finish dying while any of its processes is stuck in the kernel."""
    poller = select.poll()
    poller.register(init, select.POLLIN)
    while not poller.poll(_DYING_MILLISECONDS):
        if context is None:
            return  # the command never started
        if kill_writers.are_all_stuck(context.layout):
            with contextlib.suppress(ChannelClosed):
                kill_writers.report_unfinished(context.layout, context.monitor)
            return
