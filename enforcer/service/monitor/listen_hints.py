"""Says that a server in the run cannot be reached from outside without a `listen` grant.

Test suites start servers too, so a port counts only if a server stays on it.
"""

import contextlib
import os
import shlex
from functools import partial
from itertools import islice

from enforcer import clock
from enforcer.authority import checker
from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.authority.state import MAIN_HOLDER
from enforcer.protocol.sandbox import UnreachableServer
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox

_LASTING_SECONDS = 2
_STARTING_SECONDS = 60  # a server may bind its port, load the application, and only then listen
_MAX_PORTS = 8  # in a run. More than that within a minute are a test suite's.
_MAX_WATCHED = 256
_MAX_SOCKETS = 2000
_TCP_LISTEN = b"0A"


class ListenHints:
    """Only for the command's own sandbox, since the user's grants reach no other."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._bound_at: dict[int, float] = {}
        self._is_watching = False
        self._told_user: set[int] = set()
        self._told_agent: set[int] = set()

    def bound(self, sandbox: Sandbox, port: int) -> None:
        if sandbox.name == MAIN_HOLDER and len(self._bound_at) < _MAX_WATCHED:
            self._bound_at[port] = clock.now()
            self._watch()

    def for_agent(self, sandbox: Sandbox) -> list[UnreachableServer]:
        """Asked after a tool call. A server that has outlived the call need last no longer."""
        if sandbox.name != MAIN_HOLDER:
            return []
        return self._newly_unreachable({*self._likely_ports(0), *self._told_user}, self._told_agent)

    def _watch(self) -> None:
        if self._bound_at and not self._is_watching:
            self._is_watching = True
            self._run.loop.later(_LASTING_SECONDS / 2, self._tell_user)

    def _tell_user(self) -> None:
        self._is_watching = False
        lasting = self._likely_ports(_LASTING_SECONDS)
        for server in self._newly_unreachable(lasting, self._told_user):
            now = shlex.join(["enforcer", "grant", self._run.id, server["selection"]])
            self._run.ledger.recorder.summary.hint(
                f"the server on port {server['port']} can be reached only inside the run; "
                f"to open it: {now}, or start with {as_flag(server['selection'])}"
            )
        oldest = clock.now() - _STARTING_SECONDS
        self._bound_at = {port: at for port, at in self._bound_at.items() if at > oldest}
        self._watch()

    def _likely_ports(self, seconds: float) -> set[int]:
        ports = {port for port, at in self._bound_at.items() if at + seconds <= clock.now()}
        return ports if len(self._bound_at) <= _MAX_PORTS else set()

    def _newly_unreachable(self, ports: set[int], told: set[int]) -> list[UnreachableServer]:
        sandbox = self._run.sandboxes.get(MAIN_HOLDER)
        wanted = {port: grant for port in ports - told if (grant := self._grant_needed(port))}
        if not (wanted and sandbox and sandbox.is_running):
            return []
        found = sorted(wanted.keys() & _listening(sandbox.proc[0]))[: _MAX_PORTS - len(told)]
        told.update(found)
        return [{"port": port, "selection": wanted[port]} for port in found]

    def _grant_needed(self, port: int) -> str | None:
        effect = Effect("listen", {"port": str(port)})
        tried = checker.attempt(self._run.ledger.state, effect, None, MAIN_HOLDER, clock.now())
        return (
            tried.selection if isinstance(tried, Denial) and tried.code == "not-granted" else None
        )


def _listening(proc: int) -> set[int]:
    """psutil can look only at our own network namespace."""
    ports: set[int] = set()
    opener = partial(os.open, dir_fd=proc)
    for table in ("1/net/tcp", "1/net/tcp6"):
        with contextlib.suppress(OSError), open(table, "rb", opener=opener) as rows:
            for row in islice(rows, 1, _MAX_SOCKETS):
                local, _remote, state = row.split()[1:4]
                if state != _TCP_LISTEN:
                    break  # those that listen come first
                ports.add(int(local.rpartition(b":")[2], 16))
    return ports
