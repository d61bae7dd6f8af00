"""Holds to the ceiling those parts of a launch that are not grants but would stretch them.

Only the planner reads a launch, so the monitor tells it the ceiling.
"""

import os
from collections.abc import Iterable, Sequence

from enforcer.admin.ceiling import Ceiling
from enforcer.authority.kinds.base import Malformed, escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection
from enforcer.authority.state import State
from enforcer.errors import EnforcerError
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import additions
from enforcer.user.lib.planning.catalogue import SYSTEM, Loaded
from enforcer.user.lib.planning.places import Places

# These keys say what an operation's name means, or carry files into a run with no grant.
_DESCRIBING = ("operations", "mcp", "agents")


def vet(
    ceiling: Ceiling | None, files: Iterable[Loaded], connect_to: Sequence[str], places: Places
) -> None:
    """`ceiling` is None only where the administrator's policy has none."""
    if ceiling is None:
        return
    if connect_to and not {"connect", "*"}.intersection(ceiling.entries):
        raise EnforcerError(
            "--connect-to can lead a grant anywhere, so the administrator's ceiling "
            "must allow 'connect' with no destination"
        )
    for loaded in files:
        if loaded.entry.shelf not in ("shipped", "system"):
            _vet_profile(ceiling, loaded, places)


def _vet_profile(ceiling: Ceiling, loaded: Loaded, places: Places) -> None:
    file = printable(loaded.entry.path)
    for key in loaded.profile.model_fields_set.intersection(_DESCRIBING):
        raise EnforcerError(
            f"{file}: {key}: under the administrator's ceiling, "
            f"only a profile in {quoted(SYSTEM)} can describe these"
        )
    state = State(BUILT_IN, places.origin)
    for path in sorted(additions.for_readable(loaded.profile.view.readable, places).visible):
        pattern = escape(path) + "/" * os.path.isdir(path)
        try:
            ceiling.require(state, Selection("read", {"path": pattern}, uses=None))
        except Malformed as error:
            raise EnforcerError(f"{file}: view.readable: {error}") from error
