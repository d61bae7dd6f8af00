"""Reads one secret from `login`, `env:VARIABLE` or `file:PATH`. No error here quotes it."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.config.credentials import LOGIN, SOURCE
from enforcer.config.files import resolve_links
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import Scopes
from enforcer.kernel.files import open_unlinked
from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import reporting_os_errors, trusted_file
from enforcer.user.planner import host_logins

MAX_LENGTH = 16 * 1024


class Found(NamedTuple):
    secret: bytes
    origin: str  # for the user and the journal
    user: str = ""  # if the secret is a password from git's helper
    variable: str | None = None
    files: Sequence[str] = ()
    notices: Sequence[str] = ()


class SourceReader(NamedTuple):
    """Where the user stood when they named a source."""

    environment: Mapping[str, str]
    dirs: LaunchDirs
    scopes: Scopes
    forbidden: Sequence[str]
    run_project: str | None = None  # where that was not the launch

    def read(self, scope: str, source: str) -> Found:
        if source == LOGIN:
            return self._login(scope)
        kind, _, where = (part.strip() for part in source.partition(":"))
        if kind == "env":
            if where not in self.environment:
                raise EnforcerError(
                    f"the variable for {quoted(scope)} is not set; export it, and write its "
                    "name after 'env:' with no '$'"
                )
            secret = checked(os.fsencode(self.environment[where]), scope)
            return Found(secret, f"${where}", variable=where)
        where = self.dirs.home + where[1:] if where.startswith("~/") else where
        file = trusted_file(path := os.path.join(self.dirs.cwd, where))
        self._require_no_link_of_a_project(path)
        return Found(checked(_read(file, self.forbidden), scope), quoted(file), files=[file])

    def _require_no_link_of_a_project(self, path: str) -> None:
        """With one, a clone would choose which of the user's files is sent."""
        projects = [each for each in (self.dirs.untrusted_root, self.run_project) if each]
        with reporting_os_errors():
            resolved = resolve_links(path)
        for link in resolved.links:
            if any(is_within(link, project) for project in projects):
                raise EnforcerError(
                    f"the project's link {quoted(link)} cannot choose a credential; if you mean "
                    f"{quoted(resolved.real)}, name that"
                )

    def _login(self, scope: str) -> Found:
        if (site := self.scopes.site(scope)) is None:
            raise EnforcerError(
                f"{quoted(scope)} is no git host, so it has no login; use env:VARIABLE or file:PATH"
            )
        login, notices = host_logins.find(
            site, self.scopes, self.environment, self.dirs, self.run_project
        )
        # A password goes out in base64, so it can have spaces and accents.
        both = f"{login.user}:{login.secret}"
        if login.user and both.isprintable() and len(both) <= MAX_LENGTH:
            secret = login.secret.encode()
        else:
            checked(os.fsencode(both), scope)
            secret = checked(os.fsencode(login.secret), scope)
        return Found(secret, login.origin, login.user, login.variable, login.files, notices)


def split(text: str) -> tuple[str, str]:
    """The name and the source in NAME=SOURCE."""
    name, _, source = (part.strip() for part in text.partition("="))
    if not (name and SOURCE.fullmatch(source)):
        raise EnforcerError(
            "write NAME=login, NAME=env:VARIABLE or NAME=file:PATH, never the value itself"
        )
    return name, source


def _read(path: str, forbidden: Sequence[str]) -> bytes:
    if any(is_within(path, directory) for directory in (*forbidden, "/proc", "/dev/fd")):
        raise EnforcerError(f"{quoted(path)} cannot hold a credential; use a plain file or env:")
    root = os.open("/", os.O_PATH)
    try:
        # The links on the way were checked, and no other may have come since.
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
        with open(open_unlinked(root, path, flags), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise EnforcerError(f"{quoted(path)} is not a plain file")
            return file.read(MAX_LENGTH + 1)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise EnforcerError(f"cannot read {quoted(path)}: {cause}") from None
    finally:
        os.close(root)


def checked(content: bytes, scope: str) -> bytes:
    secret = content.removeprefix(b"\xef\xbb\xbf").strip()
    if not secret:
        raise EnforcerError(f"the value for {quoted(scope)} is empty")
    if len(content) > MAX_LENGTH or not re.fullmatch(rb"[ -~]+", secret):
        raise EnforcerError(
            f"the value for {quoted(scope)} is not one line of ASCII, {MAX_LENGTH} bytes at most"
        )
    return secret
