"""Which paths are protected: by name, by lying in a git directory, or by being pointed to.

Matching by name needs no scan, and covers files that do not exist yet. What links and git settings
point to is found by scan.py, and comes here as facts. Facts are only ever added.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from enforcer.paths import is_within, lineage
from enforcer.text import quoted
from enforcer.user.lib.guard import gitfiles, gitstate, names, python_imports
from enforcer.user.lib.guard.names import EXEMPT, OWN_PREFIX, NameList

_GIT_NAMES = frozenset({"hooks", *gitfiles.VETTED})
_GIT_HOOK = "git runs its hooks"
GIT_FILE = "git obeys it"
GIT_STATE = "git would act on it, and it is not known to be harmless"
_IN_GIT = "git writes through a link in its own directory"
REDIRECTS = "the link decides what a protected name below it means"
IMPORTED = "a git hook of yours would import it in place of its own program"
INTO_EXEMPT = "the link leads among installed packages, where settings are not held"

Exists = Callable[[str], bool]
FactKind = Literal[
    "held",
    "strict",
    "program",
    "leading",
    "opened",
    "twin",
    "everywhere",
    "hooks",
    "promisor",
    "module",
    "pattern",
]
PINNING = ("held", "strict", "program", "opened")


class Protection(NamedTuple):
    """One reason why a path is protected."""

    anchor: str  # the protected file or directory; a grant that lies within it names the path
    reason: str
    is_strict: bool = False  # never held, only refused
    shape: gitstate.Shape | None = None  # content of this shape is harmless
    is_by_name: bool = False  # protected by the path's text alone, which no run can affect
    is_inconspicuous: bool = (
        False  # a run could have caused it, and the name would not warn the user
    )


class Fact(NamedTuple):
    """What a scan found. The run log stores these kinds, and the fields by position.

    held, strict   the path is obeyed
    program        a file at the path would be run; what lies in a directory there would not
    leading        a link or a directory put at the path would decide what is obeyed
    opened         the path is among installed packages, but a link leads there from outside
    twin           the inode, as `device:number`, has a protected name and another one too
    everywhere     the user's own git settings name this path relative to every checkout
    hooks          a relative hooks path; outside a work tree, git takes it from any directory
    promisor       git fetches from the remote of this name unasked
    module         a hook's Python looks here for this module, and beside it for the standard ones
    pattern        like `program`, with a `*` in the last component
    """

    kind: FactKind
    path: str
    reason: str = ""
    # A pointer at `source` leads here. A relative one keeps its meaning if `reach` moves as a
    # whole.
    source: str = ""
    reach: str = ""


class Rules:
    def __init__(
        self, project: str, strict: Sequence[str], held: Sequence[str], exists: Exists
    ) -> None:
        self.facts: dict[Fact, None] = {}
        self.hard_links: dict[str, tuple[str, ...]] = {}  # each inode's protected names
        self._project = project
        self._exists = exists
        self._strict = NameList([*names.OWN, *strict])
        self._held = NameList([*names.HELD, *held])
        self._hooks = NameList([])
        self._name_parts = self._strict.parts | self._held.parts | _GIT_NAMES
        # All of these are case-folded, since the file system may be.
        self._pins: dict[str, Fact] = {}
        self._programs: dict[str, Fact] = {}
        self._modules: dict[str, frozenset[str]] = {}  # by directory
        self._patterns: dict[str, tuple[Fact, ...]] = {}  # by directory
        self._leading: set[str] = set()
        self._opened: set[str] = set()
        self._last: tuple[str, list[Protection]] | None = None

    def add(self, facts: Iterable[Fact]) -> list[Fact]:
        """Returns the facts that are new."""
        new = [fact for fact in dict.fromkeys(facts) if fact not in self.facts]
        for fact in new:
            self.facts[fact], folded = None, fact.path.casefold()
            if fact.kind == "strict" or (fact.kind == "held" and folded not in self._pins):
                self._pins[folded], self._last = fact, None
            if fact.kind == "program":
                self._programs.setdefault(folded, fact)
            directory, _, name = folded.rpartition("/")
            if fact.kind == "module":
                known = self._modules.get(directory, python_imports.STANDARD)
                self._modules[directory] = known | {name}
            if fact.kind == "pattern":
                self._patterns[directory] = (*self._patterns.get(directory, ()), fact)
            if fact.kind == "hooks":
                hooks = (f"{fact.path}/{hook}" for hook in gitfiles.HOOKS)
                self._hooks = NameList([*self._hooks.spelled, *hooks])
                self._name_parts = self._name_parts | self._hooks.parts
            if fact.kind == "opened":
                self._opened.add(folded)
            if fact.kind == "twin":
                self.hard_links[fact.path] = (*self.hard_links.get(fact.path, ()), fact.reason)
            if fact.kind in ("leading", "module", "pattern", *PINNING):
                self._leading.update(lineage(folded))
                self._leading.update(lineage(fact.source.casefold().rpartition("/")[0]))
        return new

    def simulate(self, facts: Iterable[Fact], exists: Exists) -> "Rules":
        """The rules as they would be after a change."""
        other = copy.copy(self)
        other.facts, other.hard_links, other._pins = (
            {**self.facts},
            {**self.hard_links},
            {**self._pins},
        )
        other._leading, other._opened, other._exists = {*self._leading}, {*self._opened}, exists
        other._programs = {**self._programs}
        other._modules, other._patterns = {**self._modules}, {**self._patterns}
        other.add(facts)
        return other

    def of_kind(self, kind: str) -> list[Fact]:
        return [fact for fact in self.facts if fact.kind == kind]

    def protection(self, path: str, link: str | None = None) -> Protection | None:
        """The protection that a grant has to name.

        `link`: the path is to be a link with this target.
        """
        found = self.protections(path, link)
        return max(found, key=self.precedence) if found else None

    def protections(self, path: str, link: str | None = None) -> list[Protection]:
        folded = path.casefold()
        found = [*self._pinned(path, folded, link)]
        if "/" + OWN_PREFIX in folded or self.has_name_part(folded.split("/")):
            found += self._named(path, folded)
            if not found and self._hooks.ends(folded.split("/")):
                found.append(Protection(path, _GIT_HOOK))
        if link is not None:
            found += [Protection(path, REDIRECTS, True) for _, strict in self.below(path) if strict]
            if self.redirects(path):
                found.append(Protection(path, REDIRECTS))
            if not gitfiles.is_link_probe(path, link) and self.in_repository(path):
                found.append(Protection(path, _IN_GIT))
            if self.enters_exempt(path, link):
                found.append(Protection(path, INTO_EXEMPT))
        for depth, shape in gitstate.candidate_shapes(path):
            *directory, rest = path.split("/", depth)
            if self.is_repository("/".join(directory), adding=rest.partition("/")[0]):
                found.append(Protection(path, GIT_STATE, shape=shape))
        return found

    def has_name_part(self, parts: Sequence[str]) -> bool:
        """Whether one of these case-folded components occurs in a protected name."""
        return (
            not self._name_parts.isdisjoint(parts)
            or self._held.has_wildcard_for(parts)
            or self._strict.has_wildcard_for(parts)
        )

    def pointer_to(self, path: str) -> str:
        """The link or settings file that makes this very path protected, if there is one."""
        folded = path.casefold()
        fact = self._programs.get(folded) or self._pins.get(folded) or self._pattern_for(folded)
        return fact.source if fact else ""

    def holds_name(self, name: str) -> bool:
        return self._held.ends([name])

    def is_around_project(self, protection: Protection) -> bool:
        """`write ./` names such a directory, but not the protected names in the project."""
        return is_within(self._project, protection.anchor)

    def below(self, path: str) -> Iterator[tuple[str, bool]]:
        """What would be obeyed below a link at this path, and whether strictly protected."""
        folded = path.casefold()
        if not self.is_exempt(path):
            for group in (self._strict, self._held, self._hooks):
                for rest in group.after(folded.rpartition("/")[2]):
                    yield rest, group is self._strict
        if self._is_module(folded):
            yield "__init__.py", False
        for pinned, fact in (
            (self._programs | self._pins).items() if folded in self._leading else ()
        ):
            if pinned.startswith(folded + "/"):
                yield fact.path.split("/", path.count("/") + 1)[-1], fact.kind == "strict"

    def begins_a_name(self, path: str) -> bool:
        """Whether it starts a protected name, as `.vscode` does.

        Its parent decides whose settings it has.
        """
        name = path.casefold().rpartition("/")[2]
        return any(self._strict.after(name)) or any(self._held.after(name))

    def redirects(self, path: str) -> bool:
        """Whether a directory or a link at this path decides what some protected name means."""
        folded = path.casefold()
        return folded in self._leading or folded.endswith("/.git") or any(self.below(path))

    def is_exempt(self, path: str) -> bool:
        parts = path.casefold().split("/")
        return self._exempt_from(parts) < len(parts)

    def enters_exempt(self, path: str, link: str) -> bool:
        """Goes by the text alone, so that no later change on the way can alter the answer."""
        words = f"{path}/{link}".casefold().split("/")
        is_near = not (gitfiles.has_no_inner_dotdot(link) and EXEMPT.isdisjoint(words))
        return is_near and not self.is_exempt(path)

    def is_repository(self, directory: str, adding: str = "") -> bool:
        def has(name: str) -> bool:
            return name.casefold() == adding.casefold() or self._exists(f"{directory}/{name}")

        is_shaped = (all(map(has, shape)) for shape in gitfiles.REPOSITORY_MARKERS)
        return directory.casefold().endswith("/.git") or any(is_shaped)

    def in_repository(self, path: str) -> bool:
        """Whether the path is in a git directory, or would itself complete one."""
        directory, _, name = path.rpartition("/")
        return self.is_repository(directory, name) or any(
            map(self.is_repository, lineage(directory))
        )

    def pointers_in(self, directory: str) -> list[Fact]:
        if directory.casefold() not in self._leading:
            return []
        return [fact for fact in self.facts if fact.source and is_within(fact.source, directory)]

    def precedence(self, protection: Protection) -> tuple[bool, bool, bool, int]:
        """A grant that names the highest-ranked protection counts as naming them all.

        A run can put a protection around a grant, as by a link to it, so of those the innermost
        ranks highest.
        """
        depth = -len(protection.anchor) if protection.is_by_name else len(protection.anchor)
        is_inside = not self.is_around_project(protection)
        return is_inside, protection.is_strict, protection.is_by_name, depth

    def _pinned(self, path: str, folded: str, link: str | None) -> list[Protection]:
        directory = path.rpartition("/")[0]
        if self._last is None or self._last[0] != directory:
            # From the top, and only as far as a pin can lie, since a tree may be very deep.
            steps = itertools.accumulate(directory.split("/"), "{}/{}".format)
            near = itertools.takewhile(lambda at: not at or at.casefold() in self._leading, steps)
            above = [pin for step in near if (pin := self._pin_at(step, step.casefold()))]
            self._last = directory, above[::-1]
        found = self._last[1]
        if found and link is None and gitfiles.is_sample(path):
            found = [each for each in found if each.is_strict or each.anchor != directory]
        if own := self._pin_at(path, folded):
            found = [*found, own]
        if folded in self._programs:
            found = [*found, Protection(path, self._programs[folded].reason)]
        if self._modules and self._is_module(python_imports.module_of(folded)):
            found = [*found, Protection(path, IMPORTED)]
        if self._patterns and (fact := self._pattern_for(folded)):
            found = [*found, Protection(path, fact.reason)]
        return found

    def _pattern_for(self, folded: str) -> Fact | None:
        near = self._patterns.get(folded.rpartition("/")[0], ())
        return next((f for f in near if names.wildcard(f.path.casefold()).match(folded)), None)

    def _is_module(self, folded: str) -> bool:
        directory = folded
        for _ in range(python_imports.MAX_DEPTH if self._modules else 0):
            directory = directory.rpartition("/")[0]
            if folded[len(directory) + 1 :] in self._modules.get(directory, ()):
                return True
        return False

    def _pin_at(self, path: str, folded: str) -> Protection | None:
        if (fact := self._pins.get(folded)) is None:
            return None
        # A run can make a repository, or copy a link, further down in the project.
        source, place = (each.removeprefix(self._project) for each in (fact.source, path))
        is_nested = is_within(fact.source, self._project) and not source.startswith("/.")
        is_inconspicuous = is_nested and "/." not in place and not is_within(self._project, path)
        return Protection(
            path, fact.reason, fact.kind == "strict", is_inconspicuous=is_inconspicuous
        )

    def _named(self, path: str, folded: str) -> Iterator[Protection]:
        if "/" + OWN_PREFIX in folded:
            yield Protection(path, "it is enforcer's own", is_strict=True)
        parts = folded.split("/")
        spelled = path.split("/")
        for at, name in enumerate(parts):
            if name in _GIT_NAMES and (role := self._git_role(spelled, at, name)):
                yield role
        for group in (self._strict, self._held):
            for found in group.find(parts, before=self._exempt_from(parts)):
                reason = f"tools outside the run obey {quoted('/'.join(parts[found]))}"
                anchor = "/".join(spelled[: found.stop])
                yield Protection(anchor, reason, group is self._strict, is_by_name=True)

    def _git_role(self, spelled: list[str], at: int, name: str) -> Protection | None:
        above, below = "/".join(spelled[:at]), spelled[at + 1 :]
        anchor, is_hooks = f"{above}/{spelled[at]}", name == "hooks"
        if is_hooks and len(below) == 1 and below[0].endswith(".sample"):
            return None
        if below and not is_hooks:
            return None
        is_by_name = above.casefold().endswith("/.git")
        is_inconspicuous = ".git/" not in anchor.casefold()
        reason = _GIT_HOOK if is_hooks else GIT_FILE
        found = Protection(anchor, reason, is_by_name=is_by_name, is_inconspicuous=is_inconspicuous)
        if not (is_hooks or name in gitfiles.CONFIGS) or self.is_repository(above):
            return found
        if (below and below[0].casefold() not in gitfiles.HOOKS) or not self._may_be_made(above):
            return None
        if gitfiles.is_among_refs(above):  # it is probably a branch, or its log
            return found._replace(shape=gitstate.OBJECT_ID if below else gitstate.REF_OR_LOG)
        return found

    def _may_be_made(self, directory: str) -> bool:
        """Whether the user's own git could turn this directory into a repository.

        Git names directories after refs and submodules. A project may itself lie in a bare
        repository, as a worktree; git makes nothing in there.
        """
        above = [*takewhile(lambda step: step != self._project, lineage(directory))]
        above += [self._project] * is_within(directory, self._project)
        return gitfiles.may_be_pointed_to(directory) or any(map(self.is_repository, above))

    def _exempt_from(self, parts: list[str]) -> int:
        """The index of the part below which names do not count, or one past the end."""
        if EXEMPT.isdisjoint(parts):
            return len(parts)
        above = lineage("/".join(parts)) if self._opened else ()
        start = next((step.count("/") + 1 for step in above if step in self._opened), 0)
        return next((at for at in range(start, len(parts)) if parts[at] in EXEMPT), len(parts))
