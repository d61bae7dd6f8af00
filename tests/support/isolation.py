"""Moves the test process into namespaces of its own, before any test runs."""

import os
import signal
import stat
from pathlib import Path

from pyroute2 import IPRoute

from enforcer import rootless
from enforcer.kernel import mounts, process

CHECKOUT = Path(__file__).resolve().parents[2]


def isolate():
    os.umask(0o022)
    if os.geteuid() == 0:
        _enter_loopback_only_network()
        mounts.enter_private_namespace()
        _open_the_way_to_the_checkout()
        _hide_an_installed_service()
    # A worker has threads, so it cannot make a user namespace. It is in its parent's.
    elif "PYTEST_XDIST_WORKER" not in os.environ:
        _enter_user_namespace()
        _enter_loopback_only_network()
        process.capset(0)


def stop_passing_on_ignored_signals():
    """`nohup` and a script's `&` ignore these, and the programs that tests start would too.

    A handler that does nothing still protects this process, but `exec` resets it to the default.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _hide_an_installed_service():
    """Otherwise no run could be rootless on a machine that has one."""
    while (sign := rootless.sign_of_service()) and os.path.isabs(sign):
        mounts.move_mount(mounts.fsmount("tmpfs", 0, mode="755"), os.path.dirname(sign))


def _enter_user_namespace():
    uid, gid = os.geteuid(), os.getegid()
    try:
        process.unshare(process.CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    except OSError as error:
        raise SystemExit(f"the tests need a user namespace ({error.strerror}), or sudo") from None


def _enter_loopback_only_network():
    process.unshare(process.CLONE_NEWNET)
    # Not `ip`, which would start without the user namespace's capabilities.
    with IPRoute() as network:
        network.link("set", ifname="lo", state="up")


def _open_the_way_to_the_checkout():
    """Test users must reach the code, even where it lies in somebody's closed home."""
    closed = [path for path in CHECKOUT.parents if not path.stat().st_mode & stat.S_IXOTH]
    if not closed:
        return
    checkout = mounts.open_tree(os.open(CHECKOUT, os.O_PATH))
    mounts.move_mount(mounts.fsmount("tmpfs", 0, mode="755"), str(closed[-1]))
    CHECKOUT.mkdir(parents=True)
    mounts.move_mount(checkout, str(CHECKOUT))
    os.chdir(CHECKOUT)
