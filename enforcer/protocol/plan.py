"""How a run starts.

The client sends `{"type": "run"}` with one descriptor, a socket on which it then writes a Launch.
That socket carries the user's environment, so neither the launcher nor the monitor reads it. The
planner does, as the user. It gives the secrets to the gateway, and a Plan to the monitor.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from enforcer.authority.operations import Operation
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Witness
from enforcer.authority.workflows import Workflow
from enforcer.config.limits import Limits
from enforcer.paths import is_within, lineage
from enforcer.protocol.histories import History
from enforcer.protocol.messages import Model

MAX_PLAN = 64 * 2**20  # as JSON, with all that a run's later grants add to its view


class Terminal(Model):
    rows: int
    columns: int
    attributes: list[int]  # iflag, oflag, cflag, lflag, ispeed, ospeed
    control_characters: list[int]


class Streams(Model):
    stdin: Literal["pty", "pipe"] = "pipe"
    stdout: Literal["pty", "pipe"] = "pipe"
    # "stdout": both lead to the same file, so they share a pipe and keep their order.
    stderr: Literal["pty", "pipe", "stdout"] = "pipe"
    terminal: Terminal | None = None  # set if any stream is a pty


class Command(Model):
    """What a sandbox's init starts."""

    command: list[str] = Field(min_length=1)
    cwd: str
    environment: dict[str, str]
    umask: int = 0o022
    streams: Streams = Streams()


class Launch(Command):
    """The command line of `enforcer run`, with its directory, environment and streams."""

    profiles: list[str] = []
    grants: list[str] = []
    skills: list[str] = []
    variables: list[str] = []  # NAME or NAME=VALUE
    credentials: list[str] = []
    connect_to: list[str] = []
    upstream_ca: str | None = None
    ask: bool = False


class Offer(NamedTuple):
    """A selection with its links resolved, ready to become a grant."""

    selection: Selection
    witness: Witness


class Reference(Model):
    """A tool's `references`, with `files` as an absolute glob."""

    files: str
    pattern: str
    repair: str


class View(Model):
    """What the sandbox sees beyond its private scratch. Paths are absolute and free of links."""

    # Host files and directories, mounted read-only at the same path. They exist.
    visible: list[str] = []
    # Host directories that the sandbox can change, but only in a private layer over them.
    layers: list[str] = Field(default=[], max_length=256)
    environments: list[str] = []  # the layers whose changes the user would expect on the host
    devices: list[str] = []  # the nodes that `device` grants name
    references: list[Reference] = []
    # Links to recreate, path -> target, where no visible directory brings them: /bin -> usr/bin.
    links: dict[str, str] = {}
    # Existing files and directories below a visible one that are masked and cannot be changed.
    hidden: list[str] = []
    # All that is hidden from the run, mounted or not, and the links that lead there.
    secrets: list[str] = []
    # Only in an addition to a view: secrets that the user has now named.
    unhidden: list[str] = []
    # Hidden files that git tracks, path -> the index's blob in base64, and if it is executable.
    stand_ins: dict[str, tuple[str, bool]] = {}
    # Links and submodules that git tracks in a hidden directory, path -> target, or None.
    stand_in_links: dict[str, str | None] = {}
    # Hidden paths whose mask cannot be opened, since git could otherwise commit it.
    unreadable: list[str] = []
    # Directories of standing tree grants that do not exist and that no visible directory would
    # show. They are made for the run, and removed again if they stay empty.
    missing_trees: list[str] = []
    # Directories in the scratch home that are kept between runs with the same `cache_key`.
    persistent: list[str] = Field(default=[], max_length=256)
    disposable: list[str] = []  # those of them that a tool can fill again
    emptied: list[str] = Field(default=[], max_length=256)  # caches that are scratch this time
    cache_key: str = ""
    # Names without a leading dot that may be created directly in the scratch home.
    home_names: list[str] = []
    # Generated files, path -> base64: below /etc or /run (read-only), or in the scratch home.
    files: dict[str, str] = {}
    # Agents ignore managed settings unless root owns them and the directories above.
    managed: bool = False


class Server(Model):
    """A stdio MCP server's sandbox. `command` reads the real one, and checks it by its digest."""

    command: list[str] = Field(min_length=1)
    offers: list[Offer]  # its own, which the run does not hold
    view: View
    # It has its own grants or credentials, so it is not shown held files: git would obey them.
    is_privileged: bool = True


class Watched(Model):
    """Settings in scratch. The user is told if the run changed them, since that is lost."""

    keys: list[list[str]] | None = None  # of a JSON or TOML file; None for all of any file
    volatile: list[list[str]] = []  # those that a program changes by itself


class Plan(Model):
    """Holds no secret. The user controls it, so it is acted on only with the user's rights."""

    type: Literal["plan"] = "plan"
    command: list[str] = Field(min_length=1)
    cwd: str
    project: str | None  # None where the cwd is too wide to be one, such as the home
    home: str
    environment: dict[str, str]
    umask: int
    streams: Streams
    profiles: list[str]
    operations: list[Operation]  # those beyond the built-in ones
    offers: list[Offer]
    workflows: list[Workflow] = []
    view: View
    histories: dict[str, History] = {}  # by their paths among `view.persistent`
    # By pattern, of which the last that matches counts. Generated files are watched in any case.
    watched: dict[str, Watched] = {}
    limits: Limits = Limits()
    servers: dict[str, Server] = {}
    forbidden: list[str] = []  # the state of both modes, beyond what each process knows itself
    protected: list[str] = []  # names to guard at any depth, beyond the built-in ones
    protected_paths: list[str] = []  # absolute, such as the profile files in use
    held: list[str] = []  # names to hold, beyond the built-in ones
    hide: list[str] = []  # the profiles' patterns, made absolute
    git_configs: list[str] = []  # where the user's git looks for global and system settings
    checkouts: list[str] = []  # the nested ones whose hooks and filters the launch checked
    ceiling_paths: dict[str, str] = {}  # where the paths in the ceiling lead, for this user
    search_path: str = ""  # the user's PATH
    notices: list[str] = []  # lines for the user, shown before the command starts
    ask: bool = False  # an effect that no grant allows waits for the user's answer

    @property
    def untracked_secrets(self) -> list[str]:
        view = self.view
        tracked = {
            step for path in (*view.stand_ins, *view.stand_in_links) for step in lineage(path)
        }
        own = (path for path in view.hidden if self.project and is_within(path, self.project))
        return sorted({*own} - tracked - {*view.unreadable})


class Assignment(Model):
    """The monitor's first message to a broker.

    Descriptors: its log of leftovers and, if there are kept layers, the cache that holds them.
    """

    plan: Plan
    holder: str
    kept_layers: dict[str, str] = {}  # the host's directory -> the layer's place in that cache
