"""Serves `enforcer cache`. Users cannot reach their caches on the disk, so root acts for them."""

import contextlib
import subprocess
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from enforcer import locations
from enforcer.admin import policy
from enforcer.config.limits import in_bytes
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher import trash
from enforcer.privileged.launcher.caches import Caches
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.messages import Model
from enforcer.protocol.wire import Channel, Message
from enforcer.service.monitor import reserve


class Request(Model):
    type: Literal["caches"]
    version: Literal[1]
    uid: int | None = Field(default=None, ge=0, lt=2**32 - 1)
    clear: list[str] = []  # names from an earlier listing


def serve(client: Channel, caller: Identity, greeting: Message) -> None:
    """`caller` has passed `peers.identify`, so it is in no run."""
    try:
        request = Request.model_validate(greeting)
    except ValidationError as error:
        raise EnforcerError("the daemon cannot read this request") from error
    if caller.uid != 0 and request.uid not in (None, caller.uid):
        raise EnforcerError("only root can list or clear another user's caches")
    state, rules = Path(locations.state_directory()), policy.current()
    try:
        reserve.prepare(state)
        caches = Caches(state, caller.uid if request.uid is None else request.uid)
        busy = _clear(state, caches, set(request.clear))
        listed = _list(caches)
    except (OSError, subprocess.CalledProcessError) as error:
        raise EnforcerError(f"the caches cannot be read or cleared: {error}") from error
    quota = in_bytes(rules.limits.caches)
    client.send({"type": "caches", "caches": listed, "busy": busy, "quota": quota})


def _clear(state: Path, caches: Caches, wanted: set[str]) -> list[str]:
    """Returns those that a run has."""
    doomed, busy = [], []
    for name in wanted.intersection(caches.names()):
        with contextlib.suppress(FileNotFoundError):
            if thrown := caches.discard(name):
                doomed.append(thrown)
            else:
                busy.append(name)
    if doomed:
        trash.remove(state, doomed)
    return busy


def _list(caches: Caches) -> list[Message]:
    listed = []
    for name, size in caches.measure().items():
        with contextlib.suppress(FileNotFoundError):
            used = (caches.directory / name).lstat().st_ctime
            facts = {"size": size, "used": used, "in_use": caches.is_in_use(name)}
            unknown = {"path": None, "project": None, "profiles": None}
            listed.append({"id": name, **unknown, **caches.label(name), **facts})
    return listed
