"""The accounts that monitors and journals run under. Rootless, both are the user."""

import grp
import os
import pwd

from enforcer.errors import EnforcerError
from enforcer.protocol.launcher import Account

MONITOR, JOURNAL = "enforcer-monitor", "enforcer-journal"
# For `sudo enforcer run` where nothing is installed. Neither Debian nor systemd hands these out.
_SPARE_IDS = {MONITOR: 65521, JOURNAL: 65522}


def service_account(name: str) -> Account:
    if os.geteuid() != 0:
        return Account(os.geteuid(), os.getegid())
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return _spare(name)
    if 0 in (entry.pw_uid, entry.pw_gid):
        raise EnforcerError(f"the account {name} must not have root's uid or gid")
    return Account(entry.pw_uid, entry.pw_gid)


def _spare(name: str) -> Account:
    number = _SPARE_IDS[name]
    for look_up in (pwd.getpwuid, grp.getgrgid):
        try:
            look_up(number)
        except KeyError:
            continue
        raise EnforcerError(f"there is no account {name}; `sudo enforcer install` creates it")
    return Account(number, number)
