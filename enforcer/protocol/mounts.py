"""The monitor's orders to the processes that mount: a sandbox's init, and the mount helper.

Both hold a capability, so an order is plain data that leaves them nothing to work out. File
contents travel beside it, in one memfd.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

# Private to each sandbox, and writable. So is the home.
SCRATCH = ("/tmp", "/var/tmp", "/run", "/dev/shm")
OWN_DIRECTORY = "/run/enforcer"
MASKS = f"{OWN_DIRECTORY}/.mask"
EMPTY_DIRECTORY = f"{MASKS}/directory"
# What a hidden file reads as.
NOTICE = b"# Hidden by enforcer. To show it, the user grants `read` on this path.\n"


class Roots(NamedTuple):
    view: int
    backing: int  # the root tmpfs with nothing on top, and writable; the sandbox never gets it


class Entry(NamedTuple):
    """Something to create in the root tmpfs."""

    kind: Literal["directory", "file", "link", "whiteout"]
    path: str
    mode: int = 0o755
    target: str = ""  # of a link
    start: int = 0  # of a file's content, in the memfd
    size: int = 0


class Mask(NamedTuple):
    path: str
    # The entry to mount there, by what the path turns out to be.
    for_file: str
    for_directory: str


class Layout(TypedDict):
    entries: Sequence[Entry]
    visible: Sequence[str]  # the host's, mounted read-only at the same path
    masks: Sequence[Mask]


class Build(Layout):
    type: Literal["build"]
    scratch: Sequence[str]
    caches: dict[str, int]  # path -> which of the caches that the run has taken
    # The host's directory -> its layer's cache (None: the root tmpfs), and the place in that.
    layers: Mapping[str, tuple[int | None, str]]
    devices: Sequence[str]  # the host's, which only its modes guard
    is_roots: bool  # / and /etc belong to root
    overlays_etc: bool  # otherwise `visible` has each of its entries
    waits_for_broker: bool  # the broker must first make the missing trees and the layers


class Reveal(Layout):
    """Add to a running sandbox's view."""

    type: Literal["reveal"]
    links: dict[str, str]


class Remask(Layout):
    """Mask a hidden file again."""

    type: Literal["remask"]
    path: str


class Hold(TypedDict):
    """Mount a held file over the host's, in each sandbox that sees the path."""

    type: Literal["hold"]
    path: str
    item: int
    required: int | None  # the sandbox in which it must succeed


class Mirror(TypedDict):
    """Mount each of the host's files on the placeholder of this name in the same directory."""

    type: Literal["mirror"]
    names: dict[str, str]


LiveMount = Reveal | Remask | Hold | Mirror
