"""Whether this machine hosts a run, and within which ceiling and limits."""

import os
from pathlib import Path

from enforcer import clock, locations
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection
from enforcer.authority.state import State
from enforcer.config import policy_file
from enforcer.config.limits import Limits
from enforcer.errors import EnforcerError
from enforcer.kernel.procfs import own_cgroup
from enforcer.policy import policy
from enforcer.policy.ceiling import Ceiling, home_of
from enforcer.protocol.launcher import Account
from enforcer.protocol.plan import Plan
from enforcer.service.monitor import cgroups, reserve
from enforcer.service.monitor.launcher_client import Launcher
from enforcer.text import quoted

_REACHED = {
    "memory": "the run reached its memory limit of {}, and the kernel killed a process",
    "processes": "the run reached its limit of {} processes, and could not start another",
}


def read_policy(launcher: Launcher) -> policy.Policy:
    """At each use, so that a change needs no restart."""
    file = next(iter(launcher.ask("open-policy").descriptors), None)
    return policy.read(file)


class Admission:
    """Made before the monitor confines itself, as it looks up users and groups. Raises
    EnforcerError to refuse the run."""

    def __init__(self, launcher: Launcher, user: Account) -> None:
        self._launcher = launcher
        self._uid = user.uid
        self._policy = read_policy(launcher)
        policy.require_access(self._policy, user)
        reserve.prepare(Path(locations.state_directory()))
        self.cache_quota, self.most_runs = self._policy.limits.caches, self._policy.limits.runs
        home_of(user.uid)  # remembered for a ceiling that comes later
        self._ceiling_paths: dict[str, str] = {}
        self.ceiling = self._ceiling_of(self._policy)
        self._command_group: Path | None = None
        self._limits = Limits()
        self._deadline = float("inf")

    def apply(self, plan: Plan) -> list[str]:
        """Called before the first sandbox starts. Returns notices for the user."""
        self._ceiling_paths.update(plan.ceiling_paths)
        self._limits, notices = _lowest(plan.limits, self._policy.limits)
        self._deadline = clock.now() + (self._limits.amount("time") or float("inf"))
        amounts = {}
        for name in cgroups.CONTROLLERS:
            if (amount := self._limits.amount(name)) is None:
                continue
            has_scope = "NOTIFY_SOCKET" in os.environ
            obstacle = cgroups.lacks(name, own_cgroup() if has_scope else None)
            if obstacle is None:
                amounts[name] = int(amount)
            elif self._policy.limits.amount(name):
                place = quoted(policy_file.path())
                raise EnforcerError(f"{place} demands limits.{name}, but {obstacle}")
            else:
                notices.append(f"limits.{name} is not applied: {obstacle}")
        if amounts:
            try:
                self._command_group = own_cgroup() / "command"
                self._launcher.ask("set-limits", *(amounts.get(n, 0) for n in cgroups.CONTROLLERS))
            except OSError as error:
                raise EnforcerError(f"cannot apply the run's limits: {error}") from error
        return notices

    def check_ceiling(self, state: State, selection: Selection) -> None:
        """Raises Malformed. A grant to a live run meets the ceiling as it is now."""
        try:
            now = read_policy(self._launcher)
        except (EnforcerError, OSError) as error:
            raise Malformed(str(error)) from error
        if now is not self._policy:
            self._policy, self.ceiling = now, self._ceiling_of(now)
        if self.ceiling:
            self.ceiling.require(state, selection)

    def overdue(self) -> str | None:
        """The reason to end the run, once its time is up."""
        if clock.now() < self._deadline:
            return None
        return f"it reached its time limit of {self._limits.time}"

    def limits_reached(self) -> list[str]:
        group = self._command_group
        reached = (name for name in _REACHED if group and cgroups.times_reached(name, group))
        return [_REACHED[name].format(getattr(self._limits, name)) for name in reached]

    def _ceiling_of(self, rules: policy.Policy) -> Ceiling | None:
        if rules.ceiling is None:
            return None
        return Ceiling(rules.ceiling.allow, self._uid, self._ceiling_paths)


def _lowest(wanted: Limits, most: Limits) -> tuple[Limits, list[str]]:
    lowered, notices = {}, []
    for name in Limits.model_fields:
        asked, allowed = wanted.amount(name), most.amount(name)
        if allowed is not None and (asked is None or asked > allowed):
            lowered[name] = getattr(most, name)
            if asked is not None:
                notices.append(f"limits.{name} is lowered to the administrator's {lowered[name]}")
    return wanted.model_copy(update=lowered), notices
