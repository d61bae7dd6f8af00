"""Journals what `enforcer accept` is about to apply. It reads and writes none of those files.

    client: Request    daemon: "ready"    client: Accepted    daemon: "recorded"

The pause lets a client that is root become the run's user before it reads what the run left.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from enforcer import logs
from enforcer.errors import EnforcerError
from enforcer.journal import events, keys
from enforcer.protocol.client import MAX_ACCEPTED, Ready, Recorded
from enforcer.protocol.launcher import Caller
from enforcer.protocol.messages import Model
from enforcer.protocol.startup import JournalFiles
from enforcer.protocol.wire import LARGE, Channel
from enforcer.seccomp import filters
from enforcer.service.journal import reopening

_MAX_PATH = 4096 + 256  # a directory that can be opened, and a name in it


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
    files: list[File] = Field(min_length=1, max_length=MAX_ACCEPTED, fail_fast=True)


def main(client: Channel, caller: Caller, journal: JournalFiles, key: int) -> None:
    """The launcher has made sure that the caller is in no run, and is this run's user or root."""
    filters.confine(filters.for_journal())
    try:
        request = Request.model_validate(caller.greeting)
        if caller.user.uid != 0 and request.sudo_uid is not None:
            raise EnforcerError("only a run's own user, or root, can accept its files")
        client.limit = LARGE
        client.send(Ready(type="ready"))
        files = Accepted.model_validate(client.receive()).files
    except ValidationError as error:
        raise EnforcerError("the daemon cannot read this request") from error
    uid = request.sudo_uid or caller.user.uid
    records = [_members(file, uid, request.run) for file in files]
    reopening.append(journal, keys.private_key(key), records)
    logs.info("files accepted", run=request.run, uid=uid, count=len(files))
    client.send(Recorded(type="recorded"))


def _members(file: File, uid: int, run: str) -> dict[str, object]:
    detail = events.AcceptedFile(sha256=file.sha256, size=file.size, mode=file.mode)
    return events.members(events.accepted(run, uid, file.path, detail))
