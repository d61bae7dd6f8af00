"""Gets each agent's kept history ready, before the run starts.

Earlier releases kept one history for each list of profiles. Those are moved into the one that all
lists now share. A monitor cannot enter a cache, so the planner does the work.
"""

import contextlib
import json
import os
from collections.abc import Sequence

from enforcer.errors import EnforcerError
from enforcer.protocol.histories import Done, History, Import, Merge, Prepared
from enforcer.protocol.plan import Plan
from enforcer.protocol.wire import Message
from enforcer.service.monitor import cache_labels, caches
from enforcer.service.monitor.cache_labels import look_at
from enforcer.service.monitor.event_loop import Connection, out_of_turn
from enforcer.service.monitor.sandbox_lifecycle import STARTING_SECONDS, Run
from enforcer.service.monitor.watchdog import Wait
from enforcer.text import printable, quoted

_MERGED = "merged"  # in a history's label, once the search for earlier ones is done


def prepare(run: Run, plan: Plan, client: Connection) -> list[str]:
    """Returns notices for the user."""
    if not plan.histories:
        return []
    preparation = _Preparation(run, plan, client)
    for path, history in plan.histories.items():
        if path in plan.view.persistent:
            preparation.prepare(path, history)
    run.planner.connection.send(Prepared())
    return list(dict.fromkeys(preparation.notices))


class _Preparation:
    def __init__(self, run: Run, plan: Plan, client: Connection) -> None:
        self.notices: list[str] = []
        self._run = run
        self._plan = plan
        self._client = client
        self._former: list[tuple[int, str]] | None = None

    def prepare(self, path: str, history: History) -> None:
        plan = self._plan
        _, note, directory = self._run.caches.take_one(plan, path)
        label = cache_labels.read(note)
        # By name too, since the first release wrote no labels.
        names = [caches.name_of(plan.view.cache_key, path)]
        if sought := [] if label.get(_MERGED) else history.former_paths:
            names = [name for name, at in self._search() if at in sought] + names
        merged = [self._merge(name, directory, history) for name in dict.fromkeys(names)]
        if sought and label and all(merged):
            with contextlib.suppress(OSError):  # the next run searches again
                os.pwrite(note, json.dumps(label | {_MERGED: True}).encode(), 0)
        if history.takes_imports:
            self.notices += self._ask(Import(path=path), [directory]).notices

    def _search(self) -> list[tuple[int, str]]:
        """This project's caches that belong to a list of profiles, latest first, with paths."""
        if self._former is None:
            launcher, project, rows = self._run.launcher, self._plan.project or self._plan.cwd, []
            for name in cache_labels.all_names(launcher):
                with look_at(launcher, name) as found:
                    if found and found.label.get("project") == project:
                        rows += [(found.used, name, found.label)] * ("history" not in found.label)
            self._former = [(name, label["path"]) for _, name, label in sorted(rows, reverse=True)]
        return self._former

    def _merge(self, name: int, into: int, history: History) -> bool:
        """False if it is left for a later run."""
        with look_at(self._run.launcher, name) as earlier:
            if earlier is None:
                return True
            if not earlier.try_lock():
                return False
            done = self._ask(Merge(), [earlier.directory, into])
        profiles = earlier.label.get("profiles", self._plan.profiles)
        which = f"the history of {history.name} under the profiles {quoted(','.join(profiles))}"
        if done.error:
            self.notices.append(f"some of {which} cannot be moved: {printable(done.error)}")
        elif done.has_moved and profiles != self._plan.profiles:
            self.notices.append(f"{which} is now shared by this project's other profiles")
        return not done.error

    def _ask(self, request: Merge | Import, descriptors: Sequence[int]) -> Done:
        def give_up(why: str) -> None:
            raise EnforcerError(f"copying the agent's history {why}")

        run, planner, received = self._run, self._run.planner.connection, list[Message]()
        wait = Wait(
            run.planner.pid, "the agent's history", give_up, STARTING_SECONDS, may_idle=True
        )
        run.watchdog.begin(wait)
        planner.on_message = received.append
        try:
            planner.send(request, descriptors)
            run.loop.run_until(
                lambda: bool(received) or not (planner.is_open and self._client.is_open)
            )
        finally:
            run.watchdog.end(wait)
            planner.on_message = out_of_turn
        if not received:
            raise EnforcerError("the launch ended while the agent's history was being copied")
        return Done.model_validate(received[0])
