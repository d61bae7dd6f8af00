"""A remote MCP server's OAuth login, as the gateway may read and renew it."""

import contextlib
import errno
import os
from collections.abc import Sequence

from enforcer.config.mcp_oauth import Issued
from enforcer.config.mcp_settings import OAuthClient
from enforcer.protocol.gateway import SaveLogin, Tokens
from enforcer.user.lib.planning.mcp_logins import Login, LoginFile


class ServerLoginStore:
    """Looks afresh each time, so a login counts as soon as the user makes it. Not thread-safe."""

    def __init__(
        self, label: str, url: str, files: Sequence[LoginFile], client: OAuthClient
    ) -> None:
        self._label = label
        self._url = url
        self._files = files
        self._client = client
        self._locks = contextlib.ExitStack()
        self._locked: tuple[LoginFile, str] | None = None

    def read(self) -> Tokens:
        found = self._find()
        return Tokens(access=found[1].access, expiry=found[1].expiry) if found else Tokens()

    def lock(self) -> Tokens:
        if (found := self._find()) is None:
            return Tokens()
        file, login = found
        self._locks.enter_context(file.locked(login.key))
        self._locked = file, login.key
        return self._tokens(file)  # whoever held the lock may have refreshed it

    def unlock(self) -> None:
        self._locked = None
        self._locks.close()

    def save(self, issued: SaveLogin) -> Tokens:
        if self._locked is None:
            raise PermissionError(errno.EACCES, "the login is not locked")
        file, key = self._locked
        file.renew(key, Issued(issued.access, issued.refresh, issued.lifetime))
        return self._tokens(file)

    def _find(self) -> tuple[LoginFile, Login] | None:
        for file in self._files:
            if login := file.find(self._label, self._url):
                return file, login
        return None

    def _tokens(self, file: LoginFile) -> Tokens:
        if (login := file.find(self._label, self._url)) is None:
            return Tokens()
        client, registered = login.client, self._client
        if client.id in ("", registered.client_id) and not client.secret:
            client = client._replace(id=registered.client_id, secret=registered.client_secret)
        return Tokens(
            access=login.access,
            refresh=login.refresh,
            expiry=login.expiry,
            is_writable=os.access(file.path, os.W_OK),
            client=client,
        )
