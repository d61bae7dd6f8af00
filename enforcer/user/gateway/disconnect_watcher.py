"""Ends the wait for an answer that nobody will read.

Otherwise a silent event stream would keep the server's connection open for ever.
"""

import asyncio

from enforcer.user.gateway.peers import Peer

# A plain client that has shut its sending side may still be waiting, or may be gone.
_HALF_CLOSED_SECONDS = 60


class DisconnectWatcher:
    def __init__(self, client: Peer, departed: asyncio.Future[None]) -> None:
        self._client = client
        self._departed = departed
        self._server: Peer | None = None
        self._timer: asyncio.TimerHandle | None = None

    def start(self, server: Peer) -> None:
        """Only once the whole request is written, so that it arrives even if its sender left."""
        self._server = server
        self._client.on_end = self._check
        self._departed.add_done_callback(self._check)
        self._check()

    def stop(self) -> None:
        self._server = self._client.on_end = None
        self._departed.remove_done_callback(self._check)
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check(self, _: object = None) -> None:
        if self._client.gone or self._departed.done():
            self._give_up()
        elif self._client.ended and not self._timer:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_HALF_CLOSED_SECONDS, self._give_up)

    def _give_up(self) -> None:
        if server := self._server:
            self.stop()
            self._client.abort()
            server.close_soon()
