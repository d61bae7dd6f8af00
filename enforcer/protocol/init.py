"""The messages between a sandbox's init and its monitor or broker.

The monitor's first is the Build in mounts.py. Signal and Stopped are passed on as they are, so
they are in client.py.
"""

from typing import Literal, TypedDict

from enforcer.protocol.client import Signal
from enforcer.protocol.mounts import Build

# Init and the broker.


class Made(TypedDict):
    """From the broker: the granted trees that were missing now exist."""

    type: Literal["made"]


class Handover(TypedDict):
    """From init. Descriptors: the seccomp listener, then the Roots."""

    type: Literal["handover"]
    is_writing_forbidden: bool  # by Landlock, to the sandbox's own opens


# Init to monitor.


class Built(TypedDict):
    """The view is complete, so the mount helper can add to it."""

    type: Literal["built"]


class Ready(TypedDict):
    """Descriptors: the sandbox's socket, its /proc, then one for each name in `streams`."""

    type: Literal["ready"]
    streams: list[str]


class Exited(TypedDict):
    type: Literal["exited"]
    status: int


# Monitor to init.


class Go(TypedDict):
    """Start the command."""

    type: Literal["go"]


ToInit = Build | Go | Signal
