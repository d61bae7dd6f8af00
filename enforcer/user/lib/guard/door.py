"""The door: the one check that every change to the host's files passes. It returns a dirfd.

The broker's own root is read-only, so code that skipped the door would get EROFS. The door checks
each change again, against the user's own grant and not a narrower copy made in the run.
"""

import errno
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from enforcer.authority.denials import ONLY_OUTSIDE
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import escape, has_wildcard
from enforcer.authority.selections import as_flag
from enforcer.paths import is_within, lineage, moved
from enforcer.text import quoted
from enforcer.user.lib.guard import exposure, gitfiles, masks
from enforcer.user.lib.guard.content import Content
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.exposure import Affected, Exposure
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import HoldTable, Removed, inode_key
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.rules import Protection

_MAX_CAPTURED = 1000


class Authorization(NamedTuple):
    """What a verdict of the monitor allowed, in the form that the door checks."""

    scope: str  # the one path, or the tree, that may change
    origins: Sequence[str] = ()  # the user's own patterns, from which the grant derives
    is_standing: bool = False

    def covers(self, path: str) -> bool:
        return is_within(path, self.scope) if self.is_standing else path == self.scope

    def is_explicit_for(self, protection: Protection) -> bool:
        """Whether the user's grant names this protected path, rather than merely containing it."""
        anchor = escape(protection.anchor) + "/"
        # A run can make a repository around `src/hooks/`, so there only a file's own grant counts.
        origins = (
            filter(_is_one_file, self.origins) if protection.is_inconspicuous else self.origins
        )
        return any(KINDS["path"].includes(anchor, origin) for origin in origins)


def _is_one_file(pattern: str) -> bool:
    return not (pattern.endswith("/") or has_wildcard(pattern))


class ChangeKind(Enum):
    WRITE = auto()  # make, replace, open, link to or chmod a file whose content is unchecked
    REMOVE = auto()
    DIRECTORY = auto()  # make one, or change its attributes


class DirectoryMove(NamedTuple):
    """A directory is renamed to the path."""

    source: str
    origins: Sequence[str] = ()  # of the grant at that end


Change = ChangeKind | DirectoryMove | Content


