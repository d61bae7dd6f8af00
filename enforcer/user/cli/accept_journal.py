"""Has an acceptance journalled by the kind of launcher that made the run, which has its key."""

import contextlib
import hashlib
import os
import stat
from typing import Literal, cast

from enforcer.errors import EnforcerError
from enforcer.protocol import client
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.user.cli.connection import Connection
from enforcer.user.lib.accept.changes import HeldChange


class JournalClient(contextlib.ExitStack):
    def __init__(self, run: str, owner: int, *, is_rootless: bool) -> None:
        super().__init__()
        self._request: client.Accept = {"type": "accept", "version": 1, "run": run, "owner": owner}
        self._is_rootless = is_rootless
        self._channel: Channel | None = None

    def connect(self) -> Channel:
        if self._channel is None:
            connection = Connection(may_start=True, is_rootless=self._is_rootless)
            self._channel = self.enter_context(connection)
            caller = os.environ.get("SUDO_UID", "")
            sudo_uid = int(caller) if os.geteuid() == 0 and caller.isdecimal() else None
            _ask(self._channel, {**self._request, "sudo_uid": sudo_uid}, "ready")
        return self._channel

    def record(self, changes: list[HeldChange]) -> None:
        _ask(self.connect(), {"type": "accepted", "files": list(map(_file, changes))}, "recorded")


def _file(change: HeldChange) -> client.AcceptedFile:
    new = change.new
    return {
        "path": change.path,
        "sha256": hashlib.sha256(new.data).hexdigest(),
        "size": len(new.data),
        "mode": f"{stat.S_IFMT(new.mode) | new.permissions:o}",
    }


def _ask(
    channel: Channel,
    request: client.Accept | client.Accepted,
    expected: Literal["ready", "recorded"],
) -> None:
    with contextlib.suppress(ChannelClosed):  # the daemon's reason may be waiting
        channel.send(request)
    cause = "the daemon went away"
    with contextlib.suppress(ChannelClosed):
        reply = cast(client.AcceptReply, channel.receive())
        if reply["type"] == expected:
            return
        if reply["type"] == "failed":
            cause = reply["message"]
    raise EnforcerError(f"nothing was changed, since it could not be journalled: {cause}")
