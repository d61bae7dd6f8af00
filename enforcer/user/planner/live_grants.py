"""Fits the grants that come during a run to the file system, and notes each in the write log."""

import os
from collections.abc import Sequence

from enforcer.authority.kinds.base import Malformed, escape
from enforcer.authority.operations import BUILT_IN
from enforcer.errors import EnforcerError
from enforcer.paths import lineage
from enforcer.protocol.plan import Launch, Offer, Plan, View
from enforcer.protocol.planner import Fitted, Resolve, Survey
from enforcer.protocol.view_paths import OWN_TREES, SCRATCH, outermost, shows, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import stand_ins, view_additions
from enforcer.user.lib.planning.launch import PreparedLaunch
from enforcer.user.lib.planning.offers import granted_trees, resolve_selection
from enforcer.user.lib.planning.view import plan_view
from enforcer.user.lib.planning.view_additions import ViewAdditions
from enforcer.user.lib.writelog.writers import Grants
from enforcer.user.planner.host_network import HostNetwork


class LiveGrants:
    def __init__(
        self,
        launch: Launch,
        prepared: PreparedLaunch,
        network: HostNetwork,
        forbidden: Sequence[str],
    ) -> None:
        plan = prepared.plan
        self._launch = launch
        self._section = prepared.profile.view
        self._variables = plan.environment
        self._operations = {**BUILT_IN, **{each.name: each for each in plan.operations}}
        self._dirs = prepared.hiding.dirs
        self._private = (plan.home, *SCRATCH, *plan.view.persistent)
        self._layers = plan.view.layers
        self._caches = plan.view.persistent
        self._hiding = prepared.hiding
        self._found_at_launch = set(prepared.hiding.found.paths)
        self._forbidden = forbidden
        self._ceiling = prepared.ceiling
        self._network = network
        self._log = Grants(plan.project)

    def begin(self, plan: Plan) -> None:
        """Before the monitor has the plan, so that no grant is in force unlogged."""
        of_servers = (offer for server in plan.servers.values() for offer in server.offers)
        self._allow([*plan.offers, *of_servers])

    def end(self) -> None:
        self._log.close()

    def answer(self, request: Resolve | Survey) -> Fitted:
        try:
            return self._fit(request)
        except Exception as error:
            known = isinstance(error, EnforcerError | OSError)
            return Fitted(id=request.id, error=str(error) if known else repr(error))

    def _allow(self, offers: Sequence[Offer]) -> None:
        self._log.allowing(offers)
        self._network.allow(offers)

    def _fit(self, request: Resolve | Survey) -> Fitted:
        if isinstance(request, Survey):
            wanted = self._view([Offer(*offer) for offer in request.offers])
            return Fitted(id=request.id, view=stand_ins.choose_later(wanted, self._hiding)[0])
        dirs, witness = self._dirs._replace(cwd=request.cwd), request.witness
        offers = resolve_selection(
            witness.span,
            witness,
            self._operations,
            dirs.origin,
            dirs.untrusted_root,
            self._forbidden,
            self._launch.environment,
            request.writable,
            self._ceiling,
        )
        if offers[0].selection.operation == "device":
            raise Malformed("a device can be given only to `enforcer run`, with --grant")
        if witness.channel == "approval":
            # The question named no other path, such as a worktree's repository.
            offers = offers[:1]
        self._allow(offers)
        added = view_additions.for_offers(offers, dirs)
        for cache in view_additions.caches_with_granted_files(offers, self._caches):
            added.notices.append(
                f"until this run ends, other runs that share {quoted(cache)} find that file empty"
            )
        fitted = Fitted(id=request.id, offers=offers, notices=added.notices)
        if not (added.visible or added.missing_trees or added.named or added.links):
            return fitted
        after = self._view(offers, request.visible)
        withheld = {*after.hidden, *after.secrets}
        if masked := sorted(path for path in added.visible if within_any(path, withheld)):
            added.notices.append(f"{quoted(masked[0])} stays hidden")
        view = _difference(request, after, added, dirs.home, self._layers)
        # What is written to a layer would not reach the host, whatever the grant says.
        replaced = [path for path in self._layers if within_any(path, granted_trees(offers))]
        for private in (*self._private, *self._layers):
            if within_any(private, view.visible) or private in replaced:
                raise Malformed(
                    f"that would replace the run's own {quoted(private)} while it is in use; "
                    "name something narrower, or give it to `enforcer run` with --grant"
                )
        view = view.model_copy(update=self._secrets_changed(request, after, view, added))
        view, notices = stand_ins.choose_later(view, self._hiding, after)
        return fitted.model_copy(update={"view": view, "notices": added.notices + notices})

    def _secrets_changed(
        self, before: Resolve, after: View, mounted: View, added: ViewAdditions
    ) -> dict[str, list[str]]:
        """`after` knows only this selection, so it hides again what earlier ones have named."""
        named = {step for path in added.named for step in lineage(path)}
        unhidden = named.intersection(before.secrets).difference(after.secrets)
        shown, masked = set(before.visible), {*unhidden, *mounted.hidden}

        def is_new(path: str) -> bool:
            is_shown = shows(shown, path, self._dirs.home)
            return not is_shown and not within_any(path, self._found_at_launch)

        others = set(after.secrets).difference(before.secrets)
        secrets = [path for path in others if within_any(path, masked) or is_new(path)]
        return {"secrets": sorted(secrets), "unhidden": sorted(unhidden)}

    def _view(self, offers: Sequence[Offer], visible: Sequence[str] = ()) -> View:
        readable = [*self._section.readable, *map(escape, visible)]
        section = self._section.model_copy(update={"readable": readable})
        view, _ = plan_view(
            self._launch,
            section,
            offers,
            self._dirs,
            self._variables,
            self._forbidden,
            self._hiding,
        )
        return view


def _difference(
    before: Resolve, after: View, added: ViewAdditions, home: str, layers: list[str]
) -> View:
    """What to mount. Only the selection decides, not what the run has done to the project."""
    shown, masked = set(before.visible), set(before.hidden)
    will_show, will_mask = set(after.visible), set(after.hidden)
    withheld = {*will_mask, *after.secrets}
    will_show_on_top = {path for path in will_show if within_any(path, layers)}

    def is_new(path: str) -> bool:
        if within_any(path, layers):  # `after` mounts there only what must reach the host
            on_top = {each for each in shown if within_any(each, layers)}
            return within_any(path, will_show_on_top) and not within_any(path, on_top)
        return not shows(shown, path, home) and not within_any(path, OWN_TREES)

    named = {step for path in added.named for step in lineage(path)}
    wanted = {path for path in added.visible if is_new(path) and shows(will_show, path, home)}
    wanted |= {path for path in masked & named if os.path.lexists(path)}
    wanted = {path for path in wanted if not within_any(path, withheld)}
    hidden = {path for path in will_mask if within_any(path, masked) or is_new(path)}
    # The rest of a directory in which an earlier selection named something.
    hidden |= {path for path in masked if within_any(path, will_mask)}
    return View(
        visible=outermost(wanted),
        hidden=[path for path in outermost(hidden) if within_any(path, wanted)],
        links={path: to for path, to in added.links.items() if is_new(path)},
        missing_trees=after.missing_trees,
    )
