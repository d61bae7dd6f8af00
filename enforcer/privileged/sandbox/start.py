"""The first steps of a sandbox's broker and init, until each has given up its capabilities.

The broker is init's parent, which Yama demands of whoever reads a process's memory.
"""

import os
import signal
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

from enforcer.kernel import mounts, process
from enforcer.kernel.files import open_unlinked, reopening_path
from enforcer.locations import RUN_SOCKET
from enforcer.privileged.processes import drop_privileges, spawn, spawn_peer
from enforcer.privileged.programs import Programs
from enforcer.privileged.sandbox import network, view
from enforcer.protocol.launcher import Account
from enforcer.protocol.mounts import Build
from enforcer.protocol.startup import BrokerStart, Places, Writable
from enforcer.protocol.wire import LARGE, Channel


class Handles(NamedTuple):
    """The launcher keeps these. A monitor that could pass its own could mount on the host."""

    view: int
    backing: int
    namespace: int
    init: int  # a pidfd


class Sandboxing(NamedTuple):
    """What all of a run's sandboxes share."""

    programs: Programs
    user: Account
    user_namespace: list[int]  # one, if the run is rootless

    def enter_user_namespace(self) -> None:
        for namespace in self.user_namespace:
            process.setns(namespace, process.CLONE_NEWUSER)
            os.close(namespace)


def start_broker(
    run: Sandboxing, launcher: Channel, gateway: Channel, for_init: Channel, monitor: Channel
) -> None:
    root = os.open("/", os.O_PATH)
    run.enter_user_namespace()
    process.unshare(process.CLONE_NEWNET | process.CLONE_NEWNS * bool(run.user_namespace))
    from_init, to_broker = Channel.pair()
    pid = _fork_init(run, (launcher, for_init, to_broker))
    network.configure(*run.programs.netlink)
    undo = open_unlinked(root, from_init.receive()["undo"], os.O_RDONLY | os.O_DIRECTORY)
    # The broker goes on in a read-only copy of the host's mounts, so only `root` can write.
    read_only = mounts.open_tree(os.open("/", os.O_PATH))  # it lasts while this descriptor does
    mounts.mount_setattr(read_only, mounts.MOUNT_ATTR_RDONLY)
    drop_privileges(run.user, keeping=process.CAP_SYS_CHROOT)
    # Capabilities and the root directory are per thread. This one keeps the old root.
    binder = ThreadPoolExecutor(1)
    binder.submit(process.unshare, process.CLONE_FS).result()
    binder.submit(process.capset, 0).result()
    os.fchdir(read_only)
    os.chroot(".")
    process.capset(0)
    run.programs.broker(BrokerStart(monitor, gateway, from_init, pid, Writable(root, binder), undo))


def _fork_init(run: Sandboxing, channels: Sequence[Channel]) -> int:
    def fork() -> int:
        process.unshare(process.CLONE_NEWPID)
        return spawn("enforcer-init", lambda: _init(run, *channels), kept, report=channels[1])

    kept = [channel.fileno() for channel in channels]
    # Our own threads must not land in the sandbox. Rootless, there is no way back from the
    # unshare, so a child makes it, and we inherit init when that child exits.
    if run.user_namespace:
        process.prctl(process.PR_SET_CHILD_SUBREAPER, 1)
        child, reply = spawn_peer("enforcer-init", None, lambda to: to.send({"pid": fork()}), *kept)
        os.waitpid(child, 0)
        pid = int(reply.receive()["pid"])
    else:
        with open("/proc/self/ns/pid") as own_namespace:
            pid = fork()
            process.setns(own_namespace.fileno(), process.CLONE_NEWPID)
    for channel in channels:
        channel.close()
    return pid


def _init(run: Sandboxing, launcher: Channel, monitor: Channel, broker: Channel) -> None:
    os.setsid()
    process.unshare(process.CLONE_NEWIPC | process.CLONE_NEWUTS)
    # Mounts are copied only after this, since planning can set off an automount.
    broker.send(places := cast(Places, launcher.receive()))
    if places["cgroup"]:
        Path(places["cgroup"], "cgroup.procs").write_text("0")
    mounts.enter_private_namespace()
    caches = [os.open(path, os.O_PATH) for path in places["caches"]]
    drop_privileges(run.user, keeping=view.CAPABILITIES)
    process.capset(view.CAPABILITIES, idle=process.CAP_DAC_OVERRIDE)
    monitor.limit = LARGE
    order = cast(Build, monitor.receive())
    if run.user_namespace or order["waits_for_broker"]:
        broker.receive()  # it is our parent by now, and has made the missing trees
    # If the broker died before this line, the handover to it fails.
    process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
    roots = view.build(order, monitor.take_descriptor(), caches)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(reopening_path(roots.backing) + RUN_SOCKET)
    mounts.mount_setattr(roots.view, view.READ_ONLY, recursive=False)
    mounts.pivot_root(roots.view)
    process.capset(0)
    launcher.send({}, [*roots, os.open("/proc/self/ns/mnt", os.O_RDONLY), process.pidfd_open(1)])
    run.programs.init(monitor, broker, roots, listener)
