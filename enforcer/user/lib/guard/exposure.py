"""What a change would do to files other than the one that it names.

A file is *exposed* when a change makes tools obey it: its directory is renamed to a protected
name or becomes a repository, or a link or a `.git` pointer comes to lead there.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.paths import is_within, lineage, moved
from enforcer.text import quoted
from enforcer.user.lib.guard import env_files, gitfiles, python_imports
from enforcer.user.lib.guard.content import PLACEHOLDER, Content
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.rules import GIT_FILE, PINNING, Fact, Protection
from enforcer.user.lib.guard.scan import Scan, is_skipped

_POINTERS = ("/.git", "/commondir")
_COPY_REMEDY = "copy the directory and remove the old one"


class Affected(NamedTuple):
    """A file that gains or loses a protection through a change elsewhere."""

    path: str  # as it is before the change
    protection: Protection  # that it gains or loses


class Exposure(NamedTuple):
    """The side effects of one change."""

    facts: list[Fact]  # true after the change
    exposed: list[Affected]
    withdrawn: list[Affected]  # moved away from a protected name


def of_create(guard: Guard, path: str, content: Content | None, source: str) -> Exposure | None:
    """The effects of creating this path. `content` is given for a link, and for a checked file.

    `source` is the directory that is renamed to it, if any.
    """
    directory, _, name = path.rpartition("/")
    name = name.casefold()
    is_link = content is not None and content.is_link
    ends = (path, guard.rules.pointer_to(path)) if content and content.data else ()
    scripts = [end for end in ends if env_files.loader_of(end) or python_imports.is_hook(end)]
    if not (is_link or scripts or name in gitfiles.MARKER_NAMES or name in gitfiles.VETTED):
        return None

    def exists(other: str) -> bool:
        return other.casefold() == path.casefold() or guard.exists(other)

    scan, places = guard.new_scan(), []
    if content and scripts:
        _scan_scripts(guard, scan, path, content, scripts)
    if name == ".git":
        scan.apply_user_settings(directory)
        scan.apply_user_settings(path)
        if source:
            scan.repository(source, directory)  # its hooks will run here
    elif _completes_repository(guard, directory, name):
        scan.repository(directory, directory)
        places.append(directory)
    if content and is_link:
        scan.link(path, os.fsdecode(content.data))
    elif content and content is not PLACEHOLDER and name == ".git":
        scan.checkout(directory, content.data)
    elif content and name in gitfiles.CONFIGS:
        for key, value in gitfiles.pointing_entries(content.data):
            if key == "core.worktree":
                scan.worktree(path, value)
    facts = [fact for fact in scan.facts if fact not in guard.rules.facts]
    places += [fact.path for fact in facts if fact.kind in PINNING]
    if any(fact.kind in ("module", "pattern") for fact in facts):
        places += scan.files
    if not (facts or places):
        return None
    after, exposed = guard.rules.simulate(facts, exists), {}
    for place in dict.fromkeys(places):
        for file, link in _files(guard, place) if place != path else ():
            has = {*after.protections(file, link)}
            if gained := has - {*guard.rules.protections(file, link)}:
                exposed[file] = _exposed(file, max(gained, key=after.precedence), has)
    return Exposure(facts, list(exposed.values()), [])


def of_rename(guard: Guard, old: str, new: str) -> Exposure:
    """The effects of renaming a directory, beyond those of creating its new name."""
    rules = guard.rules
    changes_names = (
        any(rules.redirects(end) or guard.protection(end) for end in (old, new))
        or (rules.is_exempt(old) and not rules.is_exempt(new))
        or rules.in_repository(new)
        or ".git/" in new.casefold() + "/"
        or (gitfiles.serves_a_checkout(new) and not gitfiles.serves_a_checkout(old))
    )
    # Otherwise only git's pointers can matter, and a run may have put one where no scan looks.
    files = _files(guard, old, () if changes_names else _POINTERS)

    def exists(path: str) -> bool:
        return guard.exists(moved(path, new, old))

    facts = [_moved_fact(fact, old, new) for fact in rules.pointers_in(old)]
    _require_still_scanned(guard, facts, old, new)
    facts += _inherited_facts(guard, old, new)
    after, exposure = rules.simulate(facts, exists), Exposure(facts, [], [])
    splits_a_name = rules.begins_a_name(old)
    for file, link in files:
        arrival = moved(file, old, new)
        had = {_moved_protection(each, old, new) for each in rules.protections(file, link)}
        if splits_a_name:
            had = {each._replace(reason="") for each in had}
        has = set(after.protections(arrival, link))
        was, will = rules.protection(file, link), after.protection(arrival, link)
        if will and (has - had or _points_elsewhere(guard, file, arrival, old, new)):
            exposure.exposed.append(_exposed(file, will, has))
        if was and not was.shape and had - has:
            exposure.withdrawn.append(Affected(file, was))
    # A pointer that led nowhere, or to another repository, may now lead to what has arrived.
    led = {fact.source for fact in rules.of_kind("leading") if is_within(fact.path, new)}
    for pointer in led:
        if pointer.endswith("/.git") and not is_within(pointer, old) and _is_file(guard, pointer):
            exposure.exposed.append(Affected(pointer, Protection(pointer, GIT_FILE)))
    return exposure


def _scan_scripts(
    guard: Guard, scan: Scan, path: str, content: Content, scripts: list[str]
) -> None:
    """A run may put back the user's own hook or .envrc, having first written what that loads."""
    directory, host = os.path.dirname(path), guard.host
    linked = host.content(host.follow(directory, content.target).real) if content.target else None
    scan.upcoming[path] = (linked or content).data
    for script in scripts:
        scan.loaded_by(script)
    if any(map(python_imports.is_hook, scripts)) and python_imports.started_by(scan.upcoming[path]):
        markers = [f"{step}/.git" for step in (guard.policy.base, *lineage(directory))]
        markers += [fact.source for fact in guard.rules.of_kind("leading")]
        for marker in dict.fromkeys(markers):
            top = marker.removesuffix("/.git")
            if top != marker and not host.follow("/", top).links and guard.exists(marker):
                scan.checkout(top)


