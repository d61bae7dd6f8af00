"""The one door. Every change to the host's files is made through a descriptor that it hands out.

The broker's own root is read-only, so a route that skipped the door would get EROFS. The door
judges each change afresh, against the user's own grant and not a narrower copy made in the run.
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
from enforcer.user.lib.guard.exposure import Affected, Exposure
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.held import HeldFiles, Removed, inode_key
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.rules import Protection
from enforcer.user.lib.guard.site import Site

_MAX_CAPTURED = 1000


class Warrant(NamedTuple):
    """What a verdict allowed. The gate issues these."""

    scope: str  # the one path, or the tree, that may change
    origins: Sequence[str] = ()  # the patterns that the user gave, from which it descends
    is_standing: bool = False

    def covers(self, path: str) -> bool:
        return is_within(path, self.scope) if self.is_standing else path == self.scope

    def names(self, protection: Protection) -> bool:
        anchor = escape(protection.anchor) + "/"
        # A run can make a repository around `src/hooks/`, so there only a file's own grant counts.
        origins = filter(_is_one_file, self.origins) if protection.is_casual else self.origins
        return any(KINDS["path"].includes(anchor, origin) for origin in origins)


def _is_one_file(pattern: str) -> bool:
    return not (pattern.endswith("/") or has_wildcard(pattern))


class Act(Enum):
    WRITE = auto()  # make, replace, open, link to or adjust a file whose bytes are not judged
    REMOVE = auto()
    DIRECTORY = auto()  # make or adjust one


class Arrive(NamedTuple):
    """A directory is renamed to the path."""

    source: str
    origins: Sequence[str] = ()  # of the grant at that end


Change = Act | Arrive | Content


class Door:
    def __init__(self, root: int, guard: Guard, held: HeldFiles | None = None) -> None:
        """`root` is the only writable descriptor of the host that the process has."""
        # Turns an exposed file into a held one. Without it, a change that exposes one is refused.
        self.capture: Callable[[Affected, Warrant], None] | None = None
        self.secrets_below: Callable[[str], Sequence[str]] = lambda _: ()
        self.require_unmoved: Callable[[str], None] = lambda _: None
        self._root = root
        self._guard = guard
        self._held = held
        self._own_git: dict[str, Sequence[Act] | None] | None = None

    def enter(self, path: str, warrant: Warrant, change: Change) -> Site:
        """Raises Refusal, or returns the place at which to make this change. Close it."""
        if not warrant.covers(path):
            raise OSError(errno.EACCES, f"no grant covers {quoted(path)}")
        site = Site.at(self._root, path, is_host=True)
        try:
            self.require_unmoved(path)
            self._judge(site, warrant, change)
        except BaseException:
            site.close()
            raise
        return site

    def missing_directories(self, directory: str, origins: Sequence[str]) -> Iterator[Site]:
        """The place of each directory that has to be made on the way, for the caller to make."""
        for step in reversed(list(lineage(directory))):
            if not self._guard.exists(step):
                with self.enter(step, Warrant(step, origins), Act.DIRECTORY) as site:
                    yield site

    def _judge(self, site: Site, warrant: Warrant, change: Change) -> None:
        path, guard = site.path, self._guard
        content = change if isinstance(change, Content) else None
        protection = guard.protection(path, content and content.target)
        self._keep_secrets(path, change)
        self._keep_own_git(path, warrant, change)
        if change is Act.WRITE:
            masks.refuse_storing(path)
        is_named = protection is not None and warrant.names(protection)
        if protection and not is_named:
            self._require_harmless(path, warrant, change, protection)
        if change is Act.WRITE and guard.rules.twins:
            self._keep_twins(site, warrant)
        if change is not Act.REMOVE and (making := exposure.of_making(guard, path, content)):
            self._settle(making, path, warrant, warrant)
        if isinstance(change, Arrive):
            moving = exposure.of_moving(guard, change.source, path)
            known = {each.path for each in moving.exposed}
            carried = self._carried_unasked(change.source, path)
            moving.exposed.extend(each for each in carried if each.path not in known)
            self._settle(moving, path, warrant, Warrant(change.source, change.origins))
        if protection and self._held and (content or change is Act.WRITE):
            self._held.note_judged(path, is_named)

    def _carried_unasked(self, old: str, new: str) -> Iterator[Affected]:
        """A directory keeps its protected files. Not those that a grant allowed only where they
        are, nor any that would take the place of one that the user had."""
        had, judged = (self._held.had, self._held.judged) if self._held else ({}, {})
        replaced = set(had.values())
        for path in sorted(each for each in {*had, *judged} if is_within(each, old)):
            arrival = moved(path, old, new)
            if judged.get(path) or (arrival in replaced and had.get(path) != arrival):
                is_direct = not self._guard.host.follow("/", os.path.dirname(path)).links
                found = self._guard.rules.protection(path) if is_direct else None
                if found and self._guard.exists(path) and not self._guard.host.is_directory(path):
                    yield Affected(path, found._replace(anchor=moved(found.anchor, old, new)))

    def _require_harmless(
        self, path: str, warrant: Warrant, change: Change, protection: Protection
    ) -> None:
        problem: str | None = protection.reason
        if protection.is_strict:
            pass
        elif change is Act.DIRECTORY or isinstance(change, Arrive):
            problem = None  # it holds no content; what an arrival brings is looked at next
        elif warrant.is_standing and change is Act.REMOVE:
            problem = None
        elif warrant.is_standing and isinstance(change, Content):
            was = self._held.removed.get(path) if self._held else None
            is_back = was is not None and was.fingerprint == change.fingerprint
            problem = None if is_back else self._guard.objection(path, change)
        if problem:
            raise _protected(path, problem, change)

    def _settle(self, found: Exposure, path: str, warrant: Warrant, source: Warrant) -> None:
        exposed = [each for each in found.exposed if not warrant.names(each.protection)]
        withdrawn = [each for each in found.withdrawn if not source.names(each.protection)]
        is_few = sum(not each.protection.shape for each in exposed) <= _MAX_CAPTURED
        may_hold = warrant.is_standing and self.capture and is_few
        for each in (*exposed, *withdrawn):
            if each.protection.is_strict or not may_hold:
                raise _affects(path, each)
        for each in exposed:
            if self.capture:
                self.capture(each, warrant)
        if self._held:
            for each in withdrawn:
                self._held.note_removed(each.path, Removed(None))
            for each in found.exposed:
                self._held.note_judged(each.path, warrant.names(each.protection))
        self._guard.learn(found.facts)

    def _keep_secrets(self, path: str, change: Change) -> None:
        if self._guard.is_secret(path):
            raise Refusal(path, "hidden", f"{quoted(path)} is hidden from this run", _SHOW)
        # Hiding goes by path, so the next run would look for them where they were.
        for secret in self.secrets_below(change.source) if isinstance(change, Arrive) else ():
            cause = f"a directory cannot be moved while it holds the hidden {quoted(secret)}"
            raise Refusal(path, "hidden", cause, "that can be done only outside a run")

    def _keep_twins(self, site: Site, warrant: Warrant) -> None:
        rules, status = self._guard.rules, site.status()
        if status is None or status.st_nlink == 1:
            return
        for twin in rules.twins.get(inode_key(status), ()):
            if not warrant.names(rules.protection(twin) or Protection(twin, "")):
                cause = f"{quoted(site.path)} is a hard link to the protected {quoted(twin)}"
                remedy = "remove this name first, or use a copy"
                raise Refusal(site.path, "protected", cause, remedy)

    def _keep_own_git(self, path: str, warrant: Warrant, change: Change) -> None:
        """The next run finds its project by this `.git`, and the user's git its settings."""
        if self._own_git is None:
            self._own_git = _own_git(self._guard)
        acts = self._own_git.get(path.casefold(), ())
        is_refused = (acts is None or change in acts) and change is not Act.DIRECTORY
        if is_refused and change is not Act.REMOVE:
            is_refused = not warrant.names(Protection(path, ""))
        if isinstance(change, Arrive):
            is_refused |= any(is_within(own, change.source.casefold()) for own in self._own_git)
        if is_refused:
            cause = f"changing {quoted(path)} would remove or redirect the project's own .git"
            raise Refusal(path, "protected", cause, "that can be done only outside a run")


