"""The requests that one monitor may make. Anything unknown or out of turn ends the conversation.

A request holds only whole numbers. Each names a process or file that this launcher made for this
user, so a subverted monitor can reach no other run through it.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from enforcer.config import policy_file
from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.privileged.launcher import caches, cgroups, peek, peers, state
from enforcer.privileged.processes import Work, spawn_peer
from enforcer.privileged.programs import Programs
from enforcer.privileged.sandbox import live_mounts, rootless
from enforcer.privileged.sandbox.start import Handles, Sandboxing, start_broker
from enforcer.protocol.launcher import CONTROL_SOCKET, Account, Caller, Name, Refusal, Reply
from enforcer.protocol.startup import JournalStart, Opening, Places, PlannerStart
from enforcer.protocol.wire import Channel, ChannelClosed

Answer = tuple[Sequence[int | str], Sequence[int]]  # values, and descriptors to give away
Table = dict[Name, Callable[..., Answer | None]]


class Session:
    def __init__(self, programs: Programs, user: Account) -> None:
        self._programs, self._user, uid = programs, user, user.uid
        self._run = Sandboxing(programs, user, user_namespace=[])
        self._places = Places(undo="", cgroup="", caches=[])
        self._children: set[int] = set()  # not yet reaped, so each pid is still theirs
        self._workers: list[int] = []
        self._inits: dict[int, Channel] = {}  # these two by their brokers' pids
        self._handles: dict[int, Handles] = {}
        self._files: list[Path] = []  # which the monitor may have removed; first, the socket

        # One table for each phase. `enforcer cache` has only its own.
        always: Table = {
            "open-policy": lambda: ((), list(filter(None, [policy_file.open_checked()]))),
            "open-cache-usage": lambda: ((), [caches.open_usage(uid)]),
            "measure-caches": lambda: ((), [caches.measure(uid)]),
            "list-caches": lambda: ((), [os.open(state.of_user("caches", uid), os.O_RDONLY)]),
            "look-at-cache": partial(caches.look_at, uid),
            "signal": self._signal,
            "peek": self._peek,
        }
        self._for_caches: Table = {**always}
        self._for_caches["discard-cache"] = lambda n: ([caches.discard(caches.path_of(uid, n))], ())
        self._table: Table = {**always, "admit": self._admit}
        self._admitted: Table = {**always, "prepare": self._prepare}
        always["fork-sandbox"] = self._fork_sandbox
        self._planning: Table = {**always, "set-limits": self._limit, "open-journal": self._open}
        self._running: Table = {
            **always,
            "mark-last": lambda: state.mark_last(uid, os.path.basename(self._places["undo"])),
            "identify": self._identify,
            "take-cache": self._take_cache,
            "build-sandbox": self._build_sandbox,
            "kill-sandbox": self._kill_sandbox,
            "release-sandbox": self._release_sandbox,
            "mount": self._mount,
            "start-cleanup": lambda: self._start("enforcer-clean", user, programs.cleanup),
            "new-log": lambda: self._lend(*state.new_lock_file("leftovers", uid)),
            "adopt-abandoned": lambda: (f := state.abandoned(uid, self._files)) and self._lend(*f),
            "remove": lambda number: self._files[number].unlink(missing_ok=True),
        }

    def serve(self, client: Channel, caller: Caller) -> None:
        programs, is_run = self._programs, caller.greeting["type"] == "run"
        launch = client.take_descriptor() if is_run else None
        program = programs.monitor if is_run else programs.cache_command
        account, work = programs.monitor_account, lambda us: program(us, client, caller)
        pid, self._monitor = spawn_peer("enforcer-mon", account, work, client.fileno())
        self._children.add(pid)
        if launch:
            self._start_workers(Channel.from_descriptor(launch))
        else:
            self._table = self._for_caches
        client.close()
        try:
            while True:
                self._answer(**self._monitor.receive())
        finally:
            self._finish()

    def _answer(self, name: Name, numbers: list[int]) -> None:
        if name not in self._table or not all(type(n) is int and 0 <= n < 2**128 for n in numbers):
            raise ChannelClosed("out of turn")
        self._reap()
        try:
            values, descriptors = self._table[name](*numbers) or ((), ())
        except EnforcerError as error:
            self._monitor.send(Refusal(errno=None, message=str(error)))
        except OSError as error:
            self._monitor.send(Refusal(errno=error.errno, message=error.strerror or "it failed"))
        else:
            self._monitor.send(Reply(values=[*values], descriptors=len(descriptors)), descriptors)
            for descriptor in descriptors:
                os.close(descriptor)

    def _start_workers(self, launch: Channel) -> None:
        """The planner and the gateway. They read nothing until the monitor has admitted the run."""
        programs, user = self._programs, self._user
        (to_gateway, to_planner), (lookups, answers) = Channel.pair(), Channel.pair()

        # If the launcher died before the prctl, the monitor has ended, and so then do they.
        def plan(monitor: Channel) -> None:
            process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
            programs.planner(PlannerStart(monitor, answers, to_gateway, launch))

        def serve(monitor: Channel) -> None:
            process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)
            programs.gateway(monitor, to_planner)

        planner = self._start("enforcer-plan", user, plan, answers, to_gateway, launch)
        gateway = self._start("enforcer-gate", user, serve, to_planner)
        self._workers = [int(pid) for (pid,), _ in (planner, gateway)]
        self._to_workers = [lookups.socket.detach(), *planner[1], *gateway[1]]

    def _admit(self, most_runs: int) -> Answer:
        """Takes one of the user's slots."""
        self._table = self._admitted
        return self._workers, [state.admit(self._user, most_runs), *self._to_workers]

    def _prepare(self) -> Answer:
        """Starts the journal, and sets the run apart. The planner is at work meanwhile."""
        programs, uid, self._table = self._programs, self._user.uid, self._planning
        (self._to_journal, theirs), key = Channel.pair(), state.open_key()

        def write(monitor: Channel) -> None:
            programs.journal(JournalStart(monitor, theirs, key, uid, programs.is_rootless))

        journal = self._start("enforcer-jrnl", programs.journal_account, write, theirs, keep=[key])
        os.close(key)
        cgroups.enter_scope(uid, [os.getpid(), *self._children])
        if programs.is_rootless:
            self._run.user_namespace.append(rootless.new_user_namespace())
        return journal

    def _limit(self, memory: int, processes: int) -> None:
        self._places["cgroup"] = cgroups.divide(memory, processes)

    def _open(self) -> Answer:
        """Makes the run's id, its directories, its socket, and its mark of being unclosed."""
        self._table, user = self._running, self._user
        files = state.new_run(user.uid, self._programs.journal_account)
        self._to_journal.send(Opening(run=files.run, path=files.path), files.directories)
        self._places["undo"] = str(state.make_undo_directory(user, files.run))
        listener = self._lend(*state.listen(user.uid, files.run))[1]
        mark = self._lend(*state.new_lock_file("unclosed", user.uid, files.run))
        return mark[0], [*mark[1], *listener]

    def _signal(self, pid: int, number: int) -> None:
        if pid in self._children:
            os.kill(pid, number)

    def _peek(self, pid: int, seeks_directory: int) -> Answer:
        if pid not in self._children:
            raise ProcessLookupError(0, "it has ended")
        look = partial(peek.main, self._user, self._programs.file_calls, pid, seeks_directory)
        return self._start("enforcer-peek", None, look)

    def _identify(self) -> Answer:
        """Of a caller on the run's control socket, whose connection comes with the request."""
        with socket.socket(fileno=self._monitor.take_descriptor()) as connection:
            return [peers.identify(connection).uid], ()

    def _take_cache(self, name: int) -> Answer:
        note = caches.take(path := caches.path_of(self._user.uid, name), self._user)
        self._places["caches"].append(str(path))
        return (), [note, os.open(path, os.O_PATH)]

    def _fork_sandbox(self) -> Answer:
        """Its broker and init then wait for `build-sandbox`, so this can overlap the planning."""
        ours, theirs = zip(*(Channel.pair() for _ in range(3)), strict=True)
        start, keep = partial(start_broker, self._run, *theirs), self._run.user_namespace
        (pid,), (broker,) = self._start("enforcer-broker", None, start, *theirs, keep=keep)
        self._inits[int(pid)] = ours[0]
        return [pid], [broker, ours[1].socket.detach(), ours[2].socket.detach()]

    def _build_sandbox(self, pid: int) -> None:
        with contextlib.suppress(ChannelClosed):  # it has told the monitor why
            self._inits[pid].send(self._places)

    def _handles_of(self, pid: int) -> Handles | None:
        """Init sends them before the command starts, and then closes its end."""
        with contextlib.suppress(KeyError, ChannelClosed):
            (init := self._inits[pid]).socket.setblocking(False)
            if init.drain():
                self._handles[pid] = Handles(*(init.take_descriptor() for _ in Handles._fields))
        return self._handles.get(pid)

    def _kill_sandbox(self, pid: int) -> None:
        if handles := self._handles_of(pid):
            process.pidfd_send_signal(handles.init, signal.SIGKILL)

    def _release_sandbox(self, pid: int) -> None:
        self._inits.pop(pid).close()
        for descriptor in self._handles.pop(pid, ()):
            os.close(descriptor)

    def _mount(self, *pids: int) -> Answer:
        if len(sandboxes := list(filter(None, map(self._handles_of, pids)))) < len(pids):
            raise ProcessLookupError(0, "the sandbox has ended")
        keep = [*self._run.user_namespace, *(n for each in sandboxes for n in each)]
        work = partial(live_mounts.main, self._run, self._places["undo"], sandboxes)
        return self._start("enforcer-mount", None, work, keep=keep)

    def _lend(self, path: Path, descriptor: int) -> Answer:
        self._files.append(path)
        return [len(self._files) - 1, path.parent.parent.name, path.name], [descriptor]

    def _start(
        self, name: str, who: Account | None, work: Work, *given: Channel, keep: Sequence[int] = ()
    ) -> Answer:
        """Returns the child's pid, and the monitor's end of a channel to it."""
        pid, channel = spawn_peer(name, who, work, *keep, *(each.fileno() for each in given))
        for each in given:
            each.close()
        self._children.add(pid)
        return [pid], [channel.socket.detach()]

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                self._children.discard(pid)

    def _finish(self) -> None:
        for channel in (self._monitor, *self._inits.values()):
            channel.close()
        if self._files:
            self._files[CONTROL_SOCKET].unlink(missing_ok=True)
        for pid in self._workers:
            self._signal(pid, signal.SIGKILL)
        deadline = time.monotonic() + 1  # a child that is stuck in the kernel outlives a SIGKILL
        while self._children and time.monotonic() < deadline:
            time.sleep(0.002)
            self._reap()