class Door:
    def __init__(self, root: int, guard: Guard, held: HoldTable | None = None) -> None:
        """`root` is the only writable descriptor of the host that the process has."""
        # Holds an exposed file. If it is unset, a change that exposes one is refused.
        self.capture: Callable[[Affected, Authorization], None] | None = None
        self.secrets_below: Callable[[str], Sequence[str]] = lambda _: ()
        self.require_unmoved: Callable[[str], None] = lambda _: None
        self._root = root
        self._guard = guard
        self._held = held
        self._project_git: dict[str, Sequence[ChangeKind] | None] | None = None

    def enter(self, path: str, auth: Authorization, change: Change) -> Dirent:
        """Raises Refusal, or returns the entry at which to make this change.

        The caller closes it.
        """
        if not auth.covers(path):
            raise OSError(errno.EACCES, f"no grant covers {quoted(path)}")
        dirent = Dirent.at(self._root, path, is_host=True)
        try:
            self.require_unmoved(path)
            self._check(dirent, auth, change)
        except BaseException:
            dirent.close()
            raise
        return dirent

    def missing_directories(self, directory: str, origins: Sequence[str]) -> Iterator[Dirent]:
        """Yields the entry of each missing directory on the way, for the caller to create."""
        for step in reversed(list(lineage(directory))):
            if not self._guard.exists(step):
                with self.enter(step, Authorization(step, origins), ChangeKind.DIRECTORY) as dirent:
                    yield dirent

    def _check(self, dirent: Dirent, auth: Authorization, change: Change) -> None:
        path, guard = dirent.path, self._guard
        content = change if isinstance(change, Content) else None
        protection = guard.protection(path, content and content.target)
        self._check_hidden(path, change)
        self._check_project_git(path, auth, change)
        if change is ChangeKind.WRITE:
            masks.refuse_storing(path)
        is_named = protection is not None and auth.is_explicit_for(protection)
        if protection and not is_named:
            self._require_harmless(path, auth, change, protection)
        if change is ChangeKind.WRITE and guard.rules.hard_links:
            self._check_hard_links(dirent, auth)
        source = change.source if isinstance(change, DirectoryMove) else ""
        if change is not ChangeKind.REMOVE and (
            making := exposure.of_create(guard, path, content, source)
        ):
            self._hold_or_refuse(making, path, auth, auth)
        if isinstance(change, DirectoryMove):
            moving = exposure.of_rename(guard, change.source, path)
            known = {each.path for each in moving.exposed}
            carried = self._unapproved_in_move(change.source, path)
            moving.exposed.extend(each for each in carried if each.path not in known)
            self._hold_or_refuse(moving, path, auth, Authorization(change.source, change.origins))
        if protection and self._held and (content or change is ChangeKind.WRITE):
            self._held.note_judged(path, is_named)

    def _unapproved_in_move(self, old: str, new: str) -> Iterator[Affected]:
        """The protected files in a renamed directory that must be held at their new path.

        Those are the ones that a grant allowed only at the old path, and any that would take the
        place of one that the user had.
        """
        had, judged = (self._held.original_paths, self._held.judged) if self._held else ({}, {})
        replaced = set(had.values())
        for path in sorted(each for each in {*had, *judged} if is_within(each, old)):
            arrival = moved(path, old, new)
            if judged.get(path) or (arrival in replaced and had.get(path) != arrival):
                is_direct = not self._guard.host.follow("/", os.path.dirname(path)).links
                found = self._guard.rules.protection(path) if is_direct else None
                if found and self._guard.exists(path) and not self._guard.host.is_directory(path):
                    yield Affected(path, found._replace(anchor=moved(found.anchor, old, new)))

    def _require_harmless(
        self, path: str, auth: Authorization, change: Change, protection: Protection
    ) -> None:
        problem: str | None = protection.reason
        if protection.is_strict:
            pass
        elif change is ChangeKind.DIRECTORY or isinstance(change, DirectoryMove):
            # A directory has no content, and the files that a move brings are checked next.
            problem = None
        elif auth.is_standing and change is ChangeKind.REMOVE:
            problem = None
        elif auth.is_standing and isinstance(change, Content):
            was = self._held.removed.get(path) if self._held else None
            is_back = was is not None and was.fingerprint == change.fingerprint
            problem = None if is_back else self._guard.objection(path, change)
        if problem:
            raise _protected(path, problem, change)

    def _hold_or_refuse(
        self, found: Exposure, path: str, auth: Authorization, source: Authorization
    ) -> None:
        """Holds the files that a change exposes, or refuses the change if they cannot be held."""
        exposed = [each for each in found.exposed if not auth.is_explicit_for(each.protection)]
        withdrawn = [
            each for each in found.withdrawn if not source.is_explicit_for(each.protection)
        ]
        is_few = sum(not each.protection.shape for each in exposed) <= _MAX_CAPTURED
        may_hold = auth.is_standing and self.capture and is_few
        for each in (*exposed, *withdrawn):
            if each.protection.is_strict or not may_hold:
                raise _affects(path, each)
        if beyond := next((each for each in exposed if not auth.covers(each.path)), None):
            raise _affects_beyond_tree(path, beyond)
        for each in exposed:
            if self.capture:
                self.capture(each, auth)
        if self._held:
            for each in withdrawn:
                self._held.note_removed(each.path, Removed(None))
            for each in found.exposed:
                self._held.note_judged(each.path, auth.is_explicit_for(each.protection))
        self._guard.add_facts(found.facts)

    def _check_hidden(self, path: str, change: Change) -> None:
        if self._guard.is_secret(path):
            raise Refusal(path, "hidden", f"{quoted(path)} is hidden from this run", _READ_REMEDY)
        # Hiding goes by path, so the next run would look for them where they were.
        for secret in (
            self.secrets_below(change.source) if isinstance(change, DirectoryMove) else ()
        ):
            cause = f"a directory cannot be moved while it holds the hidden {quoted(secret)}"
            raise Refusal(path, "hidden", cause, "that can be done only outside a run")

    def _check_hard_links(self, dirent: Dirent, auth: Authorization) -> None:
        rules, status = self._guard.rules, dirent.status()
        if status is None or status.st_nlink == 1:
            return
        for other_name in rules.hard_links.get(inode_key(status), ()):
            if not auth.is_explicit_for(rules.protection(other_name) or Protection(other_name, "")):
                cause = (
                    f"{quoted(dirent.path)} is a hard link to the protected {quoted(other_name)}"
                )
                remedy = "remove this name first, or use a copy"
                raise Refusal(dirent.path, "protected", cause, remedy)

    def _check_project_git(self, path: str, auth: Authorization, change: Change) -> None:
        """The next run finds its project by this `.git`, and the user's git its settings."""
        if self._project_git is None:
            self._project_git = _project_git_paths(self._guard)
        kinds = self._project_git.get(path.casefold(), ())
        is_refused = (kinds is None or change in kinds) and change is not ChangeKind.DIRECTORY
        if is_refused and change is not ChangeKind.REMOVE:
            is_refused = not auth.is_explicit_for(Protection(path, ""))
        if isinstance(change, DirectoryMove):
            is_refused |= any(is_within(own, change.source.casefold()) for own in self._project_git)
        if is_refused:
            cause = f"changing {quoted(path)} would remove or redirect the project's own .git"
            raise Refusal(path, "protected", cause, "that can be done only outside a run")


