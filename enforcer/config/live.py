"""Planning that goes on while a run is under way. It runs in the gateway, as the user."""

import asyncio
import os
from collections.abc import Callable, Sequence

from enforcer.authority.operations import BUILT_IN
from enforcer.config import additions
from enforcer.config.offers import accept
from enforcer.config.places import Places, within_any
from enforcer.config.planner import Prepared
from enforcer.config.view import plan_view, shows
from enforcer.daemon.errands import Fitted
from enforcer.daemon.launch import Launch, Offer, View
from enforcer.daemon.protocol import Model, Resolve, Survey
from enforcer.errors import EnforcerError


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
        )
        added = additions.for_offers(offers, places)
        if not (added.visible or added.missing_trees or added.named or added.links):
            return Fitted(id=request.id, offers=offers, notices=added.notices)
        whole, home = self._view(offers), places.home
        visible = [
            path
            for path in sorted(added.visible)
            if shows(whole.visible, path, home) and not within_any(path, whole.hidden)
        ]
        view = View(
            visible=visible,
            links=added.links,
            hidden=whole.hidden,
            missing_trees=whole.missing_trees,
        )
        named = [p for p in added.named if os.path.lexists(p) and not within_any(p, whole.hidden)]
        return Fitted(id=request.id, offers=offers, view=view, named=named, notices=added.notices)

    def _view(self, offers: Sequence[Offer]) -> View:
        view, _ = plan_view(
            self._launch, self._section, offers, self._places, self._variables, self._forbidden
        )
        return view.model_copy(update={"hidden": [*view.hidden, *self._secrets]})
