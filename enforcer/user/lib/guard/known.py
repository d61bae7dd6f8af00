"""The content that the user already had at each protected name of a project.

It was on the host while no run could have put it there, or the user accepted it. Each project has
one file, of lines `[name, fingerprint]`, where the name is relative to the project.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable

from enforcer.paths import is_within
from enforcer.user.lib.guard.content import Content

_COMMITTED = "//committed"  # a suffix that no path can have


class KnownContent:
    def __init__(self, directory: int, project: str) -> None:
        """`directory` is the user's own, in the state directory."""
        self._directory = directory
        self._project = project.rstrip("/")
        self._file = f"known-{hashlib.sha256(os.fsencode(project)).hexdigest()[:32]}.v1.log"
        self._names: dict[str, set[str]] | None = None  # by fingerprint

    def has(self, path: str, content: Content) -> bool:
        return bool(self.originals(path, content))

    def originals(self, path: str, content: Content) -> list[str]:
        """The paths where the user had this content.

        A nested copy, such as a worktree, shares names.
        """
        names = self._load().get(content.fingerprint, ()) if content.is_whole else ()
        inside = path.removeprefix(self._project) if is_within(path, self._project) else ""
        found = (name for name in names if path == name or inside.endswith("/" + name))
        return [os.path.join(self._project, name) for name in found]

    def add(self, files: Iterable[tuple[str, Content]]) -> None:
        lines = []
        for path, content in files:
            if content.is_whole and path not in self.originals(path, content):
                inside = is_within(path, self._project)
                name = path.removeprefix(self._project + "/") if inside else path
                self._load().setdefault(content.fingerprint, set()).add(name)
                lines.append("\n" + json.dumps([name, content.fingerprint]))
        if lines:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            with open(os.open(self._file, flags, 0o600, dir_fd=self._directory), "w") as file:
                os.fchmod(file.fileno(), 0o600)  # whatever the umask
                file.write("".join(lines))

    def add_committed(self, path: str, content: Content) -> None:
        """A hidden file's content that a run could read in git, or wrote itself."""
        self.add([(path, content), (path + _COMMITTED, content)])

    def is_committed(self, path: str, content: Content) -> bool:
        return self.has(path + _COMMITTED, content)

    def invalidate(self) -> None:
        """Drops the cache, since another process may have added to the file."""
        self._names = None

    def _load(self) -> dict[str, set[str]]:
        if self._names is None:
            names: dict[str, set[str]] = {}
            with (
                contextlib.suppress(FileNotFoundError),
                open(os.open(self._file, os.O_RDONLY, dir_fd=self._directory), "rb") as file,
            ):
                for line in file:
                    with contextlib.suppress(ValueError):  # a torn line: that content is held again
                        name, fingerprint = json.loads(line)
                        names.setdefault(fingerprint, set()).add(name)
            self._names = names
        return self._names
