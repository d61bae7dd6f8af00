"""Moves the test process into namespaces of its own, before any test runs."""

import os
import signal
import stat
import subprocess
from pathlib import Path

from enforcer import rootless
from enforcer.kernel import mounts, process

CHECKOUT = Path(__file__).resolve().parents[2]


def isolate():
    if os.geteuid() != 0:
        raise SystemExit("the tests need root: run `sudo make test`")
    process.unshare(process.CLONE_NEWNET)
    mounts.enter_private_namespace()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.umask(0o022)
    _open_the_way_to_the_checkout()
    _hide_an_installed_service()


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
        mounts.attach_at(mounts.fsmount("tmpfs", 0, mode="755"), os.path.dirname(sign))


def _open_the_way_to_the_checkout():
    """Test users must reach the code, even where it lies in somebody's closed home."""
    closed = [path for path in CHECKOUT.parents if not path.stat().st_mode & stat.S_IXOTH]
    if not closed:
        return
    checkout = mounts.open_tree(os.open(CHECKOUT, os.O_PATH))
    mounts.attach_at(mounts.fsmount("tmpfs", 0, mode="755"), str(closed[-1]))
    CHECKOUT.mkdir(parents=True)
    mounts.attach_at(checkout, str(CHECKOUT))
    os.chdir(CHECKOUT)
