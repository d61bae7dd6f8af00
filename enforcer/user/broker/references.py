"""Finds project files that a run left pointing at something that only its private caches have."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator

from enforcer.config.files import read_start
from enforcer.protocol.plan import Reference

_MAX_BYTES = 32 * 1024 * 1024


def dangling(references: Iterable[Reference], since: int) -> dict[str, str]:
    """For each command that would repair some, one of those that changed since then, in ns."""
    found: dict[str, str] = {}
    for reference in references:
        for path in glob.iglob(reference.files) if reference.repair not in found else ():
            with contextlib.suppress(OSError):
                if os.lstat(path).st_ctime_ns >= since and not all(
                    map(os.path.exists, _targets(path, reference.pattern))
                ):
                    found[reference.repair] = path
                    break
    return found


def _targets(path: str, pattern: str) -> Iterator[str]:
    text = os.readlink(path) if os.path.islink(path) else os.fsdecode(read_start(path, _MAX_BYTES))
    for match in re.finditer(pattern, text):
        yield os.path.join(os.path.dirname(path), match[1])
