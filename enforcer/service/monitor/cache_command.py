"""Serves `enforcer cache`. Users cannot reach their caches on the disk."""

import contextlib
import fcntl
import json
import re
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from enforcer import locations
from enforcer.config.limits import in_bytes
from enforcer.errors import EnforcerError
from enforcer.protocol.caches import Cache, Label, Reply
from enforcer.protocol.client import Failed
from enforcer.protocol.launcher import Caller
from enforcer.protocol.messages import Model
from enforcer.protocol.wire import Channel
from enforcer.seccomp import filters
from enforcer.service.monitor import admission, reserve
from enforcer.service.monitor.caches import Caches
from enforcer.service.monitor.launcher_client import Launcher

_NAME = re.compile("[0-9a-f]{32}")


class Request(Model):
    type: Literal["caches"]
    version: Literal[1]
    uid: int | None = Field(default=None, ge=0, lt=2**32 - 1)  # the launcher has checked it
    clear: list[str] = []  # names from an earlier listing


def main(to_launcher: Channel, client: Channel, caller: Caller) -> None:
    try:
        reserve.prepare(Path(locations.state_directory()))
        filters.confine(filters.for_monitor())
        client.send(_answer(Launcher(to_launcher), Request.model_validate(caller.greeting)))
    except ValidationError:
        client.send(Failed(type="failed", message="the daemon cannot read this request"))
    except EnforcerError as error:
        client.send(Failed(type="failed", message=str(error)))
    except OSError as error:
        cause = f"the caches cannot be read or cleared: {error.strerror}"
        client.send(Failed(type="failed", message=cause))


def _answer(launcher: Launcher, request: Request) -> Reply:
    quota, busy, listed = in_bytes(admission.read_policy(launcher).limits.caches), [], []
    for name in filter(_NAME.fullmatch, set(request.clear)):
        with contextlib.suppress(FileNotFoundError):
            if not launcher.ask("discard-cache", int(name, 16)).values[0]:
                busy.append(name)
    for name, size in Caches(launcher).measure().items():
        with contextlib.suppress(FileNotFoundError):
            listed += [_describe(launcher, name, size)] if _NAME.fullmatch(name) else []
    return Reply(type="caches", caches=listed, busy=busy, quota=quota)


def _describe(launcher: Launcher, name: str, size: int) -> Cache:
    (taken,), (descriptor,) = launcher.ask("look-at-cache", int(name, 16))
    label = Label(id=name, path=None, project=None, profiles=None)
    with open(descriptor, "rb") as note:
        # A cache that an earlier version made has no label until a run takes it.
        with contextlib.suppress(ValueError):
            label.update(json.load(note))
        cache: Cache = {**label, "used": taken / 1e9, "in_use": False, "size": size}
        try:
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cache["in_use"] = True
    return cache
