"""The step that restores one path, and the obstacles that can block it."""

from enum import StrEnum
from typing import NamedTuple

from enforcer.user.lib.undo.store import FileState

TEMP_PREFIX = ".enforcer-undo-"  # of a file that is being restored


class Obstacle(StrEnum):
    CHANGED = "changed since the run"
    UNSURE = "it may have changed since the run was cut short"
    SHARED = "another run changed it too"
    NOT_KEPT = "its old content was not kept"
    ONLY_COPY = "it is what remains of a file that cannot be restored"
    OCCUPIED = "it holds files that stay"
    REPOSITORY = "someone else has used this repository"
    UNREACHABLE = "it cannot be reached"


FORCEABLE = (Obstacle.CHANGED, Obstacle.UNSURE, Obstacle.SHARED)


class ContentSource(NamedTuple):
    """A file that has some old content."""

    path: str
    is_stored: bool  # else it is among the user's files
    length: int | None = None  # if the content is only its first part


class Step(NamedTuple):
    path: str
    before: FileState | None
    now: FileState | None
    source: ContentSource | None = None
    obstacle: Obstacle | None = None
    other_run: str = ""  # for SHARED
    repository: str = ""  # the git directory that it stays with

    @property
    def verb(self) -> str:
        return "remove" if self.before is None else "restore" if self.now else "recreate"

    @property
    def is_adjustment(self) -> bool:
        """Whether the file has its old content, and lacks only its mode, time or attributes."""
        return self.source == ContentSource(self.path, is_stored=False)

    @property
    def is_in_place(self) -> bool:
        """Whether the inode itself must be rewritten, so that its other hard links are restored
        too."""
        before, now = self.before, self.now
        if not (before and now and before.is_regular and now.is_regular):
            return False
        return before.identity == now.identity and 1 < now.links <= before.links

    @property
    def needs_clearing(self) -> bool:
        """Whether what is there must go, since no rename can replace it."""
        before, now = self.before, self.now
        return now is not None and (before is None or before.is_directory != now.is_directory)

    def blocked_by(self, obstacle: Obstacle) -> "Step":
        return self._replace(obstacle=self.obstacle or obstacle)