_READ_REMEDY = "from outside the sandbox, start a new run with a `read` grant that names it"


def _project_git_paths(guard: Guard) -> dict[str, Sequence[ChangeKind] | None]:
    """Maps each path to the kinds of change that are refused there. None means all of them."""
    project, host = guard.policy.project, guard.host
    if project is None or not guard.exists(f"{project}/.git"):
        return {}
    route = host.follow(project, ".git")
    fixed = [f"{project}/.git", *route.links, route.real]
    if pointer := (host.content(route.real) or Content(0, b"")).data:
        route = host.follow(project, gitfiles.pointed_to(pointer))
        fixed += [*route.links, route.real]
    own: dict[str, Sequence[ChangeKind] | None] = dict.fromkeys([*fixed, f"{route.real}/commondir"])
    own |= {f"{route.real}/{name}": [ChangeKind.REMOVE] for name in ("HEAD", "config")}
    return {path.casefold(): kinds for path, kinds in own.items()}


def _protected(path: str, problem: str, change: Change) -> Refusal:
    selection = write_selection(
        path + "/" * (change is ChangeKind.DIRECTORY or type(change) is DirectoryMove)
    )
    cause = f"you have not allowed writing {quoted(path)}, which is protected: {problem}"
    remedy = f"allow it from outside the sandbox with {as_flag(selection)}"
    if change is ChangeKind.REMOVE:
        return Refusal(path, "protected", cause, ONLY_OUTSIDE)
    return Refusal(path, "protected", cause, remedy, selection, problem)


def write_selection(path: str) -> str:
    return f"write {shlex.quote(escape(path))}"


def _affects_beyond_tree(path: str, other: Affected) -> Refusal:
    cause = f"a change at {quoted(path)} would make tools obey {quoted(other.path)}"
    cause += ", which lies outside the tree that allows the change"
    return Refusal(path, "protected", cause, "copy the file there instead")


def _affects(path: str, other: Affected) -> Refusal:
    cause = f"a change at {quoted(path)} would decide whether tools obey {quoted(other.path)}"
    remedy = "change the files one by one, under a tree grant with no uses= or a grant of their own"
    return Refusal(path, "protected", cause, remedy)
