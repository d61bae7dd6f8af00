"""Names the directories outside the view that the project's code is set up to load from.

A program would report only a missing module, or take another version. The project's files are not
trusted, so nothing here shows a directory: the user decides.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from enforcer.config.files import peek
from enforcer.paths import is_within
from enforcer.protocol.plan import Plan
from enforcer.text import quoted
from enforcer.user.lib.planning import run_sight
from enforcer.user.lib.planning.hiding import how_to_show
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_shared

MAX_NOTICES = 3
_MAX_ENTRIES = 5000  # of one directory
_MAX_FILES, _MAX_BYTES = 100, 16 * 1024
_SEARCH_PATHS = (
    *("PYTHONPATH", "NODE_PATH", "RUBYLIB", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CMAKE_PREFIX_PATH"),
)
# A line of a .pth file, or an entry in the table of a finder that setuptools wrote.
_EDITABLE = re.compile(r"^(/[^\r\n]*)|': '(/[^'\n]*)'", re.MULTILINE)


def apply(plan: Plan, dirs: LaunchDirs) -> Plan:
    notices: dict[str, str] = {}
    for source, path in _dependencies(dirs, plan.environment):
        if is_within(os.path.normpath(path), dirs.base) or not os.path.isdir(path):
            continue
        real = os.path.realpath(path)
        if real in notices or run_sight.can_read(plan, real) or run_sight.is_hidden(plan, real):
            continue
        # A clone must not prompt the user to show a tool's settings, or everything.
        if is_shared(real, dirs.home) or (source not in _SEARCH_PATHS and _is_dotted(real, dirs)):
            continue
        cause = f"{quoted(source)} leads to {quoted(real)}, which the run does not see"
        # By the user's spelling, so that the links on the way come along.
        spelling = path if source in _SEARCH_PATHS else real
        notices[real] = f"{cause}; {how_to_show(os.path.normpath(spelling), dirs)}"
        if len(notices) == MAX_NOTICES:
            break
    return run_sight.extended(plan, {}, {}, list(notices.values())) if notices else plan


def _is_dotted(path: str, dirs: LaunchDirs) -> bool:
    return "/." in path.removeprefix(os.path.commonpath([path, dirs.base]))


def _dependencies(dirs: LaunchDirs, variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What names each one, and its absolute path."""
    for name in _SEARCH_PATHS:
        for entry in filter(None, variables.get(name, "").split(":")):
            yield name, os.path.join(dirs.cwd, entry)
    if dirs.project is None:
        return
    bases = dict.fromkeys((dirs.project, dirs.cwd))
    environments = [f"{base}/{name}" for base in bases for name in (".venv", "venv")]
    environments += filter(None, map(variables.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    for environment in dict.fromkeys(environments):
        yield from _editable_installs(environment)
    for base in bases:
        for link, target in islice(_linked_packages(f"{base}/node_modules"), _MAX_ENTRIES):
            yield os.path.relpath(link, dirs.cwd), target


def _editable_installs(environment: str) -> Iterator[tuple[str, str]]:
    for packages in glob.glob(f"{glob.escape(environment)}/lib/python3*/site-packages")[:1]:
        files = (each for each in _entries(packages) if each.name.endswith((".pth", "_finder.py")))
        for file in islice(files, _MAX_FILES):
            if file.is_symlink():
                continue
            for line, entry in _EDITABLE.findall(peek(file.path, _MAX_BYTES)):
                yield file.name, line or entry


def _linked_packages(directory: str, *, is_scope: bool = False) -> Iterator[tuple[str, str]]:
    """What `npm link` or a `file:` dependency left, or a link to another checkout's packages."""
    if os.path.islink(directory):
        yield directory, os.path.realpath(directory)
        return
    for entry in _entries(directory):
        if entry.is_symlink():
            try:
                yield entry.path, os.path.join(directory, os.readlink(entry))
            except OSError:
                continue
        elif entry.name.startswith("@") and not is_scope:
            yield from _linked_packages(entry.path, is_scope=True)


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(islice(entries, _MAX_ENTRIES))
    except OSError:
        return []
