"""Tells a hook which of the paths that a tool missed are outside the sandbox's view.

The answer depends only on the view, so it never tells whether the host has such a file.
"""

from collections.abc import Iterable, Iterator

from enforcer import locations
from enforcer.authority.denials import allowed_by, for_holder, narrowest
from enforcer.authority.operations import Effect
from enforcer.authority.selections import spell
from enforcer.authority.state import State
from enforcer.protocol.sandbox import UnseenPath
from enforcer.protocol.view_paths import within_any
from enforcer.service.monitor import views
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.sandbox_lifecycle import Sandbox

_MAX_REMEMBERED = 1000


class ViewHints:
    def __init__(self, sandbox: Sandbox, provenance: ProvenanceHints) -> None:
        self._sandbox = sandbox
        self._provenance = provenance
        self._told: set[str] = set()

    def unseen(self, state: State, failed: list[str], suspected: list[str]) -> Iterator[UnseenPath]:
        """A path that made a call fail is reported each time, and any other only once."""
        paths = dict.fromkeys([*failed, *(path for path in suspected if path not in self._told)])
        for path in self._outside(path for path in paths if path != "/"):
            yield self._describe(state, path)

    def partly_shown(self, directories: list[str]) -> list[str]:
        return list(self._outside(path for path in directories if path not in self._told))

    def _outside(self, paths: Iterable[str]) -> Iterator[str]:
        plan = self._sandbox.plan
        for path in paths:
            if views.sight(plan.view, path, plan.home) != "seen":
                if len(self._told) < _MAX_REMEMBERED:
                    self._told.add(path)
                yield path

    def _describe(self, state: State, path: str) -> UnseenPath:
        if within_any(path, {*locations.own_paths(), *self._sandbox.plan.forbidden}):
            remedy = "none, as no grant shows enforcer's own files"
            return {"path": path, "selection": None, "remedy": remedy, "seen_in": None}
        effect = Effect("read", {"path": path})
        # With no final slash, `read` shows a file or a directory alike.
        wanted = narrowest(state, effect)._replace(uses=None)
        selection = spell(wanted, state.operations["read"], state.origin)
        denial = for_holder(allowed_by(selection, "not-granted", ""), self._sandbox.name)
        seen_in = self._provenance.origin(state, effect, None)
        return {"path": path, "selection": selection, "remedy": denial.remedy, "seen_in": seen_in}
