"""Decides which host paths a run sees, and which of those are masked."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from enforcer.authority.kinds.base import Malformed, Origin, as_glob, escape, has_wildcard
from enforcer.authority.kinds.path import absolute, fixed_prefix
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection, as_flag, parse, spell
from enforcer.config import git
from enforcer.config.files import find, follow
from enforcer.config.offers import PATH, misleads, patterns_of
from enforcer.config.places import OWN_TREES, SCRATCH, Places, within_any
from enforcer.config.profile import ViewSection
from enforcer.config.toolchains import Toolchains
from enforcer.daemon.launch import Offer, View
from enforcer.errors import EnforcerError
from enforcer.paths import is_within, lineage
from enforcer.text import quoted

MAX_MATCHES = 2000  # for one pattern; each becomes a mount


@dataclass
class Additions:
    """What some offers add to a view, before overlaps and hidden paths are taken out."""

    visible: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    missing_trees: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)  # spelled out by the user, so never hidden
    notices: list[str] = field(default_factory=list)


def additions(offers: Sequence[Offer], places: Places) -> Additions:
    added = Additions()
    saved = {p for p in patterns_of(offers, "write") if not p.endswith("/")}
    wild = [pattern for pattern in saved if has_wildcard(pattern)]
    for selection, witness in offers:
        if selection.operation not in BUILT_IN:
            continue
        (pattern,) = selection.patterns.values()
        if not pattern.startswith("/"):
            continue
        links = _typed_links(witness.span, places.origin)
        added.links.update(links)
        paths = [fixed_prefix(pattern)]
        if has_wildcard(pattern):
            paths = _matches(pattern, added) if selection.operation == "read" else []
        steered = any(is_within(link, places.project) for link in links if places.project)
        if not steered and not os.path.basename(pattern).startswith("*"):
            added.named.update(paths)
        if selection.operation == "read":
            # The broker copies in a file that may be saved; a mount would be in its way.
            added.visible.update(
                path
                for path in paths
                if os.path.isdir(path)
                or not (escape(path) in saved or any(PATH.covers(each, path) for each in wild))
            )
        elif selection.operation == "write" and pattern.endswith("/"):
            (added.visible if os.path.isdir(paths[0]) else added.missing_trees).add(paths[0])
    return added


def plan_view(
    section: ViewSection,
    offers: Sequence[Offer],
    places: Places,
    command: str,
    environment: Mapping[str, str],
    forbidden: Sequence[str],
) -> tuple[View, list[str]]:
    """The view without its generated files and cache key, and notices for the user."""
    added = additions(offers, places)
    readable = _readable(section, places, added)
    trees = [fixed_prefix(p) for p in patterns_of(offers, "write") if p.endswith("/")]
    tools = Toolchains(places, environment, readable, trees)
    tools.add_all(command)
    wanted = {*added.visible, *readable, *tools.paths}
    if places.project:
        wanted.update(
            filter(None, [places.project, git.outside_directory(places.project, places.home)])
        )

    secrets = {*_to_hide(section, places, readable), *filter(os.path.isfile, tools.secrets)}
    masked = {part for path in secrets for part in _around(os.path.realpath(path), added.named)}
    masked.update(filter(os.path.exists, forbidden))
    wanted = {p for p in wanted if not _is_below(p, masked) and not within_any(p, OWN_TREES)}
    visible = {path for path in wanted if not shows(wanted - {path}, path, places.home)}
    covered = {*visible, "/etc"}
    hidden = [
        path
        for path in masked
        if _is_below(path, covered) and not _is_below(os.path.dirname(path), masked)
    ]

    def is_free(path: str) -> bool:
        return not shows(visible, path, places.home) and not within_any(path, OWN_TREES)

    links = {**added.links, **tools.links}
    persistent = {places.home + path[1:] for path in section.persistent}
    view = View(
        visible=sorted(visible),
        links={p: target for p, target in links.items() if is_free(p) and p not in SCRATCH},
        hidden=sorted(hidden),
        missing_trees=sorted(filter(is_free, added.missing_trees)),
        persistent=sorted(path for path in persistent if is_free(path) and path not in links),
        home_names=list(dict.fromkeys(section.home_names)),
    )
    notices = added.notices + [
        f"the project points {quoted(command)} at {quoted(path)}, which is not shown; "
        f"to show it, add {_flag('read', escape(path), places)}"
        for path in tools.withheld
        if is_free(path)
    ]
    if _is_below(places.cwd, masked) or not shows(covered, places.cwd, places.home):
        notices.append(_unseen_cwd(places))
    return view, notices


def shows(visible: Collection[str], path: str, home: str) -> bool:
    """Whether the path comes with a visible one. Scratch in between covers what is below it."""
    for step in lineage(path):
        if step in visible:
            return True
        if step == home or step in SCRATCH:
            return False
    return False


def _is_below(path: str, directories: Collection[str]) -> bool:
    return any(step in directories for step in lineage(path))


def _typed_links(text: str, origin: Origin) -> dict[str, str]:
    """Programs will use a path as the user typed it, so its links must be there too."""
    try:
        (typed,) = parse(text, BUILT_IN, origin).patterns.values()
        return follow(fixed_prefix(typed)).links if typed.startswith("/") else {}
    except (Malformed, OSError):
        return {}  # the offer was derived from other words


def _expand(pattern: str, *, dot_files: bool = False) -> list[str]:
    if not has_wildcard(pattern):
        return [fixed_prefix(pattern)]
    found = list(islice(glob.iglob(as_glob(pattern), include_hidden=dot_files), MAX_MATCHES + 1))
    if len(found) > MAX_MATCHES:
        raise EnforcerError(
            f"{quoted(pattern)} matches more than {MAX_MATCHES} paths; name their directory instead"
        )
    return found


def _matches(pattern: str, added: Additions) -> list[str]:
    """The user did not see where a matching link leads, so it may not leave the directory."""
    paths, strays = [], []
    for match in _expand(pattern):
        route = find(match)
        if route and not misleads(match, route, fixed_prefix(pattern)):
            added.links.update(route.links)
            if os.path.isfile(route.real) or os.path.isdir(route.real):
                paths.append(route.real)
        elif route:
            strays.append(f"{quoted(match)} is a link to {quoted(route.real)}")
    if strays:
        added.notices.append(f"{strays[0]}, which a '*' does not follow; name it to read it")
    elif not paths:
        added.notices.append(f"nothing matches {quoted(pattern)}, so it shows nothing")
    return paths


def _readable(section: ViewSection, places: Places, added: Additions) -> list[str]:
    paths = []
    for pattern in _anchored(section.readable, places):
        typed = fixed_prefix(pattern)
        route = find(typed)
        if route is None:
            continue
        if misleads(typed, route, places.project) or route.real in ("/", "/run"):
            added.notices.append(f"view.readable: {quoted(route.real)} cannot be shown this way")
            continue
        added.links.update(route.links)
        real = escape(route.real) + pattern.removeprefix(escape(typed))
        paths += _matches(real, added) if has_wildcard(pattern) else [route.real]
    return paths


def _to_hide(section: ViewSection, places: Places, readable: Sequence[str]) -> Iterator[str]:
    for pattern in _anchored(section.hide, places):
        for path in _expand(pattern, dot_files=True):
            route = find(path)
            # `python -m venv .env` is common, and holds no secret.
            if route is None or (path.endswith("/.env") and os.path.isfile(f"{path}/pyvenv.cfg")):
                continue
            # A repository's link must not blank out the system, nor a whole directory.
            if misleads(path, route, places.project) and (
                os.path.isdir(route.real) or within_any(route.real, [*readable, *OWN_TREES])
            ):
                continue
            yield route.real


def _around(path: str, named: Collection[str]) -> Iterator[str]:
    """The path, or if the user named something inside it, all the rest of it."""
    if not any(is_within(name, path) for name in named):
        yield path
    elif path not in named:
        try:
            inside = [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
        except OSError:
            yield path
            return
        for child in inside:
            yield from _around(child, named)


def _anchored(patterns: Iterable[str], places: Places) -> Iterator[str]:
    origin = Origin(places.base, places.home)
    return (absolute(pattern, origin) for pattern in dict.fromkeys(patterns))


def _unseen_cwd(places: Places) -> str:
    why = "is hidden" if places.project else "is too wide to be a project"
    remedy = "start in a project's directory"
    if places.cwd not in ("/", "/run") and not within_any(places.cwd, OWN_TREES):
        remedy += f", or add {_flag('read', escape(places.cwd) + '/', places)}"
    return f"{quoted(places.cwd)} {why}, so the run sees none of its files; {remedy}"


def _flag(operation: str, pattern: str, places: Places) -> str:
    selection = Selection(operation, {"path": pattern}, uses=None)
    return as_flag(spell(selection, BUILT_IN[operation], places.origin))
