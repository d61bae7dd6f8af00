"""Real credentials. They stay in this process, and no message here quotes one."""

import os
import re
import stat
from collections.abc import Sequence
from typing import NamedTuple

from enforcer.daemon.launch import Launch
from enforcer.errors import EnforcerError
from enforcer.gateway.masking import SHORTEST
from enforcer.gateway.readers import Scopes
from enforcer.paths import is_within
from enforcer.text import quoted

MAX_LENGTH = 16 * 1024
_FLAG = re.compile(r"([^=]+)=(env|file):(.+)", re.DOTALL)


class Credential(NamedTuple):
    """As one request carries it."""

    header: tuple[bytes, bytes]
    spellings: list[bytes]  # what must not come back in the response


class Credentials:
    def __init__(self, launch: Launch, home: str, scopes: Scopes, forbidden: Sequence[str]) -> None:
        self.variables: list[str] = []
        self.files: list[str] = []
        self._scopes = scopes
        self._secrets: dict[str, bytes] = {}
        for number, flag in enumerate(launch.credentials, 1):
            try:
                self._add(flag, launch, home, forbidden)
            except EnforcerError as error:
                # By number, since a mistyped flag may hold the secret itself.
                raise EnforcerError(f"--credential {number}: {error}") from None
        if any(map(self.found_in, launch.command)):
            raise EnforcerError(
                "the command line holds a real credential, which the run and its journal would "
                "see; leave it out, and the gateway adds it to allowed requests"
            )

    @property
    def names(self) -> list[str]:
        return list(self._secrets)

    def found_in(self, text: str) -> bool:
        return any(
            secret.decode() in text for secret in self._secrets.values() if len(secret) >= SHORTEST
        )

    def find(self, scope: str | None, operation: str | None) -> Credential | None:
        secret = self._secrets.get(scope or "")
        if secret is None:
            return None
        name, value = self._scopes.header(secret, operation)
        password = secret.partition(b":")[2]
        return Credential((name, value), [secret, value.rpartition(b" ")[2], password])

    def _add(self, flag: str, launch: Launch, home: str, forbidden: Sequence[str]) -> None:
        parts = _FLAG.fullmatch(flag)
        if not parts:
            raise EnforcerError("write NAME=env:VARIABLE or NAME=file:PATH, never the value itself")
        name, source, where = (part.strip() for part in parts.groups())
        scope = self._scopes.find(name).name
        if scope in self._secrets:
            raise EnforcerError(f"{quoted(scope)} is given twice")
        if source == "env":
            if where not in launch.environment:
                raise EnforcerError(
                    f"the variable for {quoted(scope)} is not set; export it, and write its "
                    "name after 'env:' with no '$'"
                )
            content = os.fsencode(launch.environment[where])
            self.variables.append(where)
        else:
            where = home + where[1:] if where.startswith("~/") else where
            self.files.append(os.path.realpath(os.path.join(launch.cwd, where)))
            content = _read(self.files[-1], forbidden)
        self._secrets[scope] = _checked(content, scope)


def _read(path: str, forbidden: Sequence[str]) -> bytes:
    if any(is_within(path, directory) for directory in (*forbidden, "/proc", "/dev/fd")):
        raise EnforcerError(f"{quoted(path)} cannot hold a credential; use a plain file or env:")
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise EnforcerError(f"{quoted(path)} is not a plain file")
            return file.read(MAX_LENGTH + 1)
    except OSError as error:
        raise EnforcerError(f"cannot read {quoted(path)}: {error.strerror}") from None


def _checked(content: bytes, scope: str) -> bytes:
    secret = content.removeprefix(b"\xef\xbb\xbf").strip()
    if not secret:
        raise EnforcerError(f"the value for {quoted(scope)} is empty")
    if len(content) > MAX_LENGTH or not re.fullmatch(rb"[ -~]+", secret):
        raise EnforcerError(
            f"the value for {quoted(scope)} is not one line of ASCII, {MAX_LENGTH} bytes at most"
        )
    return secret
