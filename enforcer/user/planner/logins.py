"""The file that holds a subscription login. The gateway sees and changes only its tokens.

A refresh token may be good only once, so the file is the one place that knows it, for every run and
for the agent outside.
"""

import contextlib
import datetime
import errno
import os
from typing import Protocol

from enforcer.config import agent_settings
from enforcer.config.agent_logins import LoginFile
from enforcer.errors import EnforcerError
from enforcer.protocol.gateway import SaveLogin, Tokens
from enforcer.user.lib.planning import login_files


class LoginStore(Protocol):
    def read(self) -> Tokens: ...

    def lock(self) -> Tokens: ...

    def unlock(self) -> None: ...

    def save(self, issued: SaveLogin) -> Tokens: ...


class AgentLoginStore:
    """Not thread-safe."""

    def __init__(self, login: LoginFile) -> None:
        self.login = login
        self._document = agent_settings.load(login.path)
        self._locks: contextlib.ExitStack | None = None

    def secrets(self) -> list[bytes]:
        keys = self.login.keys
        tokens = (self.login.token(self._document, key) for key in (keys.access, keys.refresh))
        return [token.encode(errors="replace") for token in tokens if token]

    def read(self) -> Tokens:
        if not os.path.exists(self.login.path):
            return Tokens()  # the user has logged out
        with contextlib.suppress(EnforcerError):  # caught in the middle of a save
            self._document = agent_settings.load(self.login.path)
        return Tokens(access=self.login.token(self._document, self.login.keys.access))

    def lock(self) -> Tokens:
        """Against other runs by flock, and against the agent outside by its own lock."""
        if self.login.keys.refresh is None:
            raise PermissionError(errno.EACCES, "this login cannot be refreshed")
        with contextlib.ExitStack() as held:
            held.enter_context(login_files.locked_directory(os.path.dirname(self.login.path)))
            if lock := self.login.lock:
                held.enter_context(login_files.lock_by_mkdir(lock))
            self._document = agent_settings.load(self.login.path)
            self._locks = held.pop_all()
        return self._tokens()

    def unlock(self) -> None:
        if self._locks:
            self._locks.close()
            self._locks = None

    def save(self, issued: SaveLogin) -> Tokens:
        if self._locks is None:
            raise PermissionError(errno.EACCES, "the login is not locked")
        keys, now = self.login.keys, datetime.datetime.now(datetime.UTC)
        with contextlib.suppress(EnforcerError):  # its other keys may have changed meanwhile
            self._document = agent_settings.load(self.login.path)
        for key, value in (
            (keys.access, issued.access),
            (keys.refresh, issued.refresh),
            (keys.identity, issued.identity),
            (keys.expires, int(now.timestamp() * 1000) + issued.lifetime * 1000),
            (keys.refreshed, now.strftime("%Y-%m-%dT%H:%M:%SZ")),
        ):
            if key and value:
                self._document = agent_settings.overlay(
                    self._document, agent_settings.nested(key, value)
                )
        login_files.overwrite(self.login.path, self._document)
        return self._tokens()

    def _tokens(self) -> Tokens:
        login, document = self.login, self._document
        return Tokens(
            access=login.token(document, login.keys.access),
            refresh=login.token(document, login.keys.refresh),
            identity=login.token(document, login.keys.identity),
            expiry=login.expiry(document),
            is_writable=os.access(login.path, os.W_OK),
        )
