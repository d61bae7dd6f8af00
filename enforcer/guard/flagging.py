"""The everyday files among a run's changes that run later or steer an agent."""

import contextlib
import os
import stat
from collections.abc import Iterator

from enforcer.guard import names
from enforcer.guard.audit import Changes
from enforcer.guard.guard import Setting
from enforcer.guard.names import Names, is_exempt
from enforcer.paths import is_within
from enforcer.text import quoted

_FLAGGED = Names(names.FLAGGED)


def flagged(changes: Changes, setting: Setting) -> dict[str, str]:
    """Each path, with the reason."""
    found = {each.path: each.name for each in changes.look_up(names.FLAGGED)}
    for path in changes.paths:  # by name as well, for those that are gone
        parts = path.casefold().split("/")
        if not _FLAGGED.parts.isdisjoint(parts) and not is_exempt(path):
            for name in _FLAGGED.find(parts, len(parts)):
                found.setdefault(path, "/".join(path.split("/")[name]))
    reasons = {
        path: f"tools outside the run act on {quoted(name)}"
        for path, name in found.items()
        if path in changes.paths and _is_news(changes, setting.base, path)
    }
    return reasons | dict(_shadows(changes, setting.search_path))


def _is_news(changes: Changes, project: str, path: str) -> bool:
    """Not if it ended as it began, or is a copy of the project's own, as in a new worktree."""
    host, before = changes.host, changes.history.before.get(path)
    with contextlib.suppress(OSError):
        now = None if host.follow("/", os.path.dirname(path)).links else host.content(path)
        if now is None or stat.S_ISDIR(now.mode):
            return before is not None and not before.is_directory
        if before and now.mode == before.mode:
            kept = host.content(f"{changes.history.directory}/{before.content}")
            return now.data != (kept.data if kept else os.fsencode(before.target) or None)
        parts = path.removeprefix(project).split("/") if is_within(path, project) else []
        originals = (f"{project}/{'/'.join(parts[at:])}" for at in range(2, len(parts)))
        return not any(
            host.content(original) == now
            and not (original in changes.paths and _is_news(changes, project, original))
            for original in originals
        )
    return True


def _shadows(changes: Changes, search_path: str) -> Iterator[tuple[str, str]]:
    host = changes.host
    entries = [entry for entry in search_path.split(":") if entry.startswith("/")]
    routes = [host.follow("/", entry) for entry in entries]
    for at, route in enumerate(routes):
        is_redirected = not changes.paths.isdisjoint(route.links)
        if not (is_redirected or route.real in changes.directories):
            continue
        later = [each.real for each in routes[at + 1 :] if each.real != route.real]
        for name in changes.entries(route.real):
            path = f"{route.real}/{name}"
            before = changes.history.before.get(path)
            is_new = path in changes.paths and not (before and before.mode & stat.S_IXUSR)
            if (is_new or is_redirected) and _is_program(path):
                others = (f"{directory}/{name}" for directory in later)
                if hidden := next(filter(_is_program, others), None):
                    yield path, f"on your PATH it comes before {quoted(hidden)}"


def _is_program(path: str) -> bool:
    """As the user's shell would find."""
    return os.path.isfile(path) and os.access(path, os.X_OK)
