"""Which paths are protected: by name, by lying in a git directory, or by being pointed to.

Going by name needs no search, and covers files that do not exist yet. What links and git settings
point to is found by survey.py, and comes here as facts. Facts are only ever added.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from enforcer.guard import gitfiles, names
from enforcer.guard.names import EXEMPT, OWN_PREFIX, Names
from enforcer.paths import is_within, lineage
from enforcer.text import quoted

_GIT_NAMES = frozenset({"hooks", *gitfiles.VETTED})
_GIT_HOOK = "git runs its hooks"
GIT_FILE = "git obeys it"
_IN_GIT = "git writes through a link in its own directory"
LEADS_ON = "the link decides what a protected name below it means"
INTO_EXEMPT = "the link leads among installed packages, where settings are not held"

Exists = Callable[[str], bool]


class Protection(NamedTuple):
    anchor: str  # the protected file or directory; a grant that lies within it names the path
    reason: str
    is_strict: bool = False  # never held, only refused


class Fact(NamedTuple):
    """What a survey found.

    held, strict   the path is obeyed
    leading        a link or a directory put at the path would decide what is obeyed
    opened         the path is among installed packages, but a link leads there from outside
    twin           the inode, as `device:number`, has a protected name and another one too
    everywhere     the user's own git settings name this path relative to every checkout
    promisor       git fetches from the remote of this name unasked
    """

    kind: Literal["held", "strict", "leading", "opened", "twin", "everywhere", "promisor"]
    path: str
    reason: str = ""
    # A relative pointer at `source` leads here, and means the same while `reach` stays whole.
    source: str = ""
    reach: str = ""


class Rules:
    def __init__(
        self, project: str, strict: Sequence[str], held: Sequence[str], exists: Exists
    ) -> None:
        self.facts: dict[Fact, None] = {}
        self.twins: dict[str, str] = {}
        self._project = project
        self._exists = exists
        self._strict = Names([*names.OWN, *strict])
        self._held = Names([*names.HELD, *held])
        self.telling = self._strict.parts | self._held.parts | _GIT_NAMES
        # All three are case-folded, since the file system may be.
        self._pins: dict[str, Fact] = {}
        self._leading: set[str] = set()
        self._opened: set[str] = set()
        self._last: tuple[str, list[Protection]] | None = None

    def add(self, facts: Iterable[Fact]) -> list[Fact]:
        """Returns those that are new."""
        new = [fact for fact in dict.fromkeys(facts) if fact not in self.facts]
        for fact in new:
            self.facts[fact], folded = None, fact.path.casefold()
            if fact.kind == "strict" or (fact.kind == "held" and folded not in self._pins):
                self._pins[folded], self._last = fact, None
            if fact.kind == "opened":
                self._opened.add(folded)
            if fact.kind == "twin":
                self.twins[fact.path] = fact.reason
            if fact.kind in ("held", "strict", "leading", "opened"):
                self._leading.update(lineage(folded))
        return new

    def supposing(self, facts: Iterable[Fact], exists: Exists) -> "Rules":
        """The rules as they would be after a change."""
        other = copy.copy(self)
        other.facts, other.twins, other._pins = {**self.facts}, {**self.twins}, {**self._pins}
        other._leading, other._opened, other._exists = {*self._leading}, {*self._opened}, exists
        other.add(facts)
        return other

    def of_kind(self, kind: str) -> list[Fact]:
        return [fact for fact in self.facts if fact.kind == kind]

    def protection(self, path: str, link: str | None = None) -> Protection | None:
        """`link`: the path is to be a link with this target."""
        folded = path.casefold()
        found = [*self._pinned(path, folded), *self._named(path, folded)]
        if link is not None:
            found += [Protection(path, LEADS_ON, is_strict) for _, is_strict in self.below(path)]
            if self.leads_on(path):
                found.append(Protection(path, LEADS_ON))
            if link != gitfiles.LINK_PROBE and self.in_repository(path):
                found.append(Protection(path, _IN_GIT))
            if self.enters_exempt(path, link):
                found.append(Protection(path, INTO_EXEMPT))
        return max(found, key=self._weight) if found else None

    def below(self, path: str) -> Iterator[tuple[str, bool]]:
        """What would be obeyed below a link at this path, and whether strictly protected."""
        folded = path.casefold()
        if not self.is_exempt(path):
            for group in (self._strict, self._held):
                for rest in group.after(folded.rpartition("/")[2]):
                    yield rest, group is self._strict
        for pinned, fact in self._pins.items() if folded in self._leading else ():
            if pinned.startswith(folded + "/"):
                yield fact.path.split("/", path.count("/") + 1)[-1], fact.kind == "strict"

    def leads_on(self, path: str) -> bool:
        """Whether a directory or a link at this path decides what some protected name means."""
        folded = path.casefold()
        return folded in self._leading or folded.endswith("/.git") or any(self.below(path))

    def is_exempt(self, path: str) -> bool:
        parts = path.casefold().split("/")
        return self._exempt_from(parts) < len(parts)

    def enters_exempt(self, path: str, link: str) -> bool:
        """By its words alone, so that no later change along its way can make it so."""
        words = [word for word in link.casefold().split("/") if word not in ("", ".")]
        turns_back = ".." in words[sum(1 for word in words if word == "..") :]
        is_near = turns_back or not EXEMPT.isdisjoint([*words, *path.casefold().split("/")])
        return is_near and not self.is_exempt(path)

    def is_repository(self, directory: str) -> bool:
        return directory.casefold().endswith("/.git") or any(
            all(self._exists(f"{directory}/{name}") for name in shape) for shape in gitfiles.SHAPES
        )

    def in_repository(self, path: str) -> bool:
        return any(map(self.is_repository, lineage(path.rpartition("/")[0])))

    def pointers_in(self, directory: str) -> list[Fact]:
        if directory.casefold() not in self._leading:
            return []
        return [fact for fact in self.facts if fact.reach and is_within(fact.source, directory)]

    def _weight(self, protection: Protection) -> tuple[bool, bool]:
        """`write ./` names a protected directory around the project, but not those in it."""
        return not is_within(self._project, protection.anchor), protection.is_strict

    def _pinned(self, path: str, folded: str) -> list[Protection]:
        directory = path.rpartition("/")[0]
        if self._last is None or self._last[0] != directory:
            above = (self._pin_at(step, step.casefold()) for step in lineage(directory))
            self._last = directory, list(filter(None, above))
        inherited = self._last[1]
        if inherited and gitfiles.is_sample(path):
            inherited = [each for each in inherited if each.is_strict]
        own = self._pin_at(path, folded)
        return [*inherited, own] if own else inherited

    def _pin_at(self, path: str, folded: str) -> Protection | None:
        fact = self._pins.get(folded)
        return Protection(path, fact.reason, fact.kind == "strict") if fact else None

    def _named(self, path: str, folded: str) -> Iterator[Protection]:
        if "/" + OWN_PREFIX in folded:
            yield Protection(path, "it is enforcer's own", is_strict=True)
        parts = folded.split("/")
        if self.telling.isdisjoint(parts):
            return
        spelled = path.split("/")
        for at, name in enumerate(parts):
            if name in _GIT_NAMES and (reason := self._git_role(spelled, at, name)):
                yield Protection("/".join(spelled[: at + 1]), reason)
        for group in (self._strict, self._held):
            for found in group.find(parts, before=self._exempt_from(parts)):
                reason = f"tools outside the run obey {quoted('/'.join(parts[found]))}"
                yield Protection("/".join(spelled[: found.stop]), reason, group is self._strict)

    def _git_role(self, spelled: list[str], at: int, name: str) -> str | None:
        above, below = "/".join(spelled[:at]), spelled[at + 1 :]
        if name == "hooks":
            is_unused = len(below) == 1 and below[0].endswith(".sample")
            return _GIT_HOOK if not is_unused and self.is_repository(above) else None
        is_obeyed = not below and (name not in gitfiles.CONFIGS or self.is_repository(above))
        return GIT_FILE if is_obeyed else None

    def _exempt_from(self, parts: list[str]) -> int:
        """The index of the part below which names do not count, or one past the end."""
        if EXEMPT.isdisjoint(parts):
            return len(parts)
        above = lineage("/".join(parts)) if self._opened else ()
        start = next((step.count("/") + 1 for step in above if step in self._opened), 0)
        return next((at for at in range(start, len(parts)) if parts[at] in EXEMPT), len(parts))
