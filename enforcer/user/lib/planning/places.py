"""Where a launch stands: the user's home, working directory and project."""

import os
import pwd
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.kinds.base import Origin
from enforcer.config.files import find
from enforcer.errors import EnforcerError
from enforcer.kernel.statx import lstatx
from enforcer.paths import is_within, lineage
from enforcer.protocol.view_paths import KERNEL_TREES, OWN_TREES, SCRATCH, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning.provenance import Untrusted, looking, planted_link, real_path
from enforcer.user.lib.writelog import lookup


class Places(NamedTuple):
    """All are free of links."""

    cwd: str
    home: str
    project: str | None
    outer: str | None = None  # the project, but for a `.git` that a run made inside it
    other_bases: tuple[str, ...] = ()  # what `base` might be, had no run touched a `.git`
    notices: tuple[str, ...] = ()

    @property
    def foreign(self) -> str | None:
        """Where files are a repository's word, not the user's."""
        return self.outer or self.project

    @property
    def origin(self) -> Origin:
        return Origin(self.cwd, self.home)

    @property
    def base(self) -> str:
        """What a profile's relative view paths start from."""
        return self.project or self.cwd


def locate(cwd: str, environment: Mapping[str, str]) -> Places:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise EnforcerError(f"the working directory {quoted(cwd)} is gone or closed to this user")
    cwd, home = os.path.realpath(cwd), _home(environment)
    candidates = [path for path in lineage(cwd) if not too_wide(path, home)]
    with looking():
        _require_unsteered(cwd, environment.get("PWD", ""))
        return _with_project(Places(cwd, home, cwd if cwd in candidates else None), candidates)


def _require_unsteered(cwd: str, typed: str) -> None:
    """After `cd out`, it is the link `out` that says what `write ./` means."""
    route = find(typed) if os.path.isabs(typed) else None
    if route and route.real == cwd and (doubt := planted_link(route)):
        raise EnforcerError(f"{doubt.cause}; if you mean to work there, first run: cd -P .")


def _with_project(places: Places, candidates: Sequence[str]) -> Places:
    """A `.git` that a run made or removed can narrow the project, and never widen it."""
    log, doubted, sure = lookup.current(), list[str](), None
    for directory in candidates:
        if log.changed(marker := f"{directory}/.git") or log.removed(marker):
            doubted.append(directory)
        elif lstatx(marker):
            sure = directory
            break
    if not doubted:
        return places._replace(project=sure or places.project)
    places = places._replace(other_bases=(*doubted, *filter(None, [sure])))
    marker = f"{doubted[0]}/.git"
    if sure and lstatx(marker):
        return places._replace(project=doubted[0], outer=sure)
    if sure:
        places = places._replace(project=doubted[0])
    elif doubted[0] == places.cwd:
        return places
    what = "dates from a run" if lstatx(marker) else "was removed by a run"
    cause = f"{quoted(marker)} {what}, so the project is only {quoted(places.base)}"
    return places._replace(notices=(str(Untrusted(cause, marker)),))


def too_wide(directory: str, home: str) -> bool:
    """Whether showing this unasked would show much that is not one piece of work."""
    return within_any(directory, KERNEL_TREES) or any(
        is_within(shared, directory) for shared in (home, "/etc", *SCRATCH)
    )


def _home(environment: Mapping[str, str]) -> str:
    try:
        home = environment.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        raise EnforcerError("HOME is not set and this user has no passwd entry; set HOME") from None
    real = real_path(home)
    if not os.path.isabs(home) or real == "/" or within_any(real, OWN_TREES):
        raise EnforcerError(f"{quoted(home)} cannot be a home; set HOME to a directory of your own")
    return real
