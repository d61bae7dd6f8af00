"""Detects an editor at the other end of our pipes, and then filters both directions.

The first line of input decides, since the run cannot influence it:

    undecided   bytes pass, except a line that would make an editor act
    plain       bytes pass
    ACP         whole messages pass, as acp.py allows

Input and output are each handled in their own copying thread.
"""

import _thread
from _queue import SimpleQueue
from collections.abc import Callable, Iterator

from enforcer.user.lib.terminal.acp_detection import (
    ANY_CALL,
    CUT_MARK,
    EDITOR_ACTION,
    MAX_LINE,
    contains,
    first_line,
    normalize,
)
from enforcer.user.lib.terminal.stream_copy import Read, Send, copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client
    from enforcer.user.lib.terminal.acp import Refusal

_TOO_LONG = f"a line from the editor was withheld: it is longer than {MAX_LINE >> 20} MiB"
_OPENING_SECONDS = 2  # for the editor's first line, if the agent's came before it
_MAX_UNREAD_REPLIES = 10_000
_MAX_NOTICES = 50
_MANY = "further refused calls are only in the journal"
_TAIL = 512  # more than a match can take, with every letter escaped


class AcpFilter:
    def __init__(
        self, say: Callable[[str], None], report: Callable[["client.ToMonitor"], None]
    ) -> None:
        """`say` tells the user, and `report` the monitor."""
        self._say = say
        self._report = report
        self.is_acp: bool | None = None
        self._undecided = _thread.allocate_lock()
        self._undecided.acquire()
        self._wait_seconds = _OPENING_SECONDS
        self._tail = b""  # the normalised end of the output so far, while undecided
        self._mid_line = False
        self._cutting = False
        self._from_agent = _Lines()
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._said: set[str] = set()

    def copy_input(self, read: Read, send: Send) -> None:
        """Copies standard input to the command, until it ends."""
        held, is_acp = first_line(read, send)
        self.is_acp = is_acp
        self._undecided.release()
        if not is_acp:
            send(held)
            copy(read, send)
            return
        from enforcer.user.lib.terminal import acp

        # An agent may not read until its output is drained, so the output thread must not block on
        # sending it a reply.
        _thread.start_new_thread(self._send_replies, (send,))
        lines, data = _Lines(), held
        while True:
            for line in lines.feed(data):
                passed, notices = (b"", [_TOO_LONG]) if line is None else acp.from_editor(line)
                for notice in notices:
                    self._say_once(notice)
                send(passed)
            if not data:
                return
            data = read()

    def filter_output(self, data: bytes) -> bytes:
        """Returns the part of the command's output that may pass. Empty `data` marks the end."""
        recent = self._tail + normalize(data) if self.is_acp is None else b""
        may_call = contains(ANY_CALL, recent)
        if may_call and self._wait_seconds:
            self._undecided.acquire(timeout=self._wait_seconds)
            self._wait_seconds = 0
        if self.is_acp is None:
            # An editor obeys calls even before its first message. But the reader may not be an
            # editor, so nothing is buffered.
            if may_call or self._cutting:
                return b"".join(map(self._filter_undecided, data.splitlines(keepends=True)))
            return self._pass_through(data, recent)
        if self._cutting:
            _, newline, data = data.partition(b"\n")
            self._cutting = not newline
            if not data:
                return b""
        return b"".join(self._filter_messages(data)) if self.is_acp else data

    def _filter_undecided(self, line: bytes) -> bytes:
        if self._cutting:
            self._cutting = not line.endswith(b"\n")
            return b""
        if not contains(EDITOR_ACTION, recent := self._tail + normalize(line)):
            return self._pass_through(line, recent)
        from enforcer.user.lib.terminal import acp

        self._refuse(acp.too_early())
        self._tail, self._mid_line, self._cutting = b"", False, not line.endswith(b"\n")
        return CUT_MARK

    def _pass_through(self, data: bytes, recent: bytes) -> bytes:
        if data:
            self._tail, self._mid_line = recent[-_TAIL:], not data.endswith(b"\n")
        return data

    def _filter_messages(self, data: bytes) -> Iterator[bytes]:
        from enforcer.user.lib.terminal import acp

        if self._mid_line:
            self._mid_line = False
            yield CUT_MARK
        for line in self._from_agent.feed(data):
            if line is None:
                self._refuse(acp.unreadable(f"it is longer than {MAX_LINE >> 20} MiB"))
                continue
            for result in acp.from_agent(line):
                if isinstance(result, bytes):
                    yield result
                    continue
                self._refuse(result)
                if result.request is not None and self._replies.qsize() < _MAX_UNREAD_REPLIES:
                    self._replies.put(acp.encode(result.as_reply()))

    def _send_replies(self, send: Send) -> None:
        try:
            while True:
                send(self._replies.get())
        except OSError:
            return  # The agent's input has ended.

    def _refuse(self, refusal: "Refusal") -> None:
        effect, denial = ("acp.call", refusal.fields), (refusal.code, refusal.cause, refusal.remedy)
        self._report({"type": "refused", "effect": effect, "denial": denial})
        is_many = len(self._said) >= _MAX_NOTICES
        self._say_once(_MANY if is_many else f"refused: {refusal.cause}; {refusal.remedy}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)


class _Lines:
    def __init__(self) -> None:
        self._partial: bytearray | None = bytearray()  # None while a long line is passed over

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        """Each line that is not blank, or None for one that is too long. Empty data is the end."""
        for number, piece in enumerate((data or b"\n").split(b"\n")):
            if number:
                if self._partial and not self._partial.isspace():
                    yield bytes(self._partial)
                self._partial = bytearray()
            if self._partial is not None:
                self._partial += piece
                if len(self._partial) > MAX_LINE:
                    self._partial = None
                    yield None
