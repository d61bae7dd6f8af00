"""All that the launcher is given at start-up. It imports no other process's code."""

import socket
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from enforcer.protocol.launcher import Account, Caller
from enforcer.protocol.mounts import Roots
from enforcer.protocol.startup import BrokerStart, JournalFiles, JournalStart, PlannerStart
from enforcer.protocol.wire import Channel


class Programs(NamedTuple):
    """Each is called in a new process, after that has given up every capability."""

    # As the monitor's account. The first channel is to the launcher.
    monitor: Callable[[Channel, Channel, Caller], None]
    cache_command: Callable[[Channel, Channel, Caller], None]
    retention_policy: Callable[[Channel, int | None], None]
    # As the journal's account. The number is a descriptor of the signing key.
    journal: Callable[[JournalStart], None]
    acceptance: Callable[[Channel, Caller, JournalFiles, int], None]
    # As the user.
    planner: Callable[[PlannerStart], None]
    gateway: Callable[[Channel, Channel], None]
    broker: Callable[[BrokerStart], None]
    init: Callable[[Channel, Channel, Roots, socket.socket], None]
    cleanup: Callable[[Channel], None]

    is_rootless: bool
    monitor_account: Account
    journal_account: Account
    netlink: tuple[Sequence[bytes], Sequence[bytes]]
    file_calls: Mapping[int, str]  # a syscall's number -> how its arguments name a file
