"""What the launcher does once, before it serves anyone. It reads nothing that a caller chose."""

import gc
import importlib
import os
import subprocess
import sys
from pathlib import Path

from enforcer import locations, logs
from enforcer.config import policy_file
from enforcer.errors import EnforcerError
from enforcer.inside.init import process as init
from enforcer.journal import keys
from enforcer.kernel import sd_bus
from enforcer.privileged.programs import Programs
from enforcer.privileged.startup import accounts
from enforcer.protocol.launcher import Account
from enforcer.seccomp import filters
from enforcer.service.journal import acceptance
from enforcer.service.journal import process as journal
from enforcer.service.monitor import cache_command, reserve, retention_policy, stalls
from enforcer.service.monitor import process as monitor
from enforcer.user.broker import process as broker
from enforcer.user.cleanup import process as cleanup
from enforcer.user.gateway import process as gateway
from enforcer.user.planner import process as planner

# A late import could meet files that an upgrade has replaced, or that its account cannot read.
_IMPORTED_ON_FIRST_USE = (
    "array",  # by socket.send_fds, since Python 3.14
    "encodings.idna",
    "encodings.punycode",
    "encodings.utf_8_sig",
)


def prepare() -> Programs:
    # Relative settings are resolved while the working directory is still the caller's.
    os.environ["ENFORCER_SOCKET"] = locations.control_socket()
    os.environ["ENFORCER_STATE_DIR"] = state = os.path.realpath(locations.state_directory())
    os.environ["ENFORCER_CONFIG_DIR"] = os.path.dirname(policy_file.path())
    os.chdir("/")
    os.umask(0o022)
    # In a process of its own, meanwhile.
    command = [sys.executable, "-I", "-m", "enforcer.privileged.startup.netlink"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as netlink:
        monitor_account = accounts.service_account(accounts.MONITOR)
        keys.ensure(state)
        _give(Path(state, reserve.DIRECTORY), monitor_account)
        _load_ahead()
        requests, complaint = netlink.communicate()
    if netlink.returncode:
        raise EnforcerError(f"cannot prepare the sandbox's network: {os.fsdecode(complaint)}")
    ipv4, ipv6 = ([*map(bytes.fromhex, line.split())] for line in requests.decode().splitlines())
    gc.freeze()
    return Programs(
        monitor=monitor.main,
        cache_command=cache_command.main,
        retention_policy=retention_policy.main,
        journal=journal.main,
        acceptance=acceptance.main,
        planner=planner.main,
        gateway=gateway.main,
        broker=broker.main,
        init=init.main,
        cleanup=cleanup.main,
        is_rootless=os.geteuid() != 0,
        monitor_account=monitor_account,
        journal_account=accounts.service_account(accounts.JOURNAL),
        netlink=(ipv4, ipv6),
        file_calls=stalls.file_calls(),
    )


def _load_ahead() -> None:
    for name in _IMPORTED_ON_FIRST_USE:
        importlib.import_module(name)
    filters.for_sandbox()
    for program in (monitor, journal, planner, gateway):
        program.warm_up()
    if "NOTIFY_SOCKET" in os.environ:
        sd_bus.library()


def _give(directory: Path, account: Account) -> None:
    try:
        directory.mkdir(0o700, exist_ok=True)
        os.lchown(directory, account.uid, account.gid)
    except OSError as error:
        logs.error("no reserve of disk space", cause=error.strerror)  # the floor alone must do
