"""What selections, and a profile's `readable` list, add to a view."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from enforcer.authority.kinds.base import Malformed, Origin, as_glob, escape, has_wildcard
from enforcer.authority.kinds.path import absolute, fixed_prefix, leads_through
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import parse
from enforcer.config.files import Route, find, follow
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.plan import Offer
from enforcer.text import quoted
from enforcer.user.lib.planning.offers import PATH, misleads, patterns_of, steering
from enforcer.user.lib.planning.places import Places
from enforcer.user.lib.planning.provenance import planted_link

MAX_MATCHES = 2000  # for one pattern; each becomes a mount


@dataclass
class Additions:
    """Overlaps and hidden paths are still in it."""

    visible: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    missing_trees: set[str] = field(default_factory=set)
    # Each selected path -> as much of it as the user spelled out. That much is never hidden.
    named: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def for_offers(offers: Sequence[Offer], places: Places) -> Additions:
    added = Additions()
    saved = {pattern for pattern in patterns_of(offers, "write") if not pattern.endswith("/")}
    wild = [pattern for pattern in saved if has_wildcard(pattern)]

    def may_be_saved(path: str) -> bool:
        covered = escape(path) in saved or any(PATH.covers(each, path) for each in wild)
        return covered and not os.path.isdir(path)

    for selection, witness in offers:
        pattern = next(iter(selection.patterns.values()))
        if selection.operation not in BUILT_IN or not pattern.startswith("/"):
            continue
        links = _typed_links(witness.span, places.origin)
        added.links.update(links)
        prefix = fixed_prefix(pattern)
        paths = [prefix]
        if has_wildcard(pattern):
            paths = _matches(pattern, added, places) if selection.operation == "read" else []
        if not any(is_within(link, places.foreign) for link in links if places.foreign):
            vague = os.path.basename(pattern).startswith("*")
            for path in paths:
                # What a matching link leads to was not spelled out either.
                spelled = not vague and PATH.covers(pattern, path)
                added.named[path] = path if spelled else added.named.get(path, prefix)
        if selection.operation == "read":
            # The broker itself shows a file that may be saved, and follows its replacements.
            added.visible.update(path for path in paths if not may_be_saved(path))
        elif selection.operation == "write" and pattern.endswith("/"):
            (added.visible if os.path.isdir(prefix) else added.missing_trees).add(prefix)
    return added


def caches_saved_in(offers: Sequence[Offer], caches: Iterable[str]) -> list[str]:
    """A granted file is shown by taking over its name, which other runs of a cache need too."""
    saved = [each for each in patterns_of(offers, "write") if not each.endswith("/")]
    return [cache for cache in caches if any(leads_through(each, cache) for each in saved)]


def for_readable(patterns: Iterable[str], places: Places) -> Additions:
    """What is missing is passed over, so that one list can serve many machines."""
    added = Additions()
    for pattern in anchored(patterns, places):
        typed = fixed_prefix(pattern)
        route = find(typed)
        if route is None:
            continue
        if misleads(typed, route, places.foreign):
            added.notices.append(
                f"{quoted(typed)} is not shown: a link in the project leads it to "
                f"{quoted(route.real)}; if you mean that, put that path in view.readable"
            )
            continue
        # It lists installs, and those may be another user's.
        if steering(route, places.project) and (doubt := planted_link(route, installs=True)):
            added.notices.append(f"{quoted(typed)} is not shown: {doubt}")
            continue
        added.links.update(route.links)
        real = escape(route.real).rstrip("/") + pattern.removeprefix(escape(typed).rstrip("/"))
        wild = has_wildcard(pattern)
        matches = _matches(real, added, places, expected=False) if wild else [route.real]
        added.visible.update(matches)
    return added


def anchored(patterns: Iterable[str], places: Places) -> Iterator[str]:
    origin = Origin(places.base, places.home)
    return (absolute(pattern, origin) for pattern in dict.fromkeys(patterns))


def expand(pattern: str) -> list[str]:
    if not has_wildcard(pattern):
        return [fixed_prefix(pattern)]
    found = list(islice(glob.iglob(as_glob(pattern)), MAX_MATCHES + 1))
    if len(found) > MAX_MATCHES:
        raise EnforcerError(
            f"{quoted(pattern)} matches more than {MAX_MATCHES} paths; name their directory instead"
        )
    return sorted(found)


def _matches(pattern: str, added: Additions, places: Places, *, expected: bool = True) -> list[str]:
    """The user did not see where a matching link leads, so it may not leave its directory."""
    paths, strays = [], []
    for match in expand(pattern):
        route = find(match)
        if route and _strays(match, route, pattern, places.project):
            strays.append(f"{quoted(match)} is a link to {quoted(route.real)}")
        elif route and (os.path.isfile(route.real) or os.path.isdir(route.real)):
            added.links.update(route.links)
            paths.append(route.real)
    if strays:
        added.notices.append(f"{strays[0]}, where a '*' does not follow; name that to read it")
    elif expected and not paths:
        added.notices.append(f"nothing matches {quoted(pattern)}, so it shows nothing")
    return paths


def _strays(match: str, route: Route, pattern: str, project: str | None) -> bool:
    if PATH.covers(pattern, route.real):
        return False
    if steering(route, project):
        return True
    prefix = fixed_prefix(pattern)
    directories = (os.path.dirname(link) for link in route.links if is_within(link, prefix))
    return any(misleads(match, route, directory) for directory in directories)


def _typed_links(text: str, origin: Origin) -> dict[str, str]:
    """Programs will use a path as the user typed it, so its links must be there too."""
    try:
        (typed,) = parse(text, BUILT_IN, origin).patterns.values()
        return follow(fixed_prefix(typed)).links if typed.startswith("/") else {}
    except (Malformed, OSError):
        return {}  # the offer was derived from other words
