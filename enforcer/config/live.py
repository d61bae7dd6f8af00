"""Planning that goes on while a run is under way. It runs in the gateway, as the user."""

import asyncio
import os
from collections.abc import Callable, Sequence

from enforcer.authority.kinds.base import Malformed, escape
from enforcer.authority.operations import BUILT_IN
from enforcer.config import additions
from enforcer.config.additions import Additions
from enforcer.config.offers import accept
from enforcer.config.places import OWN_TREES, SCRATCH, Places, within_any
from enforcer.config.planner import Prepared
from enforcer.config.view import plan_view, shows
from enforcer.daemon.errands import Fitted
from enforcer.daemon.launch import Launch, Offer, View
from enforcer.daemon.protocol import Model, Resolve, Survey
from enforcer.errors import EnforcerError
from enforcer.paths import lineage
from enforcer.text import quoted


class Fitter:
    def __init__(
        self, launch: Launch, prepared: Prepared, secrets: Sequence[str], forbidden: Sequence[str]
    ) -> None:
        """`secrets` are the files that credentials were read from."""
        plan = prepared.plan
        self._launch = launch
        self._section = prepared.profile.view
        self._variables = plan.environment
        self._operations = {**BUILT_IN, **{each.name: each for each in plan.operations}}
        self._places = Places(plan.cwd, plan.home, plan.project)
        self._private = (plan.home, *SCRATCH, *plan.view.persistent)
        self._secrets = secrets
        self._forbidden = forbidden

    def answer(self, request: Resolve | Survey, send: Callable[[Model], None]) -> None:
        """In a thread, since a file system can be slow and streams must go on."""

        def reply(done: asyncio.Future[Fitted]) -> None:
            if error := done.exception():
                known = isinstance(error, EnforcerError | OSError)
                send(Fitted(id=request.id, error=str(error) if known else repr(error)))
            else:
                send(done.result())

        work = asyncio.get_running_loop().run_in_executor(None, self._fit, request)
        work.add_done_callback(reply)

    def _fit(self, request: Resolve | Survey) -> Fitted:
        if isinstance(request, Survey):
            return Fitted(id=request.id, view=self._view([Offer(*o) for o in request.offers]))
        places, witness = self._places._replace(cwd=request.cwd), request.witness
        offers = accept(
            witness.span,
            witness,
            self._operations,
            places.origin,
            places.project,
            self._forbidden,
            self._launch.environment,
            request.writable,
        )
        if witness.channel == "approval":
            # The question named no other path, such as a worktree's repository.
            offers = offers[:1]
        added = additions.for_offers(offers, places)
        fitted = Fitted(id=request.id, offers=offers, notices=added.notices)
        if not (added.visible or added.missing_trees or added.named or added.links):
            return fitted
        after = self._view(offers, request.visible, request.hidden)
        if masked := sorted(path for path in added.visible if within_any(path, after.hidden)):
            added.notices.append(f"{quoted(masked[0])} stays hidden")
        view = _difference(request, after, added, places.home)
        for private in self._private:
            if within_any(private, view.visible):
                raise Malformed(
                    f"that would replace the run's own {quoted(private)} while it is in use; "
                    "name something narrower, or give it to `enforcer run` with --grant"
                )
        return fitted.model_copy(update={"view": view, "notices": added.notices})

    def _view(
        self, offers: Sequence[Offer], visible: Sequence[str] = (), hidden: Sequence[str] = ()
    ) -> View:
        readable = [*self._section.readable, *map(escape, visible)]
        hide = [*self._section.hide, *map(escape, hidden)]
        section = self._section.model_copy(update={"readable": readable, "hide": hide})
        view, _ = plan_view(
            self._launch, section, offers, self._places, self._variables, self._forbidden
        )
        return view.model_copy(update={"hidden": [*view.hidden, *self._secrets]})


def _difference(before: Resolve, after: View, added: Additions, home: str) -> View:
    """What to mount. Only the selection decides, not what the run has done to the project."""
    shown, masked = set(before.visible), set(before.hidden)
    will_show, will_mask = set(after.visible), set(after.hidden)

    def is_new(path: str) -> bool:
        return not shows(shown, path, home) and not within_any(path, OWN_TREES)

    named = {step for path in added.named for step in lineage(path)}
    wanted = {path for path in added.visible if is_new(path) and shows(will_show, path, home)}
    wanted |= {path for path in masked & named if os.path.lexists(path)}
    wanted = {path for path in wanted if not within_any(path, will_mask)}
    return View(
        visible=sorted(path for path in wanted if not within_any(os.path.dirname(path), wanted)),
        hidden=[
            path
            for path in sorted(will_mask)
            if within_any(path, wanted) and (within_any(path, masked) or is_new(path))
        ],
        links={path: to for path, to in added.links.items() if is_new(path)},
        missing_trees=after.missing_trees,
    )
