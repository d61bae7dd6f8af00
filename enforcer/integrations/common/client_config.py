"""Settings that let the real clients in a run use their grants with no set-up."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.selections import Selection
from enforcer.config.files import peek
from enforcer.paths import is_within
from enforcer.protocol.view_paths import shows

# In a variable that a client needs only if a grant comes later.
SPARE_PLACEHOLDER = "enforcer-spare-placeholder"
_MAX_SETTINGS_BYTES = 256 * 1024


class RunSettings(NamedTuple):
    """The user's settings, as the run will have them."""

    home: str = "/"
    project: str = "/"  # or else the directory where the run starts
    environment: Mapping[str, str] = {}
    copies: Mapping[str, bytes] = {}  # by path
    shown: Collection[str] = ()  # the host's own paths, which the run sees as they are

    def read(self, path: str) -> str:
        """Empty if the run has no such file."""
        if path in self.copies:
            return os.fsdecode(self.copies[path]).removeprefix("\ufeff")
        return peek(path, _MAX_SETTINGS_BYTES) if shows(self.shown, path, self.home) else ""

    def can_replace(self, path: str) -> bool:
        is_private = is_within(path, self.home) and not shows(self.shown, path, self.home)
        return is_private or path in self.copies


class LaunchGrants(NamedTuple):
    """The grants and credentials of a launch that concern one integration."""

    selections: list[Selection]  # of its operations, where the destination is already known
    destinations: list[str]  # of those, in order and without repeats
    credential_hosts: set[str]  # given a credential under the host's own name
    endpoints: set[str]  # under a `connect` grant
    # The destinations that were named by a client, as in `pypi.download uv`, under its name.
    by_client: Mapping[str, Sequence[str]] = {}
    cwd: str = "/"  # the command's; its files are hostile, and must never add a destination
    settings: RunSettings = RunSettings()


class ClientConfig(NamedTuple):
    environment: Mapping[str, str] = {}
    git_settings: Sequence[tuple[str, str]] = ()  # a key may repeat
    files: Mapping[str, str] = {}  # by path, where `can_replace` allows it
