"""Reads the credentials that the user adds during a run, and keeps them for the gateway."""

import base64
import errno
import os
from collections.abc import Iterator

from pydantic import ValidationError

from enforcer.config.credentials import LOGIN, NONE
from enforcer.errors import EnforcerError
from enforcer.protocol.gateway import SHORTEST_SECRET, Secret
from enforcer.protocol.messages import Model
from enforcer.protocol.plan import Plan
from enforcer.protocol.planner import CredentialTaken, TakeCredential
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed
from enforcer.text import quoted
from enforcer.user.lib.planning.hide_search import hard_links
from enforcer.user.lib.planning.hiding import Hiding
from enforcer.user.lib.planning.launch_dirs import locate
from enforcer.user.planner.credential_sources import SourceReader, split
from enforcer.user.planner.credentials import Credentials

_RECEIVING_SECONDS = 10


class _Source(Model):
    """A `control.CredentialSource`."""

    credential: str
    cwd: str
    environment: dict[str, str]


class LiveCredentials:
    def __init__(
        self, at_launch: Credentials, reader: SourceReader, plan: Plan, hiding: Hiding
    ) -> None:
        self._at_launch = at_launch
        self._reader = reader
        self._hiding = hiding
        self._command, self._variables, self._files = (
            plan.command,
            plan.environment,
            plan.view.files,
        )
        self._taken: dict[int, Secret] = {}

    def take(self, request: TakeCredential, descriptor: int | None) -> CredentialTaken:
        """The reply goes to the monitor, and so holds no secret."""
        try:
            if descriptor is None:
                return self._take(request.id, f"{request.login}={LOGIN}", self._reader)
            given = _receive(descriptor)
            reader = self._reader._replace(
                environment=given.environment,
                dirs=locate(given.cwd, given.environment),
                run_project=self._reader.dirs.untrusted_root,
            )
            return self._take(request.id, given.credential, reader)
        except EnforcerError as error:
            return CredentialTaken(id=request.id, error=str(error))
        except Exception as error:  # its text could quote a secret
            return CredentialTaken(id=request.id, error=f"the planner met {type(error).__name__}")

    def read(self, number: int) -> Secret:
        if number not in self._taken:
            raise PermissionError(errno.EACCES, "the user has added no such credential")
        return self._taken[number]

    def _take(self, number: int, text: str, reader: SourceReader) -> CredentialTaken:
        name, source = split(text)
        scope = self._at_launch.scope_named(name)
        if source == NONE:
            raise EnforcerError("a credential cannot be taken back; revoke the grants that use it")
        if scope in self._at_launch.logins:
            raise EnforcerError(f"the run uses your agent's login for {quoted(scope)}")
        found = reader.read(scope, source)
        if self._is_in_run(found.secret):
            raise EnforcerError(
                "the run was started with that secret in its command, variables or settings, so "
                "it is no secret from it; use another, or start the run with --credential"
            )
        hiding = self._hiding
        hiding.add_credentials(found.files, [*hiding.credential_values, found.secret])
        self._taken[number] = Secret(value=found.secret.decode(), user=found.user)
        return CredentialTaken(
            id=number,
            name=scope,
            source=source,
            origin=found.origin,
            files=sorted({*found.files, *hard_links(found.files, hiding.dirs).paths}),
            notices=[*found.notices, *self._lacking_placeholder(scope)],
        )

    def _is_in_run(self, secret: bytes) -> bool:
        texts = map(os.fsencode, (*self._command, *self._variables.values()))
        contents = (*texts, *map(base64.b64decode, self._files.values()))
        return len(secret) >= SHORTEST_SECRET and any(secret in each for each in contents)

    def _lacking_placeholder(self, scope: str) -> Iterator[str]:
        """A run's variables are fixed at its start."""
        scopes = self._reader.scopes
        if scope in self._at_launch.names or not self._at_launch.is_for_operations(scope):
            return
        variables = scopes.find(scope).variables
        if variables and self._variables.keys().isdisjoint(variables):
            yield f"the run has no {variables[0]}; if a program there needs one, any text will do"


def _receive(descriptor: int) -> _Source:
    channel = Channel.from_descriptor(descriptor, LARGE)
    try:
        channel.socket.settimeout(_RECEIVING_SECONDS)
        return _Source.model_validate(channel.receive())
    except (ValidationError, ChannelClosed):
        # Not the error's own text, which would quote the environment.
        raise EnforcerError("the run cannot read the command; is it of another version?") from None
    finally:
        channel.close()
