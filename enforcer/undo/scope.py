"""Where a run worked and what was hidden from it, as its logs have it for `enforcer diff`."""

from collections.abc import Sequence
from typing import NamedTuple


class Scope(NamedTuple):
    base: str  # the project, or without one the working directory
    secrets: Sequence[str]  # paths
    hide: Sequence[str]  # absolute patterns, which also cover what was made after the launch
