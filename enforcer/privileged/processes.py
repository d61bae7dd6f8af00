"""Forking a process, and making it give up its privileges for good."""

import gc
import os
import resource
import signal
from collections.abc import Callable, Collection

from enforcer import logs
from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.protocol.launcher import Account, Failed
from enforcer.protocol.wire import Channel, ChannelClosed

Work = Callable[[Channel], object]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def drop_privileges(account: Account, keeping: int = 0) -> None:
    """No capability survives an exec, even for uid 0. `keeping` lasts until `capset(0)`."""
    for kind, wanted in account.limits.items():
        ceiling = resource.getrlimit(kind)[1]
        # Python gives RLIM_INFINITY as -1.
        soft, hard = (min(limit, ceiling, key=lambda n: n % 2**64) for limit in wanted)
        resource.setrlimit(kind, (soft, hard))
    # A rootless process has capabilities only once it is in the run's user namespace.
    if os.geteuid() == 0 or keeping:
        process.empty_bounding_set()
        process.prctl(process.PR_SET_SECUREBITS, process.SECBITS_UID_0_IS_ORDINARY)
    if os.geteuid() == 0:
        os.setgroups(account.groups)
        os.setresgid(account.gid, account.gid, account.gid)
        os.setresuid(account.uid, account.uid, account.uid)
    process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
    # Or others with the same uid could take its descriptors.
    process.prctl(process.PR_SET_DUMPABLE, 0)
    process.capset(keeping)


def spawn(
    name: str, work: Callable[[], object], keep: Collection[int], report: Channel | None = None
) -> int:
    """Fork a process that has only the descriptors in `keep`. A failure is told to `report`."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        # An inherited object must never be finalised: its descriptor's number will be reused.
        gc.freeze()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        process.close_all_but({*keep, report.fileno() if report else 0})
        process.prctl(process.PR_SET_NAME, name.encode())
        work()
        status = 0
    except ChannelClosed:
        pass  # whoever ended the conversation knows why
    except Exception as error:
        message = str(error)
        if not isinstance(error, EnforcerError):
            logs.exception("crashed", process=name)
            message = f"{name} failed: {type(error).__name__}: {error}"
        if report:
            report.send(Failed(type="failed", message=message))
    finally:
        os._exit(status)


def spawn_peer(name: str, account: Account | None, work: Work, *keep: int) -> tuple[int, Channel]:
    """Like `spawn`, with a channel to the child. With no account, `work` drops privileges."""

    def child() -> None:
        if account:
            drop_privileges(account)
        work(theirs)

    ours, theirs = Channel.pair()
    with theirs.socket:
        return spawn(name, child, keep, theirs), ours
