"""Relays the command's streams, signals, job control and exit status."""

import _thread
import os
import select
import signal
from collections.abc import Callable

from enforcer.errors import OWN_FAILURE, EnforcerError
from enforcer.protocol.wire import Channel, ChannelClosed, Message
from enforcer.text import printable
from enforcer.user.lib.terminal.acp_filter import AcpFilter
from enforcer.user.lib.terminal.stream_copy import (
    InputCopier,
    OutputCopier,
    copy,
    wait_ready,
    write_all,
)
from enforcer.user.lib.terminal.streams import StreamLayout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client
    from enforcer.user.lib.terminal.pty_bridge import PtyBridge

_SILENT_SECONDS = 5
_LOADING_SECONDS = 15
_FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGTSTP,
)


class Relay:
    """Use it once a launch has been sent on `channel`, from the main thread."""

    def __init__(
        self, channel: Channel, layout: StreamLayout, *, quiet: bool, nested: bool = False
    ) -> None:
        """`nested`: our terminal is a run's pty, where nobody can tell what the user typed."""
        self._awaited, self._patience = "the daemon to answer", _SILENT_SECONDS
        self._nested = nested
        self._channel = channel
        self._layout = layout
        self._quiet = quiet
        self._bridge: PtyBridge | None = None
        # A delegate's output passes through its parent's streams, and is filtered there.
        self._acp_filter = (
            AcpFilter(self._say, self._send) if layout.may_be_editor and not nested else None
        )
        self._sending = _thread.RLock()  # The copying threads and signal handlers send too.
        self._input: InputCopier | None = None
        self._outputs: list[OutputCopier] = []
        self._filtered_output: OutputCopier | None = None
        self._interrupt_typed = False
        self._forwarded: set[int] = set()
        self._said: set[str] = set()  # notices that stay in the output, and need no repeating
        self._caught: list[int] = []
        self._signal_job: Callable[[int], None] = lambda number: os.kill(0, number)

    def expect_own_launcher(self) -> None:
        """With no daemon, every run loads all of enforcer, which is slow on a busy machine."""
        self._awaited, self._patience = "enforcer itself to load", _LOADING_SECONDS

    def prepare_to_drop_root(self) -> None:
        """Imports what would be imported late, and keeps the right to signal our job."""
        from enforcer.user.lib.terminal import acp, pty_bridge  # noqa: F401
        from enforcer.user.lib.terminal.job_signals import JobSignaller

        self._signal_job = JobSignaller().signal
        self._warn_if_silent()

    def run(self) -> int:
        """The command's exit status. However this ends, the terminal is as it was."""
        if self._layout.on_terminal:
            # Only a terminal needs it, and the wait for the sandbox hides the cost.
            import enforcer.user.lib.terminal.pty_bridge  # noqa: F401
        started = self._await_start()
        try:
            self._attach(started["streams"])
            exited = self._relay()
        except ChannelClosed:
            raise EnforcerError(
                "the run was ended because its monitor died; a file that it was saving may be "
                "incomplete"
            ) from None
        finally:
            self._detach()
        status = exited["status"]
        for copier in self._outputs:
            if copier.error:
                name = "output" if copier.target == 1 else "error"
                self._say(f"cannot write to standard {name}: {copier.error.strerror}")
                status = status or OWN_FAILURE
        summary = () if self._quiet else exited.get("summary", ())
        for line in (*summary, *exited.get("warnings", ())):
            if line not in self._said:
                self._say(line)
        return status

    def pass_on_interrupt(self, status: int) -> None:
        """Re-raises the Ctrl-C that killed the command: only then does a shell leave its loop."""
        if status != 128 + signal.SIGINT:
            return
        if self._bridge.interrupt_typed if self._bridge else self._interrupt_typed:
            self._signal_job(signal.SIGINT)  # As the terminal would have, had it not been raw.
        elif signal.SIGINT in self._forwarded:
            os.kill(os.getpid(), signal.SIGINT)

    def _warn_if_silent(self) -> None:
        """Warns if the daemon is silent. A working monitor would have sent a notice by then."""
        if not self._nested and not wait_ready(
            self._channel.fileno(), select.POLLIN, self._patience
        ):
            self._say(f"the launch waits for {self._awaited}; Ctrl-C gives up")

    def _await_start(self) -> "client.Started":
        self._warn_if_silent()
        while True:
            try:
                message = _from_monitor(self._channel.receive())
            except ChannelClosed:
                raise EnforcerError("the monitor died before the command started") from None
            if message["type"] == "started":
                for line in message.get("notices", ()):
                    self._say(line)
                return message
            if message["type"] == "exited":
                *earlier, reason = message.get("warnings") or ["the command never started"]
                for line in earlier:
                    self._say(line)
                raise EnforcerError(reason)
            self._handle(message)

    def _attach(self, names: list[str]) -> None:
        self._wakeup, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in _FORWARDED:
            # What our caller ignores, as nohup does, the command should not get either.
            if signal.getsignal(number) != signal.SIG_IGN:
                self._caught.append(number)
                signal.signal(number, self._forward)
        for number in (signal.SIGCONT, signal.SIGWINCH):
            signal.signal(number, lambda *_: None)
        for name in names:
            descriptor = self._channel.take_descriptor()
            if name == "pty":
                from enforcer.user.lib.terminal.pty_bridge import PtyBridge

                self._bridge = PtyBridge(self._layout, descriptor, self._send, nested=self._nested)
                self._bridge.resize()
            elif name == "stdin":
                self._input = InputCopier(
                    descriptor, self._acp_filter.copy_input if self._acp_filter else copy
                )
            elif name == "stdout" and self._acp_filter:
                self._filtered_output = OutputCopier(descriptor, 1, self._acp_filter.filter_output)
                self._outputs.append(self._filtered_output)
            else:
                self._outputs.append(OutputCopier(descriptor, 1 if name == "stdout" else 2))

    def _detach(self) -> None:
        if self._bridge:
            self._bridge.release(for_good=True)
        # From here a signal is meant for us: the reader of our output may never take the rest.
        for number in self._caught:
            signal.signal(number, signal.SIG_DFL)
        if self._input:
            self._input.finish()
        for copier in self._outputs:
            copier.finish()

    def _relay(self) -> "client.Exited":
        messages = self._channel.buffered()
        while True:
            for message in map(_from_monitor, messages):
                if message["type"] == "exited":
                    return message
                self._handle(message)
            events = self._wait()
            if self._wakeup in events:
                self._handle_signals(os.read(self._wakeup, 4096))
            if self._bridge:
                self._bridge.advance(events)
            messages = self._channel.drain() if self._channel.fileno() in events else []

    def _wait(self) -> dict[int, int]:
        wanted, seconds = self._bridge.prepare() if self._bridge else ({}, None)
        wanted |= {self._channel.fileno(): select.POLLIN, self._wakeup: select.POLLIN}
        poller = select.poll()
        for descriptor, event in wanted.items():
            poller.register(descriptor, event)
        return dict(poller.poll(None if seconds is None else seconds * 1000))

    def _handle(self, message: "client.FromMonitor") -> None:
        """Ignores a type that only a newer daemon knows."""
        match message["type"]:
            case "failed":
                raise EnforcerError(message["message"])
            case "notice":
                self._notify(message)
            case "granted" | "not-granted" | "ask" | "ask-closed" if self._bridge:
                self._bridge.handle(message)
            case "ending" if self._bridge:
                # The command is gone, so a Ctrl-C must reach us as a signal.
                self._bridge.release(for_good=True)
                self._interrupt_typed, self._bridge = self._bridge.interrupt_typed, None
            case "stopped":
                self._stop()
            case "drain" if self._filtered_output:
                self._filtered_output.when_done(lambda: self._send({"type": "drained"}))
            case "drain":
                self._send({"type": "drained"})

    def _notify(self, notice: "client.Notice") -> None:
        """Shows a notice now, if it can. The monitor repeats it at the end, in case it was not
        shown or was drawn over."""
        if self._bridge and 2 in self._layout.on_terminal:
            self._bridge.handle(notice)
        elif not (self._layout.stderr_is_stdout and self._acp_filter and self._acp_filter.is_acp):
            self._said.add(notice["text"])
            self._say(notice["text"])

    def _handle_signals(self, numbers: bytes) -> None:
        if signal.SIGCONT in numbers:
            if self._bridge:
                self._bridge.resume()
            self._send({"type": "signal", "signal": signal.SIGCONT})
        if self._bridge and signal.SIGWINCH in numbers:
            self._bridge.resize()

    def _forward(self, number: int, _: object = None) -> None:
        # Sent from the handler, since the main loop may be waiting for a slow terminal.
        self._forwarded.add(number)
        self._send({"type": "signal", "signal": number})

    def _stop(self) -> None:
        # A raw terminal gave the Ctrl-Z to us alone, though it was meant for our whole job.
        whole_job = self._bridge and self._bridge.console.raw
        if self._bridge:
            self._bridge.release(for_good=False)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        # Where no shell could continue us, the kernel drops this signal and the run goes on.
        if whole_job:
            self._signal_job(signal.SIGTSTP)
        else:
            os.kill(os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        signal.raise_signal(signal.SIGCONT)

    def _send(self, message: "client.ToMonitor") -> None:
        try:
            with self._sending:
                self._channel.send(message)
        except ChannelClosed:
            return  # The next read gets the monitor's last message, or reports its death.

    def _say(self, text: str) -> None:
        try:
            write_all(2, os.fsencode(f"enforcer: {printable(text)}\n"))
        except OSError:
            return  # The command's status matters more than a line that nobody can read.


def _from_monitor(message: Message) -> "client.FromMonitor":
    return message  # type: ignore[return-value]  # `cast` would import `typing`
