"""The files that hold OAuth logins to MCP servers: each agent's, and enforcer's own.

A refresh token may be good only once. So a login is never copied: it is refreshed where it lies,
under the locks that its agent takes.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from enforcer import rootless
from enforcer.config import agent_settings
from enforcer.config.agent_settings import Document
from enforcer.config.mcp_dialects import LoginFormat
from enforcer.config.mcp_oauth import Client, Issued
from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.user.lib.planning import login_files
from enforcer.user.lib.planning.provenance import is_present, trusted_file

VERSION = 1
_OWN_FORMAT = LoginFormat(
    file="mcp-logins.json",
    table="logins",
    url="url",
    access="access_token",
    refresh="refresh_token",
    expires="expires_at",
    client_id="client_id",
    client_secret="client_secret",
    client_method="client_method",
    issuer=["issuer"],
    token_url="token_url",
    resource="resource",
)
_WRITE_LOCK_SECONDS = 5


class Login(NamedTuple):
    key: str  # of its entry
    access: str
    refresh: str
    expiry: float | None
    client: Client


class LoginFile(NamedTuple):
    """Its methods raise EnforcerError or OSError."""

    directory: str
    format: LoginFormat

    @property
    def path(self) -> str:
        return f"{self.directory}/{self.format.file}"

    def find(self, label: str, url: str) -> Login | None:
        """A token goes only to the address that it was issued for."""
        keys, document = self.format, self._load()
        found = [
            self._login(key, entry, document)
            for key, entry in self._entries(document).items()
            if _text(entry, keys.url).rstrip("/") == url.rstrip("/")
            and (keys.name is None or _text(entry, keys.name) == label)
            and _text(entry, keys.access)
        ]
        return max(found, key=lambda login: login.expiry or 0, default=None)

    @contextlib.contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Raises BlockingIOError while another run, or the agent outside, is refreshing."""
        name = re.sub(r"[^A-Za-z0-9]", "_", key)
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        own = self.format.refresh_lock and self.format.refresh_lock.format(name=name, sha256=digest)
        with login_files.locked_directory(self.directory), self._agents_lock(own):
            yield

    def renew(self, key: str, issued: Issued) -> None:
        with contextlib.ExitStack() as held:
            # Past the deadline it is saved anyway, since the old token is spent.
            deadline = time.monotonic() + _WRITE_LOCK_SECONDS
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    held.enter_context(self._agents_lock(self.format.write_lock))
                    break
                time.sleep(0.02)
            document = self._load()
            if (entry := self._entries(document).get(key)) is not None:  # else: logged out
                _set_tokens(entry, self.format, issued)
                login_files.overwrite(os.path.realpath(self.path), document)

    def _load(self) -> Any:
        if not is_present(self.path):
            return {}
        try:
            content = agent_settings.read(trusted_file(self.path))
            document = json.loads(content.strip() or b"{}")
        except (ValueError, RecursionError):
            raise EnforcerError(f"{quoted(self.path)} is not valid JSON") from None
        is_own = self.format is _OWN_FORMAT and isinstance(document, dict)
        if is_own and document.get("version", VERSION) != VERSION:
            raise EnforcerError(f"{quoted(self.path)} is from a newer enforcer; upgrade this one")
        return document

    def _entries(self, document: Any) -> dict[str, Document]:
        table = agent_settings.get(document, self.format.table) if self.format.table else document
        if isinstance(table, list):
            table = {_text(entry, self.format.name): entry for entry in table}
        pairs = table.items() if isinstance(table, dict) else ()
        return {key: entry for key, entry in pairs if isinstance(entry, dict)}

    def _login(self, key: str, entry: Document, document: Any) -> Login:
        keys = self.format
        clients = agent_settings.get(document, keys.clients) if keys.clients else None
        registered = clients.get(key) if isinstance(clients, dict) else None
        expires = agent_settings.get(entry, keys.expires)
        client = Client(
            id=_text(entry, keys.client_id),
            secret=_text(entry, keys.client_secret) or _text(registered, keys.client_secret),
            method=_text(entry, keys.client_method),
            issuer=next(filter(None, (_text(entry, each) for each in keys.issuer)), ""),
            token_url=_text(entry, keys.token_url),
            resource=_text(entry, keys.resource),
        )
        expiry = expires / 1000 if type(expires) in (int, float) and expires else None
        return Login(key, _text(entry, keys.access), _text(entry, keys.refresh), expiry, client)

    @contextlib.contextmanager
    def _agents_lock(self, name: str | None) -> Iterator[None]:
        path = f"{self.directory}/{name}"
        if name is None:
            yield
        elif self.format.lock_kind == "directory":
            with login_files.lock_by_mkdir(path):
                yield
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield


class OwnLogins(LoginFile):
    """What `enforcer mcp login` keeps. No grant reaches that directory."""

    @classmethod
    def of(cls, home: str) -> "OwnLogins":
        return cls(rootless.state_directory(home), _OWN_FORMAT)

    def add(self, url: str, client: Client, issued: Issued) -> None:
        entry = {
            "url": url,
            "client_id": client.id,
            "client_secret": client.secret,
            "client_method": client.method,
            "issuer": client.issuer,
            "token_url": client.token_url,
            "resource": client.resource,
        }
        _set_tokens(entry, self.format, issued)
        self._replace_entry(url, entry)

    def remove(self, url: str) -> None:
        self._replace_entry(url, None)

    def _replace_entry(self, url: str, entry: Document | None) -> None:
        os.makedirs(self.directory, 0o700, exist_ok=True)
        with login_files.locked_directory(self.directory, wait=True):
            entries = self._entries(self._load()) | {url.rstrip("/"): entry}
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600))
            logins = {key: each for key, each in entries.items() if each}
            login_files.overwrite(self.path, {"version": VERSION, "logins": logins})


def _set_tokens(entry: Document, keys: LoginFormat, issued: Issued) -> None:
    expires = issued.lifetime and int((time.time() + issued.lifetime) * 1000)
    changes = {keys.access: issued.access, keys.expires: expires}
    for key, value in (
        changes | ({keys.refresh: issued.refresh} if issued.refresh else {})
    ).items():
        above, _, name = key.rpartition(".")
        table = agent_settings.get(entry, above) if above else entry
        if value:
            table[name] = value
        else:
            table.pop(name, None)


def _text(entry: Any, key: str | None) -> str:
    value = key and agent_settings.get(entry, key)
    return value if isinstance(value, str) else ""
