"""The administrator's `policy.toml`. With no file, the defaults apply. A broken one denies."""

import grp
import os
import pwd
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from enforcer.config import policy_file, profile
from enforcer.config.limits import Duration, Limits, Size
from enforcer.config.profile import Section
from enforcer.errors import EnforcerError
from enforcer.policy.ceiling import check_entry
from enforcer.protocol.launcher import Account
from enforcer.text import printable, quoted

MOST_RUNS = 1000


class Access(Section):
    users: list[str] = []
    groups: list[str] = []


class CeilingSection(Section):
    allow: list[Annotated[str, AfterValidator(check_entry)]]


class UserLimits(Limits):
    runs: int = Field(default=policy_file.DEFAULT_RUNS, strict=True, ge=1, le=MOST_RUNS)
    caches: Size = "20G"


class Retention(Section):
    journals: Duration | None = None
    undo: Duration = "14d"
    caches: Duration = "30d"


class Policy(Section):
    access: Access | None = None
    ceiling: CeilingSection | None = None
    limits: UserLimits = UserLimits()
    retention: Retention = Retention()


def read(descriptor: int | None) -> Policy:
    """Closes the descriptor, from `policy_file.open_checked`. The same text is the same object."""
    if descriptor is None:
        return _parse(b"")
    try:
        return _parse(os.pread(descriptor, policy_file.MAX_BYTES + 1, 0))
    except OSError as error:
        place = printable(policy_file.path())
        raise EnforcerError(f"{policy_file.BROKEN}{place}: {error.strerror}") from error
    finally:
        os.close(descriptor)


@lru_cache(maxsize=1)
def _parse(content: bytes) -> Policy:
    file, most = policy_file.path(), policy_file.MAX_BYTES
    try:
        if len(content) > most:
            raise EnforcerError(f"{printable(file)}: it is larger than {most // 1024} KiB")
        return profile.parse_as(Policy, content, file)
    except EnforcerError as error:
        raise EnforcerError(f"{policy_file.BROKEN}{error}") from error


def name_of(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None


def require_access(policy: Policy, user: Account) -> None:
    access = policy.access
    if access is None or user.uid == 0:
        return
    name = name_of(user.uid)
    if {name, str(user.uid)}.intersection(access.users):
        return
    if {user.gid, *user.groups}.intersection(map(_group_id, access.groups)):
        return
    remedy = f"ask an administrator to add you under [access] in {quoted(policy_file.path())}"
    if access.groups:
        remedy += f", or to the group {quoted(access.groups[0])} (then log in again)"
    raise EnforcerError(f"the user {quoted(name or str(user.uid))} may not start runs; {remedy}")


def _group_id(name: str) -> int | None:
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        return None
