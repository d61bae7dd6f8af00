"""The administrator's `policy.toml`. With no file, the defaults apply. A broken one denies."""

import grp
import os
import stat
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

from enforcer.admin.ceiling import check_entry
from enforcer.config import profile
from enforcer.config.files import read_start
from enforcer.config.limits import Duration, Limits, Size
from enforcer.config.profile import Section
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher.identity import Identity, name_of
from enforcer.text import printable, quoted

DIRECTORY = "/etc/enforcer"
FILE_NAME = "policy.toml"
MAX_BYTES = 256 * 1024
MOST_RUNS = 1000


class Access(Section):
    users: list[str] = []
    groups: list[str] = []


class CeilingSection(Section):
    allow: list[Annotated[str, AfterValidator(check_entry)]]


class UserLimits(Limits):
    runs: int = Field(default=256, strict=True, ge=1, le=MOST_RUNS)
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


def path() -> str:
    directory = os.environ.get("ENFORCER_CONFIG_DIR") or DIRECTORY
    return os.path.join(os.path.abspath(directory), FILE_NAME)


def current() -> Policy:
    """Read at each use, so that a change needs no restart."""
    file = path()
    try:
        return _parse(_read(file), file)
    except EnforcerError as error:
        raise EnforcerError(
            f"nothing is allowed until an administrator repairs the policy:\n{error}"
        ) from error


def require_access(policy: Policy, user: Identity) -> None:
    access = policy.access
    if access is None or user.uid == 0:
        return
    name = name_of(user.uid)
    if {name, str(user.uid)}.intersection(access.users):
        return
    if {user.gid, *user.groups}.intersection(map(_group_id, access.groups)):
        return
    remedy = f"ask an administrator to add you under [access] in {quoted(path())}"
    if access.groups:
        remedy += f", or to the group {quoted(access.groups[0])} (then log in again)"
    raise EnforcerError(f"the user {quoted(name or str(user.uid))} may not start runs; {remedy}")


def _read(file: str) -> bytes:
    try:
        try:
            _require_roots(os.path.dirname(file))
            os.lstat(file)
        except FileNotFoundError:
            if os.path.islink(os.path.dirname(file)):
                raise
            return b""
        _require_roots(file)
        content = read_start(file, MAX_BYTES + 1)
    except OSError as error:
        raise EnforcerError(f"{printable(file)}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise EnforcerError(f"{printable(file)}: it is larger than {MAX_BYTES // 1024} KiB")
    return content


def _require_roots(place: str) -> None:
    status = os.stat(place)
    if status.st_uid != 0 or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise EnforcerError(
            f"{printable(place)}: someone other than root can change it; "
            "run `chown root` and `chmod go-w` on it"
        )


@lru_cache(maxsize=1)
def _parse(content: bytes, file: str) -> Policy:
    return profile.parse_as(Policy, content, file)


def _group_id(name: str) -> int | None:
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        return None
