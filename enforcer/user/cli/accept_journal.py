"""Has the daemon journal an acceptance, since only root holds the key: see daemon/acceptance.py."""

import contextlib
import hashlib
import os
import stat

from enforcer.errors import EnforcerError
from enforcer.protocol.wire import Channel, ChannelClosed, Message
from enforcer.user.cli.connection import Connection
from enforcer.user.lib.accept.changes import Change


class JournalClient(contextlib.ExitStack):
    def __init__(self, run: str, owner: int) -> None:
        super().__init__()
        self._request = {"type": "accept", "version": 1, "run": run, "owner": owner}
        self._channel: Channel | None = None

    def connect(self) -> Channel:
        if self._channel is None:
            self._channel = self.enter_context(Connection(may_start_monitor=True))
            caller = os.environ.get("SUDO_UID", "")
            sudo_uid = int(caller) if os.geteuid() == 0 and caller.isdecimal() else None
            _ask(self._channel, {**self._request, "sudo_uid": sudo_uid}, "ready")
        return self._channel

    def record(self, changes: list[Change]) -> None:
        _ask(self.connect(), {"type": "accepted", "files": list(map(_file, changes))}, "recorded")


def _file(change: Change) -> Message:
    new = change.new
    return {
        "path": change.path,
        "sha256": hashlib.sha256(new.data).hexdigest(),
        "size": len(new.data),
        "mode": f"{stat.S_IFMT(new.mode) | new.permissions:o}",
    }


def _ask(channel: Channel, message: Message, expected: str) -> None:
    with contextlib.suppress(ChannelClosed):  # the daemon's reason may be waiting
        channel.send(message)
    try:
        reply = channel.receive()
    except ChannelClosed:
        reply = {}
    if reply.get("type") != expected:
        cause = reply.get("message", "the daemon went away")
        raise EnforcerError(f"nothing was changed, since it could not be journalled: {cause}")
