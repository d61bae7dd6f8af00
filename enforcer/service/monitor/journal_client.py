"""The monitor's way to its run's journal, which another process holds."""

from enforcer.journal import chain
from enforcer.journal.chain import JournalError
from enforcer.protocol.journal import Append, Checkpoint, Close, Lose, Request, Written
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed, encode
from enforcer.service.monitor.event_loop import hang_up

_ANSWER_SECONDS = 120  # a sync can be slow


class JournalClient:
    def __init__(self, run: str, channel: Channel) -> None:
        """Returns once the journal exists."""
        self.run = run
        self.lost = 0
        self.has_died = False
        self._channel = channel
        channel.socket.settimeout(_ANSWER_SECONDS)
        self._await_reply()

    def append(self, event: str, *, durable: bool, **members: object) -> None:
        self._send(Append(event=event, durable=durable, members=members))
        self._await_reply()

    def lose(self, event: str, count: int, reason: str) -> None:
        self.lost += count
        self._send(Lose(event=event, count=count, reason=reason))

    def checkpoint(self) -> None:
        self._send(Checkpoint())
        self._await_reply()

    def close(self, **members: object) -> None:
        self._send(Close(members=members))
        self._await_reply()

    def _send(self, request: Request) -> None:
        if len(data := encode(vars(request))) > LARGE:
            raise JournalError(f"a journal record is longer than {chain.MAX_RECORD_BYTES} bytes")
        try:
            self._channel.socket.sendall(data)
        except OSError:
            hang_up(self._channel)  # so no reply comes either

    def _await_reply(self) -> None:
        try:
            reply = Written.model_validate(self._channel.receive())
        except ChannelClosed as error:
            self.has_died = True
            hang_up(self._channel)
            raise JournalError("cannot write the journal: its process has died or hangs") from error
        if reply.type == "failed":
            raise JournalError(reply.message)
