"""Types for asking the user's package client for its indexes, as in `pypi.download pip`.

The client runs outside the sandbox, so it is reached only through a UserSystem, which keeps the
project's files and whatever a run left from taking part.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol


class UserSystem(Protocol):
    """Methods raise EnforcerError for a file that a run left, and OSError if access fails."""

    @property
    def environment(self) -> Mapping[str, str]:
        """HOME, XDG_CONFIG_*, the client's own variables, and a PATH that is safe to search."""

    def program(self, name: str) -> str:
        """The path of a program on that PATH."""

    def system_program(self, name: str) -> str:
        """The same, but in the system's directories only."""

    def require_trusted(self, files: Iterable[str | None]) -> None:
        """Call this on the settings files that a program will read. They need not exist."""

    def read_settings(self, file: str) -> bytes | None:
        """None if it is missing, or is the project's."""

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        """Returns its standard output. Raises SubprocessError."""


class Index(NamedTuple):
    url: str
    packages: str | None = None  # a pattern, if the client uses it for only some
    is_optional: bool = False  # the client itself does without it, so a ceiling may leave it out


class PackageClient(NamedTuple):
    name: str
    operation: str
    variables: str  # a regular expression for the environment variables that configure it
    # Returns the main index first. Raises ValueError, LookupError or TypeError on unclear settings.
    find_indexes: Callable[[UserSystem], list[Index]]
    aliases: tuple[str, ...] = ()  # its other commands
