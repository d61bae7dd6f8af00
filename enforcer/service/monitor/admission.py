"""The terms on which this machine hosts one run: who, how far, and with how much."""

import os
from collections.abc import Sequence
from pathlib import Path

from enforcer import clock, locations
from enforcer.admin import policy
from enforcer.admin.ceiling import Ceiling
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection
from enforcer.authority.state import State
from enforcer.config.limits import Limits
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher import cgroups, slots, systemd
from enforcer.privileged.launcher.identity import Identity, name_of
from enforcer.service.monitor import reserve
from enforcer.text import quoted

_NO_SERVICE = "only the systemd service can apply it (`sudo enforcer install`)"
_REACHED = {
    "memory": "the run reached its memory limit of {}, and the kernel killed a process",
    "processes": "the run reached its limit of {} processes, and could not start another",
}


class Terms:
    """One for each monitor, made before it forks. Raises EnforcerError to refuse the run."""

    def __init__(self, user: Identity) -> None:
        self._uid = user.uid
        self._policy = policy.current()
        policy.require_access(self._policy, user)
        state = Path(locations.state_directory())
        reserve.prepare(state)
        self.cache_quota = self._policy.limits.caches
        self._slot = slots.take(state, user.uid, self._policy.limits.runs)
        self._ceiling = self._ceiling_of(self._policy)
        self.entries = list(self._ceiling.entries) if self._ceiling else None
        self._guards: Sequence[int] = ()
        self._limits = Limits()
        self._deadline = float("inf")

    def enter_scope(self, gateway: int, planner: int) -> None:
        """Called while the planner plans, so that the two waits overlap."""
        if not systemd.is_our_parent():
            return
        from enforcer.privileged.launcher import scopes  # The listener has loaded it already.

        self._guards = (os.getpid(), gateway, planner)
        name = f"enforcer-run-{os.getpid()}-{os.urandom(2).hex()}.scope"
        description = f"enforcer run of {name_of(self._uid) or self._uid}"
        try:
            scopes.start(name, description, self._guards, self._uid)
        except EnforcerError:
            # A planner that has already given up ends the run, and with the better reason.
            if not os.waitid(os.P_PID, planner, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                raise

    def apply(self, wanted: Limits) -> list[str]:
        """Called before the first sandbox starts. Returns notices for the user."""
        self._limits, notices = _lowest(wanted, self._policy.limits)
        self._deadline = clock.now() + (self._limits.amount("time") or float("inf"))
        amounts = {}
        for name in cgroups.CONTROLLERS:
            if (amount := self._limits.amount(name)) is None:
                continue
            obstacle = cgroups.lacks(name, cgroups.own_group()) if self._guards else _NO_SERVICE
            if obstacle is None:
                amounts[name] = int(amount)
            elif self._policy.limits.amount(name):
                place = quoted(policy.path())
                raise EnforcerError(f"{place} demands limits.{name}, but {obstacle}")
            else:
                notices.append(f"limits.{name} is not applied: {obstacle}")
        if amounts:
            try:
                cgroups.divide(cgroups.own_group(), self._guards, amounts)
            except OSError as error:
                raise EnforcerError(f"cannot apply the run's limits: {error}") from error
        return notices

    def vet(self, state: State, selection: Selection) -> None:
        """Raises Malformed. A grant to a live run meets the ceiling as it is now."""
        try:
            now = policy.current()
        except EnforcerError as error:
            raise Malformed(str(error)) from error
        if now is not self._policy:
            self._policy, self._ceiling = now, self._ceiling_of(now)
        if self._ceiling:
            self._ceiling.require(state, selection)

    def overdue(self) -> str | None:
        """The reason to end the run, once its time is up."""
        if clock.now() < self._deadline:
            return None
        return f"it reached its time limit of {self._limits.time}"

    def conclude(self) -> list[str]:
        """Makes room for the user's next run. Returns the limits that the kernel enforced."""
        os.close(self._slot)
        reached = filter(cgroups.times_reached, _REACHED)
        return [_REACHED[name].format(getattr(self._limits, name)) for name in reached]

    def _ceiling_of(self, rules: policy.Policy) -> Ceiling | None:
        return Ceiling(rules.ceiling.allow, self._uid) if rules.ceiling else None


def _lowest(wanted: Limits, most: Limits) -> tuple[Limits, list[str]]:
    lowered, notices = {}, []
    for name in Limits.model_fields:
        asked, allowed = wanted.amount(name), most.amount(name)
        if allowed is not None and (asked is None or asked > allowed):
            lowered[name] = getattr(most, name)
            if asked is not None:
                notices.append(f"limits.{name} is lowered to the administrator's {lowered[name]}")
    return wanted.model_copy(update=lowered), notices
