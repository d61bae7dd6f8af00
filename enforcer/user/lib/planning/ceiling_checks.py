"""Checks against the ceiling the parts of a launch that are not grants but could widen them.

Only the planner reads a launch, so the monitor tells it the ceiling.
"""

import os
from collections.abc import Iterable, Sequence

from enforcer.authority.kinds.base import Malformed, escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection
from enforcer.authority.state import State
from enforcer.errors import EnforcerError
from enforcer.policy.ceiling import Ceiling
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import view_additions
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.profile_files import SYSTEM, LoadedProfile

# These keys say what an operation's name means, or carry files into a run with no grant.
_RESTRICTED_KEYS = ("operations", "mcp", "agents")
_SHOWING_KEYS = ("caches", "environments", "readable", "settings")  # of a tool


def check_launch(
    ceiling: Ceiling | None,
    files: Iterable[LoadedProfile],
    connect_to: Sequence[str],
    dirs: LaunchDirs,
) -> None:
    """`ceiling` is None only where the administrator's policy has none."""
    if ceiling is None:
        return
    if connect_to:
        _require_any_destination(ceiling, "--connect-to")
    for loaded in files:
        if loaded.entry.source not in ("shipped", "system"):
            _check_profile(ceiling, loaded, dirs)


def may_show(ceiling: Ceiling | None, path: str, dirs: LaunchDirs) -> bool:
    try:
        if ceiling is not None:
            _require_read(ceiling, os.path.realpath(path), dirs)
    except Malformed:
        return False
    return True


def _require_read(ceiling: Ceiling, path: str, dirs: LaunchDirs) -> None:
    pattern = escape(path) + "/" * os.path.isdir(path)
    ceiling.require(State(BUILT_IN, dirs.origin), Selection("read", {"path": pattern}, uses=None))


def _require_any_destination(ceiling: Ceiling, what: str, otherwise: str = "") -> None:
    if not {"connect", "*"}.intersection(ceiling.entries):
        raise EnforcerError(
            f"{what} can lead a grant anywhere, so the administrator's ceiling "
            f"must allow 'connect' with no destination{otherwise}"
        )


def _check_profile(ceiling: Ceiling, loaded: LoadedProfile, dirs: LaunchDirs) -> None:
    file = printable(loaded.entry.path)
    for key in loaded.profile.model_fields_set.intersection(_RESTRICTED_KEYS):
        raise EnforcerError(
            f"{file}: {key}: under the administrator's ceiling, "
            f"only a profile in {quoted(SYSTEM)} can describe these"
        )
    if loaded.profile.network.private_domains:
        otherwise = f", or a profile in {quoted(SYSTEM)} must list the domains"
        _require_any_destination(ceiling, f"{file}: network.private_domains", otherwise)
    for name, tool in loaded.profile.tools.items():
        for key in sorted(tool.model_fields_set.intersection(_SHOWING_KEYS))[:1]:
            raise EnforcerError(
                f"{file}: tools.{name}.{key}: under the administrator's ceiling, "
                f"only a profile in {quoted(SYSTEM)} can describe these"
            )
    view = loaded.profile.view
    for key in ("readable", "programs", "caches"):
        for path in sorted(view_additions.for_readable(getattr(view, key), dirs).visible):
            try:
                _require_read(ceiling, path, dirs)
            except Malformed as error:
                raise EnforcerError(f"{file}: view.{key}: {error}") from error