def _inherited_facts(guard: Guard, old: str, new: str) -> list[Fact]:
    """A worktree's git directory takes the settings of the repository in which it arrives."""
    scan, arrivals = guard.new_scan(), [new]
    if new.endswith("/worktrees"):
        arrivals += [f"{new}/{entry.name}" for entry in guard.host.entries(old)]
    for own in arrivals:
        if gitfiles.is_usual_commondir(f"{own}/commondir") and guard.rules.is_repository(
            moved(own, new, old)
        ):
            scan.repository(own, own)
    return [fact for fact in scan.facts if fact not in guard.rules.facts]


def _completes_repository(guard: Guard, directory: str, name: str) -> bool:
    is_repository = guard.rules.is_repository
    return name in gitfiles.MARKER_NAMES and is_repository(directory, name) > is_repository(
        directory
    )


def _exposed(file: str, protection: Protection, among: set[Protection]) -> Affected:
    """A shape makes the file harmless only if nothing else protects it."""
    return Affected(file, protection if len(among) == 1 else protection._replace(shape=None))


def _moved_protection(protection: Protection, old: str, new: str) -> Protection:
    """A file keeps a protection only if all of the protected name moves with it."""
    if protection.anchor.startswith(old + "/"):
        return protection._replace(anchor=moved(protection.anchor, old, new))
    return protection._replace(reason="")


def _points_elsewhere(guard: Guard, file: str, arrival: str, old: str, new: str) -> bool:
    """Whether one of git's own files would come to mean something else."""
    if os.path.basename(file).casefold() in gitfiles.CONFIGS:
        gets_checkout = os.path.dirname(arrival) == new and new.casefold().endswith("/.git")
        return gets_checkout or gitfiles.serves_a_checkout(arrival) > gitfiles.serves_a_checkout(
            file
        )
    if not file.casefold().endswith(_POINTERS):
        return False
    text = gitfiles.pointed_to((guard.host.content(file) or PLACEHOLDER).data)
    was, will = (os.path.normpath(os.path.join(each, "..", text)) for each in (file, arrival))
    is_stray = arrival.casefold().endswith("/commondir") and not gitfiles.is_usual_commondir(
        arrival
    )
    is_stray |= is_skipped(arrival) and not is_skipped(file)
    return is_stray or gitfiles.is_among_refs(will) or will not in (was, moved(was, old, new))


def _require_still_scanned(guard: Guard, carried: list[Fact], old: str, new: str) -> None:
    """Refuses to move a pointer to where the next run's scan would not find it."""

    def is_searched(path: str) -> bool:
        return is_within(path, guard.policy.base) and not is_skipped(path)

    for fact in carried:
        is_lost = is_searched(moved(fact.source, new, old)) and not is_searched(fact.source)
        if fact.kind in PINNING and is_lost:
            cause = f"{quoted(old)} holds a link or a git setting that protects {quoted(fact.path)}"
            raise Refusal(old, "protected", f"{cause}, so it cannot be moved there", _COPY_REMEDY)


def _is_file(guard: Guard, path: str) -> bool:
    is_direct = not guard.host.follow("/", path).links
    return is_direct and guard.exists(path) and not guard.host.is_directory(path)


def _moved_fact(fact: Fact, old: str, new: str) -> Fact:
    if not fact.reach:
        return fact._replace(source=moved(fact.source, old, new))
    if not is_within(fact.reach, old):
        cause = (
            f"{quoted(fact.source)} points out of {quoted(old)} by a relative path, "
            "so renaming that would change what tools outside the run obey"
        )
        raise Refusal(old, "protected", cause, _COPY_REMEDY)
    path, source, reach = (moved(each, old, new) for each in (fact.path, fact.source, fact.reach))
    return fact._replace(path=path, source=source, reach=reach)


def _files(
    guard: Guard, top: str, open_files: tuple[str, ...] = ()
) -> Iterator[tuple[str, str | None]]:
    """Yields each file below `top`, with its target if it is a link."""
    for path, is_link in guard.host.walk(top):
        if open_files and not path.casefold().endswith(open_files):
            continue
        content = guard.host.content(path) if is_link else None
        yield path, content and content.target
