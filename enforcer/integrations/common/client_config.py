"""Settings that let the real clients in a run use their grants with no set-up."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.selections import Selection


class LaunchGrants(NamedTuple):
    """The grants and credentials of a launch that concern one integration."""

    selections: list[Selection]  # of its operations, where the destination is already known
    destinations: list[str]  # of those, in order and without repeats
    credential_hosts: set[str]  # given a credential under the host's own name
    endpoints: set[str]  # under a `connect` grant
    # The destinations that were named by a client, as in `pypi.download uv`, under its name.
    by_client: Mapping[str, Sequence[str]] = {}
    cwd: str = "/"  # the command's; its files are hostile, and must never add a destination


class ClientConfig(NamedTuple):
    environment: Mapping[str, str] = {}
    git_settings: Sequence[tuple[str, str]] = ()  # a key may repeat
