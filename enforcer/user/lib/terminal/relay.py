"""Stands in for the command while it runs: streams, signals, job control and exit status."""

import _thread
import os
import select
import signal
from collections.abc import Callable

from enforcer.errors import OWN_FAILURE, EnforcerError
from enforcer.protocol.wire import Channel, ChannelClosed, Message
from enforcer.text import printable
from enforcer.user.lib.terminal.editor import Editor
from enforcer.user.lib.terminal.pumps import InputPump, OutputPump, copy, ready, write_all
from enforcer.user.lib.terminal.streams import Layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client
    from enforcer.user.lib.terminal.bridge import Bridge

_SILENT_SECONDS = 5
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
        self, channel: Channel, layout: Layout, *, quiet: bool, nested: bool = False
    ) -> None:
        """`nested`: our terminal is a run's pty, where nobody can tell what the user typed."""
        self._nested = nested
        self._channel = channel
        self._layout = layout
        self._quiet = quiet
        self._bridge: Bridge | None = None
        # What a delegate writes passes through its parent's streams, and is screened there.
        self._editor = Editor(self._say, self._send) if layout.driven and not nested else None
        self._sending = _thread.RLock()  # The pumps send too, and so do signal handlers.
        self._input: InputPump | None = None
        self._outputs: list[OutputPump] = []
        self._screened: OutputPump | None = None
        self._interrupt_typed = False
        self._forwarded: set[int] = set()
        self._said: set[str] = set()  # notices that stay in the output, and need no repeating
        self._caught: list[int] = []
        self._signal_job: Callable[[int], None] = lambda number: os.kill(0, number)

    def prepare_to_drop_root(self) -> None:
        """Load all that would be loaded late, and keep the right to signal our job."""
        from enforcer.user.lib.terminal import acp, bridge  # noqa: F401
        from enforcer.user.lib.terminal.job import RootsJob

        self._signal_job = RootsJob().signal
        self._tell_of_silence()

    def run(self) -> int:
        """The command's exit status. However this ends, the terminal is as it was."""
        if self._layout.on_terminal:
            # Only a terminal needs it, and the wait for the sandbox hides the cost.
            import enforcer.user.lib.terminal.bridge  # noqa: F401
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
        for pump in self._outputs:
            if pump.error:
                name = "output" if pump.target == 1 else "error"
                self._say(f"cannot write to standard {name}: {pump.error.strerror}")
                status = status or OWN_FAILURE
        summary = () if self._quiet else exited.get("summary", ())
        for line in (*summary, *exited.get("warnings", ())):
            if line not in self._said:
                self._say(line)
        return status

    def pass_on_interrupt(self, status: int) -> None:
        """Die of the Ctrl-C that killed the command: only then does a shell leave its loop."""
        if status != 128 + signal.SIGINT:
            return
        if self._bridge.interrupt_typed if self._bridge else self._interrupt_typed:
            self._signal_job(signal.SIGINT)  # As the terminal would have, had it not been raw.
        elif signal.SIGINT in self._forwarded:
            os.kill(os.getpid(), signal.SIGINT)

    def _tell_of_silence(self) -> None:
        """A monitor that is at work says sooner than this what it waits for."""
        if not self._nested and not ready(self._channel.fileno(), select.POLLIN, _SILENT_SECONDS):
            self._say("the launch waits for the daemon to answer; Ctrl-C gives up")

    def _await_start(self) -> "client.Started":
        self._tell_of_silence()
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
                from enforcer.user.lib.terminal.bridge import Bridge

                self._bridge = Bridge(self._layout, descriptor, self._send, nested=self._nested)
                self._bridge.resize()
            elif name == "stdin":
                self._input = InputPump(descriptor, self._editor.input if self._editor else copy)
            elif name == "stdout" and self._editor:
                self._screened = OutputPump(descriptor, 1, self._editor.output)
                self._outputs.append(self._screened)
            else:
                self._outputs.append(OutputPump(descriptor, 1 if name == "stdout" else 2))

    def _detach(self) -> None:
        if self._bridge:
            self._bridge.release(for_good=True)
        # From here a signal is meant for us: the reader of our output may never take the rest.
        for number in self._caught:
            signal.signal(number, signal.SIG_DFL)
        if self._input:
            self._input.finish()
        for pump in self._outputs:
            pump.finish()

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
        """A kind that only a newer daemon knows is passed over."""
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
            case "drain" if self._screened:
                self._screened.when_done(lambda: self._send({"type": "drained"}))
            case "drain":
                self._send({"type": "drained"})

    def _notify(self, notice: "client.Notice") -> None:
        """The monitor repeats it at the end, for where it cannot be shown now or does not last."""
        if self._bridge and 2 in self._layout.on_terminal:
            self._bridge.handle(notice)
        elif not (self._layout.merged and self._editor and self._editor.is_acp):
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
            return  # The next read finds the monitor's last word, or that it had none.

    def _say(self, text: str) -> None:
        try:
            write_all(2, os.fsencode(f"enforcer: {printable(text)}\n"))
        except OSError:
            return  # The command's status matters more than a line that nobody can read.


def _from_monitor(message: Message) -> "client.FromMonitor":
    return message  # type: ignore[return-value]  # `cast` would import `typing`
