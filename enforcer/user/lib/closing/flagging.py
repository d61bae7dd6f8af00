"""Finds the flagged files among a run's changes: those that run later or steer an agent."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator

from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.lib.closing.audit import RunChanges
from enforcer.user.lib.guard import names
from enforcer.user.lib.guard.guard import GuardPolicy
from enforcer.user.lib.guard.host import ClosedByOtherUser
from enforcer.user.lib.guard.names import FLAGGED_NAMES, is_exempt


def flagged(changes: RunChanges, policy: GuardPolicy, places: Collection[str]) -> dict[str, str]:
    """Each path, with the reason. `places`: the directories that had such a name beforehand."""
    found = {each.path: each.name for each in changes.look_up(names.FLAGGED)}
    found |= _reached_indirectly(changes, policy.base, places)
    for path in changes.paths:  # by name as well, for those that are gone
        if name := _name_in(path):
            found.setdefault(path, name)
    reasons = {
        path: f"tools outside the run act on {quoted(name)}"
        for path, name in found.items()
        if is_altered(changes, policy.base, path, found)
    }
    return reasons | dict(_shadowing_programs(changes, policy))


def _name_in(path: str) -> str:
    parts = path.casefold().split("/")
    if FLAGGED_NAMES.parts.isdisjoint(parts) or is_exempt(path):
        return ""
    found = FLAGGED_NAMES.find(parts, len(parts))
    return next(("/".join(path.split("/")[at]) for at in found), "")


def _reached_indirectly(
    changes: RunChanges, project: str, places: Collection[str]
) -> dict[str, str]:
    """Follows the flagged names, since a link lets a change made elsewhere reach them."""
    host, found, seen = changes.host, dict[str, str](), set[str]()
    pending = [
        (place, entry + name[len(entry) :], name)
        for place in places
        for entry in changes.entries(place)
        if entry.casefold() in FLAGGED_NAMES.first_parts
        for name in names.FLAGGED
        if name.casefold().partition("/")[0] == entry.casefold()
    ]
    while pending:
        directory, text, name = pending.pop()
        with contextlib.suppress(ClosedByOtherUser):
            route = host.follow(directory, text)
            found |= dict.fromkeys((*route.links, route.real), name)
            is_near = is_within(route.real, project) and not is_exempt(route.real)
            if is_near and route.real not in seen and host.is_directory(route.real):
                seen.add(route.real)
                pending += [(route.real, e, f"{name}/{e}") for e in changes.entries(route.real)]
    return found


def is_altered(changes: RunChanges, project: str, path: str, reached: Collection[str]) -> bool:
    """Like `has_changed`, for any path. The run may have changed it through a hard link."""
    if path in changes.paths:
        return has_changed(changes, project, path, reached)
    inodes = changes.history.written_shared, changes.hard_links.inodes
    with contextlib.suppress(OSError):
        if any(inodes) and (status := changes.host.status(path)):
            return any((status.st_dev, status.st_ino) in each for each in inodes)
    return False


def has_changed(changes: RunChanges, project: str, path: str, reached: Collection[str]) -> bool:
    """False if it ended as it began, or is a copy of the project's own, as in a new worktree."""
    host, before = changes.host, changes.history.before.get(path)
    with contextlib.suppress(OSError):
        now = None if host.follow("/", os.path.dirname(path)).links else host.content(path)
        if now is None or stat.S_ISDIR(now.mode):
            return before is not None and not before.is_directory
        if before and (status := host.status(path)) and status.st_nlink > before.links:
            return True
        if not now.is_whole or (before and now.mode != before.mode):
            return True
        if before:
            kept = host.content(f"{changes.history.directory}/{before.content}")
            return now.data != (kept.data if kept else os.fsencode(before.target) or None)
        parts = path.removeprefix(project).split("/") if is_within(path, project) else []
        originals = (f"{project}/{'/'.join(parts[at:])}" for at in range(2, len(parts)))
        return not any(
            original in reached
            and host.content(original) == now
            and not (original in changes.paths and has_changed(changes, project, original, reached))
            for original in originals
        )
    return True


def _shadowing_programs(changes: RunChanges, policy: GuardPolicy) -> Iterator[tuple[str, str]]:
    host = changes.host
    routes = [host.follow(policy.base, entry) for entry in policy.search_path.split(":")]
    for at, route in enumerate(routes):
        is_redirected = not changes.paths.isdisjoint(route.links)
        is_own = any(is_within(route.real, top) for top in (policy.base, policy.home) if top)
        if not (is_redirected or is_own or route.real in changes.directories):
            continue
        later = [each.real for each in routes[at + 1 :] if each.real != route.real]
        for name in changes.entries(route.real):
            path, way = f"{route.real}/{name}", host.follow(route.real, name)
            is_new = any(_became_executable(changes, step) for step in (*way.links, way.real))
            if (is_new or is_redirected) and _is_program(path):
                others = (f"{directory}/{name}" for directory in later)
                if hidden := next(filter(_is_program, others), None):
                    yield path, f"on your PATH it comes before {quoted(hidden)}"


def _became_executable(changes: RunChanges, path: str) -> bool:
    before = changes.history.before.get(path)
    return path in changes.paths and not (before and before.mode & stat.S_IXUSR)


def _is_program(path: str) -> bool:
    """Whether the user's shell would run it."""
    return os.path.isfile(path) and os.access(path, os.X_OK)
