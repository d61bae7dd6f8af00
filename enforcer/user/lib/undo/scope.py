"""Where a run worked and what was hidden from it, as its logs have it."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from enforcer.authority.kinds.base import as_glob
from enforcer.paths import lineage


class Scope(NamedTuple):
    base: str  # the project, or without one the working directory
    secrets: Sequence[str]  # paths
    hide: Sequence[str]  # absolute patterns, which also cover what was made after the launch


def hidden_in(scopes: Sequence[Scope]) -> Callable[[str], bool]:
    """Returns a test for hidden paths. A `*` spans directories here, so it errs towards hidden."""
    secrets = {path for scope in scopes for path in scope.secrets}
    patterns = {pattern for scope in scopes for pattern in scope.hide}
    globs = (as_glob(each.replace("**/", "*").rstrip("/")) + "/*" for each in patterns)
    hide = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda path: not secrets.isdisjoint(lineage(path)) or bool(hide.match(path + "/"))
