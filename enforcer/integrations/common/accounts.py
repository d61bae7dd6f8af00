"""Types for an account that takes code to find, such as one at a cloud provider."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from enforcer.config.agent_settings import Document
from enforcer.config.agents import Layer
from enforcer.protocol.issued import CustomHeaders, IssuedCredential


class AgentHost(Protocol):
    """The user's own set-up of an agent. Methods raise EnforcerError for what a run has left."""

    @property
    def variables(self) -> Mapping[str, str]:
        """Those of the launch, under those in the agent's settings."""

    @property
    def settings(self) -> Document:
        """The user's, under an administrator's. Never a project's."""

    @property
    def command(self) -> Sequence[str]: ...

    def path(self, text: str) -> str:
        """Absolute, for a path that may start with `~/` or at the working directory."""

    def read(self, path: str, *, may_be_the_projects: bool = False) -> bytes | None:
        """None if it is missing."""

    def project_settings(self, name: str) -> Document:
        """For warnings only. Empty if the file cannot be read."""

    def run(
        self, label: str, line: str, settings: Iterable[str] = (), starts: Iterable[str] = ()
    ) -> str:
        """The output of a shell command, outside the run. It will read the files in `settings`,
        and start the commands in `starts`.

        Errors call it by its label, since the command and its output may hold secrets.
        """

    def has_program(self, name: str) -> bool: ...

    def warn(self, text: str) -> None: ...


class FoundAccount(NamedTuple):
    # Raises EnforcerError. None if there are only headers, for another account's key.
    issue: Callable[[], IssuedCredential] | None
    layer: Layer = Layer()  # if it has grants, they replace the agent's grant of its usual API
    files: Sequence[str] = ()  # to hide, and they need not exist
    commands: Sequence[str] = ()  # the files that they name may hold secrets too
    secrets: Sequence[str] = ()
    headers: CustomHeaders | None = None


AccountFinder = Callable[[AgentHost], FoundAccount | None]
