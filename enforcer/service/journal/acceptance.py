"""Journals what `enforcer accept` is about to apply. Root reads and writes none of those files.

    client: Request    daemon: "ready"    client: Accepted    daemon: "recorded"

The pause lets a client that is root become the run's user before it reads what the run left.
"""

from pathlib import Path
from typing import Annotated, Literal

import structlog
from pydantic import AfterValidator, Field, ValidationError

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.journal import events, store
from enforcer.privileged.launcher.identity import Identity
from enforcer.protocol.messages import Model
from enforcer.protocol.wire import LARGE, Channel, Message
from enforcer.service.journal import reopening

_MAX_PATH = 4096 + 256  # a directory that can be opened, and a name in it

log = structlog.get_logger()


def _absolute(path: str) -> str:
    # Not Field's own limits, which refuse a name that is not UTF-8.
    if not path.startswith("/") or len(path) > _MAX_PATH:
        raise ValueError("not an absolute path")
    return path


class Request(Model):
    type: Literal["accept"]
    version: Literal[1]
    run: str = Field(pattern=r"^[0-9a-f]{1,64}$")
    owner: int = Field(ge=0, lt=2**32 - 1)
    sudo_uid: int | None = Field(default=None, ge=0, lt=2**32 - 1)


class File(Model):
    path: Annotated[str, AfterValidator(_absolute)]
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int = Field(ge=0, lt=2**63)
    mode: str = Field(pattern=r"^(100[0-7]{3}|120777)$")  # a file or a link


class Accepted(Model):
    type: Literal["accepted"]
    files: list[File] = Field(min_length=1, max_length=reopening.MAX_ACCEPTED, fail_fast=True)


def serve(client: Channel, caller: Identity, greeting: Message) -> None:
    """`caller` has passed `peers.identify`, so it is in no run."""
    try:
        request = Request.model_validate(greeting)
        if caller.uid != 0 and (request.owner != caller.uid or request.sudo_uid is not None):
            raise EnforcerError("only a run's own user, or root, can accept its files")
        state = Path(locations.state_directory())
        directory = state / store.RUNS / str(request.owner) / request.run
        if not directory.is_dir():
            raise EnforcerError(f"there is no run {request.run}; see `enforcer journal list`")
        client.socket.settimeout(None)  # a person is reading
        client.limit = LARGE
        client.send({"type": "ready"})
        files = Accepted.model_validate(client.receive()).files
    except ValidationError as error:
        raise EnforcerError("the daemon cannot read this request") from error
    uid = request.sudo_uid or caller.uid
    reopening.append(state, directory, [_members(file, uid, request.run) for file in files])
    log.info("files accepted", run=request.run, uid=uid, count=len(files))
    client.send({"type": "recorded"})


def _members(file: File, uid: int, run: str) -> dict[str, object]:
    detail = events.AcceptedFile(sha256=file.sha256, size=file.size, mode=file.mode)
    return events.members(events.accepted(run, uid, file.path, detail))
