"""What a change would do to files other than the one that it names.

A file is *exposed* when a change makes tools obey it: its directory is renamed to a protected
name or becomes a repository, or a link or a `.git` pointer comes to lead there.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.guard import gitfiles
from enforcer.guard.content import PLACEHOLDER, Content
from enforcer.guard.guard import Guard
from enforcer.guard.refusal import Refusal
from enforcer.guard.rules import Exists, Fact, Protection, Rules
from enforcer.paths import is_within
from enforcer.text import quoted


class Affected(NamedTuple):
    path: str  # as it is before the change
    protection: Protection  # that it gains or loses


class Exposure(NamedTuple):
    facts: list[Fact]  # that hold after the change
    exposed: list[Affected]
    withdrawn: list[Affected]  # moved away from a protected name


def of_making(guard: Guard, path: str, content: Content | None) -> Exposure | None:
    """Of putting anything at this path. `content` is given for a link, and for a judged file."""
    directory, _, name = path.rpartition("/")
    name = name.casefold()
    is_link = content is not None and content.is_link
    if not (is_link or name in gitfiles.SHAPING or name in gitfiles.VETTED):
        return None

    def exists(other: str) -> bool:
        return other.casefold() == path.casefold() or guard.exists(other)

    survey, places = guard.search(), []
    if name == ".git":
        survey.everywhere(directory)
    elif name in gitfiles.SHAPING and _becomes_repository(guard.rules, directory, exists):
        survey.everywhere(directory)
        places.append(directory)
    if content and is_link:
        survey.link(path, os.fsdecode(content.data))
    elif content and content is not PLACEHOLDER and name == ".git":
        survey.checkout(directory, content.data)
    elif content and name in gitfiles.CONFIGS:
        for key, value in gitfiles.pointing_entries(content.data):
            if key == "core.worktree":
                survey.worktree(path, value)
    facts = [fact for fact in survey.facts if fact not in guard.rules.facts]
    places += [fact.path for fact in facts if fact.kind in ("held", "strict", "opened")]
    if not (facts or places):
        return None
    after, exposed = guard.rules.supposing(facts, exists), {}
    for place in dict.fromkeys(places):
        for file, link in _files(guard, place) if place != path else ():
            gained = after.protection(file, link)
            if gained and not guard.rules.protection(file, link):
                exposed[file] = Affected(file, gained)
    return Exposure(facts, list(exposed.values()), [])


def of_moving(guard: Guard, old: str, new: str) -> Exposure | None:
    """Of renaming a directory, apart from what its new name alone does."""
    rules = guard.rules
    if not (
        any(rules.leads_on(end) or guard.protection(end) for end in (old, new))
        or (rules.is_exempt(old) and not rules.is_exempt(new))
        or guard.exists(f"{old}/commondir")
        or rules.in_repository(new)
    ):
        return None

    def exists(path: str) -> bool:
        return guard.exists(_moved(path, new, old))

    facts = [_carried(fact, old, new) for fact in rules.pointers_in(old)]
    facts += [Fact("leading", os.path.dirname(fact.source)) for fact in facts]
    after, exposure = rules.supposing(facts, exists), Exposure(facts, [], [])
    for file, link in _files(guard, old):
        arrival = _moved(file, old, new)
        was, will = rules.protection(file, link), after.protection(arrival, link)
        is_same = was and will and will == was._replace(anchor=_moved(was.anchor, old, new))
        if will and (not is_same or will.anchor == new or _is_stray_commondir(arrival)):
            exposure.exposed.append(Affected(file, will))
        if was and not is_same:
            exposure.withdrawn.append(Affected(file, was))
    return exposure


def _becomes_repository(rules: Rules, directory: str, exists: Exists) -> bool:
    has_shape = any(all(exists(f"{directory}/{n}") for n in shape) for shape in gitfiles.SHAPES)
    return has_shape and not rules.is_repository(directory)


def _is_stray_commondir(path: str) -> bool:
    return path.casefold().endswith("/commondir") and not gitfiles.is_usual_commondir(path)


def _carried(fact: Fact, old: str, new: str) -> Fact:
    if not is_within(fact.reach, old):
        cause = (
            f"{quoted(fact.source)} points out of {quoted(old)} by a relative path, "
            "so renaming that would change what tools outside the run obey"
        )
        raise Refusal(old, "protected", cause, "copy the directory and remove the old one")
    path, source, reach = (_moved(each, old, new) for each in (fact.path, fact.source, fact.reach))
    return fact._replace(path=path, source=source, reach=reach)


def _moved(path: str, old: str, new: str) -> str:
    return new + path.removeprefix(old) if is_within(path, old) else path


def _files(guard: Guard, top: str) -> Iterator[tuple[str, str | None]]:
    """Each with its target, if it is a link."""
    for path, is_link in guard.host.walk(top):
        content = guard.host.content(path) if is_link else None
        yield path, os.fsdecode(content.data) if content else None
