"""The checkouts in a project that a launch can find without searching it."""

import contextlib
import itertools
import os
import re

from enforcer.config.files import peek

MAX_CHECKOUTS = 50
_MAX_ENTRIES = 500
_SUBMODULE = re.compile(r'(?im)^\s*path\s*=\s*"?([^"\r\n\0]+?)"?\s*$')


def nested(project: str) -> list[str]:
    """Its submodules, theirs, and the checkouts directly below its top."""
    found = [project]
    with contextlib.suppress(OSError), os.scandir(project) as entries:
        listed_first = itertools.islice(entries, _MAX_ENTRIES)
        below = (each.path for each in listed_first if each.is_dir(follow_symlinks=False))
        found += sorted(filter(_is_checkout, below))
    for checkout in itertools.islice(found, MAX_CHECKOUTS):
        listed = _SUBMODULE.findall(peek(f"{checkout}/.gitmodules", 64 * 1024))
        paths = dict.fromkeys(f"{checkout}/{path}" for path in listed)
        found += [path for path in paths if path not in found and _is_checkout(path)]
    return found[1 : MAX_CHECKOUTS + 1]


def _is_checkout(path: str) -> bool:
    """No link or `..` may lead out of the project."""
    return os.path.exists(f"{path}/.git") and os.path.realpath(path) == path
