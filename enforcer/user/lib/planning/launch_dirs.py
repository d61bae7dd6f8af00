"""Finds a launch's directories: the user's home, the working directory and the project."""

import os
import pwd
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.kinds.base import Origin
from enforcer.config.files import resolve_existing
from enforcer.errors import EnforcerError
from enforcer.kernel.statx import lstatx
from enforcer.paths import is_within, lineage
from enforcer.protocol.view_paths import KERNEL_TREES, OWN_TREES, SCRATCH, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning.provenance import (
    Untrusted,
    planted_link,
    reporting_os_errors,
    trusted_path,
)
from enforcer.user.lib.writelog import lookup

_SHARED_IN_HOME = (".local", ".local/share", ".local/state", ".config", ".cache")


class LaunchDirs(NamedTuple):
    """Every path is fully resolved."""

    cwd: str
    home: str
    project: str | None
    outer_project: str | None = None  # the project, if a `.git` that a run made is ignored
    other_bases: tuple[str, ...] = ()  # what `base` might be, had no run touched a `.git`
    notices: tuple[str, ...] = ()

    @property
    def untrusted_root(self) -> str | None:
        """The tree whose files come from a repository, and so are not trusted as the user's."""
        return self.outer_project or self.project

    @property
    def origin(self) -> Origin:
        return Origin(self.cwd, self.home)

    @property
    def base(self) -> str:
        """What a profile's relative view paths start from."""
        return self.project or self.cwd


def locate(cwd: str, environment: Mapping[str, str]) -> LaunchDirs:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise EnforcerError(f"the working directory {quoted(cwd)} is gone or closed to this user")
    cwd, home = os.path.realpath(cwd), _home(environment)
    candidates = [path for path in lineage(cwd) if not is_too_wide(path, home)]
    with reporting_os_errors():
        _require_trusted_cwd(cwd, environment.get("PWD", ""))
        return _with_project(LaunchDirs(cwd, home, cwd if cwd in candidates else None), candidates)


def _require_trusted_cwd(cwd: str, typed: str) -> None:
    """After `cd out`, a planted link `out` would decide what `write ./` means."""
    resolved = resolve_existing(typed) if os.path.isabs(typed) else None
    if resolved and resolved.real == cwd and (untrusted := planted_link(resolved)):
        raise EnforcerError(f"{untrusted.cause}; if you mean to work there, first run: cd -P .")


def _with_project(dirs: LaunchDirs, candidates: Sequence[str]) -> LaunchDirs:
    """A `.git` that a run made or removed can narrow the project, and never widen it."""
    log, changed, unchanged = lookup.current(), list[str](), None
    for directory in candidates:
        if log.changed(marker := f"{directory}/.git") or log.removed(marker):
            changed.append(directory)
        elif lstatx(marker):
            unchanged = directory
            break
    if not changed:
        return dirs._replace(project=unchanged or dirs.project)
    dirs = dirs._replace(other_bases=(*changed, *filter(None, [unchanged])))
    marker = f"{changed[0]}/.git"
    if unchanged and lstatx(marker):
        return dirs._replace(project=changed[0], outer_project=unchanged)
    if unchanged:
        dirs = dirs._replace(project=changed[0])
    elif changed[0] == dirs.cwd:
        return dirs
    what = "dates from a run" if lstatx(marker) else "was removed by a run"
    cause = f"{quoted(marker)} {what}, so the project is only {quoted(dirs.base)}"
    return dirs._replace(notices=(str(Untrusted(cause, marker)),))


def is_too_wide(directory: str, home: str) -> bool:
    """Whether it holds too much to be a project, as the home, /etc and /tmp do."""
    return within_any(directory, KERNEL_TREES) or any(
        is_within(shared, directory) for shared in (home, "/etc", *SCRATCH)
    )


def is_shared(directory: str, home: str) -> bool:
    """Whether it holds many programs' files, and so must never be shown for the sake of one."""
    return is_too_wide(directory, home) or directory.removeprefix(f"{home}/") in _SHARED_IN_HOME


def home_as_given(environment: Mapping[str, str]) -> str:
    try:
        return environment.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        raise EnforcerError("HOME is not set and this user has no passwd entry; set HOME") from None


def _home(environment: Mapping[str, str]) -> str:
    home = home_as_given(environment)
    real = trusted_path(home)
    if not os.path.isabs(home) or real == "/" or within_any(real, OWN_TREES):
        raise EnforcerError(f"{quoted(home)} cannot be a home; set HOME to a directory of your own")
    return real