_SHOW = "at launch, the user can show it with a `read` grant that names it"


def _own_git(guard: Guard) -> dict[str, Sequence[Act] | None]:
    """Each path, and the acts that are refused there. None stands for every change."""
    project, host = guard.setting.project, guard.host
    if project is None or not guard.exists(f"{project}/.git"):
        return {}
    route = host.follow(project, ".git")
    fixed = [f"{project}/.git", *route.links, route.real]
    if pointer := (host.content(route.real) or Content(0, b"")).data:
        route = host.follow(project, gitfiles.pointed_to(pointer))
        fixed += [*route.links, route.real]
    own: dict[str, Sequence[Act] | None] = dict.fromkeys([*fixed, f"{route.real}/commondir"])
    own |= {f"{route.real}/{name}": [Act.REMOVE] for name in ("HEAD", "config")}
    return {path.casefold(): acts for path, acts in own.items()}


def _protected(path: str, problem: str, change: Change) -> Refusal:
    selection = write_selection(path + "/" * (change is Act.DIRECTORY or type(change) is Arrive))
    cause = f"write {quoted(path)} is protected: {problem}"
    remedy = f"the user can allow it with {as_flag(selection)}"
    if change is Act.REMOVE:
        return Refusal(path, "protected", cause, ONLY_OUTSIDE)
    return Refusal(path, "protected", cause, remedy, selection, problem)


def write_selection(path: str) -> str:
    return f"write {shlex.quote(escape(path))}"


def _affects(path: str, other: Affected) -> Refusal:
    cause = f"a change at {quoted(path)} would decide whether tools obey {quoted(other.path)}"
    remedy = "change the files one by one, under a tree grant with no uses= or a grant of their own"
    return Refusal(path, "protected", cause, remedy)
