"""Keeps runs out of enforcer's own files that are the user's: rootless state, and the install."""

import contextlib
import os
import pwd
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder

from enforcer import locations, rootless
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.config.files import resolve_existing
from enforcer.paths import is_within, lineage
from enforcer.protocol.view_paths import outermost, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide
from enforcer.user.lib.planning.toolchains import own_install

# Python 3.11's `copy` and `pickle` try Jython's `org`.
_ALSO_IMPORTED = ("enforcer", "sitecustomize", "usercustomize", "org")


def forbidden(environment: Mapping[str, str]) -> list[str]:
    """What no run may see or be granted: the state of both modes, whichever this run is in."""
    states = (rootless.service_state_directory(), *_rootless_states(environment))
    return list(dict.fromkeys([*locations.own_paths(), *map(os.path.realpath, states)]))


def make_rootless_state(shown: Collection[str], environment: Mapping[str, str]) -> bool:
    """Only what exists can be masked, and a rootless run may start while this one goes on.

    Returns whether it made a directory.
    """
    is_made = False
    for path in map(os.path.realpath, _rootless_states(environment)):
        if within_any(path, shown):
            # What keeps us from making it keeps a rootless run from it too.
            with contextlib.suppress(FileExistsError, NotADirectoryError, PermissionError):
                if _is_changeable(path):
                    os.makedirs(path, 0o700)
                    is_made = True
    return is_made


def protected(install: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """As they are spelled, so that no link or directory on the way can be swapped."""
    return [*_rootless_states(environment), *install]


def notices(dirs: LaunchDirs, install: Sequence[str], writable: Sequence[str]) -> Iterator[str]:
    granted = list(map(fixed_prefix, writable))
    for path in outermost(set(map(os.path.realpath, install))):
        if any(is_within(each, path) for each in granted):
            yield f"you let this run write in {quoted(path)}, from which later runs load enforcer"
        elif dirs.project and is_within(path, dirs.project) and within_any(path, granted):
            yield (
                f"enforcer is installed in {quoted(path)}, so the run cannot change that; "
                "install it apart from the project, as pipx does"
            )


def module_path_notices(
    cwd: str, environment: Mapping[str, str], writable: Sequence[str]
) -> Iterator[str]:
    """Python reads PYTHONPATH before any of our code runs, so all that we can do is to say so."""
    value = environment.get("PYTHONPATH")
    for entry in dict.fromkeys(value.split(":") if value else ()):
        resolved = resolve_existing(named := os.path.join(cwd, entry))
        path = os.path.realpath(named)
        # A run could also point a link on the way at a directory of its own.
        ways_in = [path, f"{path}/sitecustomize.py", *(resolved.links if resolved else ())]
        if any(
            any(KINDS["path"].covers(pattern, each) for each in ways_in)
            or _may_write_module(pattern, path)
            for pattern in writable
        ):
            yield (
                f"PYTHONPATH names {quoted(path)}, so modules that this run writes there would be "
                "loaded by your next enforcer command; start it as `env -u PYTHONPATH enforcer`"
            )


def _may_write_module(pattern: str, directory: str) -> bool:
    """Whether it reaches a module or a package there that the command could import."""
    prefix = fixed_prefix(pattern)
    if not (is_within(prefix, directory) and pattern.endswith(("/", "*", ".py", ".pyc", ".so"))):
        return False
    name = os.path.relpath(prefix, directory).partition("/")[0].partition(".")[0]
    return prefix == directory or _is_importable(name)


def _is_importable(name: str) -> bool:
    if name in sys.stdlib_module_names or name in _ALSO_IMPORTED:
        return True
    installed = [each for each in sys.path if os.path.basename(each).endswith("-packages")]
    return bool(name) and PathFinder.find_spec(name, installed) is not None


def _rootless_states(environment: Mapping[str, str]) -> list[str]:
    """The account's own too, since HOME may be set for this one launch."""
    if os.getuid() == 0:
        return []
    homes = [environment.get("HOME", "")]
    with contextlib.suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [rootless.state_directory(home) for home in dict.fromkeys(homes) if os.path.isabs(home)]


def changeable_install(dirs: LaunchDirs, environment: Mapping[str, str]) -> list[str]:
    """What the next `enforcer run` executes outside any sandbox, if this user could change it."""
    if os.getuid() == 0:
        return []
    command = shutil.which("enforcer", path=environment.get("PATH", ""))
    # Of the interpreter's prefix, which may be all of ~/.local, only its library counts.
    paths = {*own_install(), *sys.path, command or ""} - {sys.base_prefix}
    return [
        path
        for path in paths
        if os.path.isabs(path) and not is_too_wide(path, dirs.home) and _is_changeable(path)
    ]


def _is_changeable(path: str) -> bool:
    steps = {*lineage(path), *lineage(os.path.realpath(path))}
    return any(os.access(step, os.W_OK) for step in steps)
