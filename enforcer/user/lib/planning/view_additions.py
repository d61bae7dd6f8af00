"""Finds the paths that selections and a profile's `readable` list make visible in a run."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from enforcer.authority.kinds.base import Malformed, Origin, as_glob, escape, has_wildcard
from enforcer.authority.kinds.path import absolute, fixed_prefix, leads_through
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import parse
from enforcer.config.files import Resolution, resolve_existing, resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.plan import Offer
from enforcer.text import quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.offers import PATH, is_misleading, patterns_of, untrusted_link
from enforcer.user.lib.planning.provenance import planted_link

MAX_MATCHES = 2000  # for one pattern; each becomes a mount


@dataclass
class ViewAdditions:
    """Paths may overlap, and hidden ones have not been removed yet."""

    visible: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    missing_trees: set[str] = field(default_factory=set)
    # Each selected path -> as much of it as the user spelled out. That much is never hidden.
    named: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def for_offers(offers: Sequence[Offer], dirs: LaunchDirs) -> ViewAdditions:
    added = ViewAdditions()
    saved = {pattern for pattern in patterns_of(offers, "write") if not pattern.endswith("/")}
    wild = [pattern for pattern in saved if has_wildcard(pattern)]

    def may_be_saved(path: str) -> bool:
        covered = escape(path) in saved or any(PATH.covers(each, path) for each in wild)
        return covered and not os.path.isdir(path)

    for selection, witness in offers:
        pattern = next(iter(selection.patterns.values()))
        if selection.operation not in BUILT_IN or not pattern.startswith("/"):
            continue
        links = _typed_links(witness.span, dirs.origin)
        added.links.update(links)
        prefix = fixed_prefix(pattern)
        paths = [prefix]
        if has_wildcard(pattern):
            paths = _matches(pattern, added, dirs) if selection.operation == "read" else []
        if not any(is_within(link, dirs.untrusted_root) for link in links if dirs.untrusted_root):
            is_wildcard_name = os.path.basename(pattern).startswith("*")
            for path in paths:
                # What a matching link leads to was not spelled out either.
                spelled = not is_wildcard_name and PATH.covers(pattern, path)
                added.named[path] = path if spelled else added.named.get(path, prefix)
        if selection.operation == "read":
            # The broker itself shows a file that may be saved, and follows its replacements.
            added.visible.update(path for path in paths if not may_be_saved(path))
        elif selection.operation == "write" and pattern.endswith("/"):
            (added.visible if os.path.isdir(prefix) else added.missing_trees).add(prefix)
    return added


def caches_with_granted_files(offers: Sequence[Offer], caches: Iterable[str]) -> list[str]:
    """Showing a granted file replaces its name, which would disturb other runs of that cache."""
    saved = [each for each in patterns_of(offers, "write") if not each.endswith("/")]
    return [cache for cache in caches if any(leads_through(each, cache) for each in saved)]


def for_readable(patterns: Iterable[str], dirs: LaunchDirs) -> ViewAdditions:
    """Missing paths are skipped, so that one list can serve many machines."""
    added = ViewAdditions()
    for pattern in absolute_patterns(patterns, dirs):
        typed = fixed_prefix(pattern)
        resolved = resolve_existing(typed)
        if resolved is None:
            continue
        if is_misleading(typed, resolved, dirs.untrusted_root):
            added.notices.append(
                f"{quoted(typed)} is not shown: a link in the project leads it to "
                f"{quoted(resolved.real)}; if you mean that, put that path in view.readable"
            )
            continue
        # `readable` lists installed software, which may belong to another user.
        if untrusted_link(resolved, dirs.project) and (
            untrusted := planted_link(resolved, installs=True)
        ):
            added.notices.append(f"{quoted(typed)} is not shown: {untrusted}")
            continue
        added.links.update(resolved.links)
        real = escape(resolved.real).rstrip("/") + pattern.removeprefix(escape(typed).rstrip("/"))
        wild = has_wildcard(pattern)
        matches = _matches(real, added, dirs, expected=False) if wild else [resolved.real]
        added.visible.update(matches)
    return added


def absolute_patterns(patterns: Iterable[str], dirs: LaunchDirs) -> Iterator[str]:
    origin = Origin(dirs.base, dirs.home)
    return (absolute(pattern, origin) for pattern in dict.fromkeys(patterns))


def named_paths(patterns: Iterable[str], dirs: LaunchDirs) -> list[str]:
    return [path for pattern in absolute_patterns(patterns, dirs) for path in expand(pattern)]


def expand(pattern: str) -> list[str]:
    if not has_wildcard(pattern):
        return [fixed_prefix(pattern)]
    found = list(islice(glob.iglob(as_glob(pattern)), MAX_MATCHES + 1))
    if len(found) > MAX_MATCHES:
        raise EnforcerError(
            f"{quoted(pattern)} matches more than {MAX_MATCHES} paths; name their directory instead"
        )
    return sorted(found)


def _matches(
    pattern: str, added: ViewAdditions, dirs: LaunchDirs, *, expected: bool = True
) -> list[str]:
    """The user did not see where a matching link leads, so it may not leave its directory."""
    paths, escaping = [], []
    for match in expand(pattern):
        resolved = resolve_existing(match)
        if resolved and _escapes(match, resolved, pattern, dirs.project):
            escaping.append(f"{quoted(match)} is a link to {quoted(resolved.real)}")
        elif resolved and (os.path.isfile(resolved.real) or os.path.isdir(resolved.real)):
            added.links.update(resolved.links)
            paths.append(resolved.real)
    if escaping:
        added.notices.append(f"{escaping[0]}, where a '*' does not follow; name that to read it")
    elif expected and not paths:
        added.notices.append(f"nothing matches {quoted(pattern)}, so it shows nothing")
    return paths


def _escapes(match: str, resolved: Resolution, pattern: str, project: str | None) -> bool:
    if PATH.covers(pattern, resolved.real):
        return False
    if untrusted_link(resolved, project):
        return True
    prefix = fixed_prefix(pattern)
    directories = (os.path.dirname(link) for link in resolved.links if is_within(link, prefix))
    return any(is_misleading(match, resolved, directory) for directory in directories)


def _typed_links(text: str, origin: Origin) -> dict[str, str]:
    """Programs will use a path as the user typed it, so its links must be there too."""
    try:
        (typed,) = parse(text, BUILT_IN, origin).patterns.values()
        return resolve_links(fixed_prefix(typed)).links if typed.startswith("/") else {}
    except (Malformed, OSError):
        return {}  # the offer was derived from other words
