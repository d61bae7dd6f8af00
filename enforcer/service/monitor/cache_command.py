"""Serves `enforcer cache` and `enforcer history`. Users cannot reach their caches on the disk."""

import contextlib
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from enforcer import locations
from enforcer.config.limits import in_bytes
from enforcer.errors import EnforcerError
from enforcer.protocol.caches import Cache, End, Opened, Reply
from enforcer.protocol.client import Failed
from enforcer.protocol.launcher import Caller
from enforcer.protocol.messages import Model
from enforcer.protocol.wire import Channel
from enforcer.seccomp import filters
from enforcer.service.monitor import admission, reserve
from enforcer.service.monitor.cache_labels import NAME, Found, all_names, look_at
from enforcer.service.monitor.caches import Caches
from enforcer.service.monitor.launcher_client import Launcher


class Request(Model):
    type: Literal["caches"]
    version: Literal[1]
    uid: int | None = Field(default=None, ge=0, lt=2**32 - 1)  # the launcher has checked it
    clear: list[str] = []  # names from an earlier listing
    open: list[str] = []


def main(to_launcher: Channel, client: Channel, caller: Caller) -> None:
    try:
        reserve.prepare(Path(locations.state_directory()))
        filters.confine(filters.for_monitor())
        launcher, request = Launcher(to_launcher), Request.model_validate(caller.greeting)
        if request.open:
            _hand_over(launcher, client, request.open)
        else:
            client.send(_answer(launcher, request))
    except ValidationError:
        client.send(Failed(type="failed", message="the daemon cannot read this request"))
    except EnforcerError as error:
        client.send(Failed(type="failed", message=str(error)))
    except OSError as error:
        cause = f"the caches cannot be read or cleared: {error.strerror}"
        client.send(Failed(type="failed", message=cause))


def _answer(launcher: Launcher, request: Request) -> Reply:
    quota, busy, listed = in_bytes(admission.read_policy(launcher).limits.caches), [], []
    for name in filter(NAME.fullmatch, set(request.clear)):
        with contextlib.suppress(FileNotFoundError):
            if not launcher.ask("discard-cache", int(name, 16)).values[0]:
                busy.append(name)
    for name, size in Caches(launcher).measure().items():
        if NAME.fullmatch(name):
            with look_at(launcher, int(name, 16)) as found:
                listed += [_describe(found, name, size)] if found else []
    return Reply(type="caches", caches=listed, busy=busy, quota=quota)


def _describe(found: Found, name: str, size: int) -> Cache:
    label = found.label
    cache = Cache(
        id=name,
        path=label.get("path"),
        project=label.get("project"),
        profiles=label.get("profiles"),
        used=found.used,
        in_use=not found.try_lock(),
        size=size,
    )
    if label.get("disposable"):
        cache["disposable"] = True
    if "history" in label:
        cache["history"] = label["history"]
    return cache


def _hand_over(launcher: Launcher, client: Channel, paths: list[str]) -> None:
    """Their contents are hostile, so it is the user's own process that reads them."""
    for name in all_names(launcher):
        with look_at(launcher, name) as found:
            if found and (path := found.label.get("path")) in paths:
                opened = Opened(type="opened", path=path, project=found.label["project"])
                client.send(opened, [found.directory])
    client.send(End(type="end"))
