"""Finds profile files by name or path, and reads each one once."""

import difflib
import glob
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from enforcer.config import profile
from enforcer.config.files import Route, follow, read_start
from enforcer.errors import EnforcerError
from enforcer.protocol.view_paths import within_any
from enforcer.shipped import directory as shipped_directory
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.places import Places
from enforcer.user.lib.planning.provenance import is_present

MAX_BYTES = 256 * 1024
MAX_PROFILES = 64
DEFAULT = "default"
SHIPPED = os.path.realpath(shipped_directory("profiles"))
SYSTEM = "/etc/enforcer/profiles"


class Entry(NamedTuple):
    name: str
    path: str  # absolute, with its links as they were given
    shelf: str  # "user", "system", "shipped", "project", or "file" for any other place


class Loaded(NamedTuple):
    entry: Entry
    route: Route
    content: bytes  # what was parsed is what trust is checked against
    profile: profile.Profile


def own_directory(home: str) -> str:
    return f"{home}/.config/enforcer"


def shelves(places: Places) -> dict[str, str]:
    """In the order of look-up. The project comes last, so that it can shadow nothing."""
    return {
        "user": f"{own_directory(places.home)}/profiles",
        "system": SYSTEM,
        "shipped": SHIPPED,
        "project": os.path.join(places.base, ".enforcer/profiles"),
    }


def everything(places: Places) -> list[Entry]:
    return [
        Entry(file.removesuffix(".toml"), f"{directory}/{file}", shelf)
        for shelf, directory in shelves(places).items()
        for file in sorted(glob.glob("*.toml", root_dir=directory))
    ]


def select(wanted: Sequence[str], places: Places) -> tuple[list[Entry], list[str]]:
    """The files that a launch applies, in order, and notices of project files passed over."""
    if len(wanted) > MAX_PROFILES:
        raise EnforcerError(f"a run takes at most {MAX_PROFILES} profiles")
    chosen: dict[str, Entry] = {}
    notices = []
    for word in dict.fromkeys([DEFAULT, *wanted]):
        found = candidates(word, places)
        used = in_use(found)
        for entry in used:
            chosen.setdefault(entry.path, entry)
        notices += [
            f"the project's profile {quoted(entry.path)} is not used, because {quoted(word)} "
            f"means {quoted(used[-1].path)}; to use it, give --profile its path"
            for entry in found
            if entry.shelf == "project" and entry not in used
        ]
    return list(chosen.values()), notices


def in_use(namesakes: Sequence[Entry]) -> list[Entry]:
    """Of one name the first counts, except that the machine and the user add to `default`."""
    if namesakes[0].name == DEFAULT and len(namesakes) > 1:
        return [entry for entry in reversed(namesakes) if entry.shelf != "project"]
    return [namesakes[0]]


def candidates(word: str, places: Places) -> list[Entry]:
    """Every file that a name or a path could mean, best first. Never none."""
    if "\0" in word or not word:
        raise EnforcerError(f"{quoted(word)} is neither a profile's name nor a file")
    if "/" in word or word.lower().endswith(".toml"):
        path = places.home + word[1:] if word.startswith("~/") else word
        path = os.path.normpath(os.path.join(places.cwd, path))
        directory, file = os.path.split(path)
        shelf = next((s for s, place in shelves(places).items() if place == directory), "file")
        return [Entry(file.removesuffix(".toml"), path, shelf)]
    entries = (Entry(word, f"{place}/{word}.toml", s) for s, place in shelves(places).items())
    if found := list(filter(_is_there, entries)):
        return found
    names = sorted({entry.name for entry in everything(places)})
    close = difflib.get_close_matches(word.lower(), names, n=1)
    hint = f"did you mean {quoted(close[0])}?" if close else f"there are {', '.join(names)}"
    if os.path.isfile(os.path.join(places.cwd, word)):
        hint = f"for the file, write {quoted('./' + word)}"
    raise EnforcerError(f"there is no profile {quoted(word)}; {printable(hint)}")


def _is_there(entry: Entry) -> bool:
    # The project's shelf comes last and adds to nothing, so no profile is lost if it is closed.
    return os.path.lexists(entry.path) if entry.shelf == "project" else is_present(entry.path)


def load(entry: Entry) -> Loaded:
    if within_any(entry.path, ("/proc", "/dev/fd", "/dev/stdin")):
        # The daemon's child would find its own descriptors there, not the caller's.
        raise EnforcerError(f"{printable(entry.path)}: a profile must be saved as a regular file")
    try:
        route = follow(entry.path)
        content = read_start(route.real, MAX_BYTES + 1)
    except OSError as error:
        raise EnforcerError(f"{printable(entry.path)}: cannot read it: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise EnforcerError(f"{printable(entry.path)}: larger than {MAX_BYTES // 1024} KiB")
    return Loaded(entry, route, content, _parse(content, entry.path))


def shipped() -> list[profile.Profile]:
    return [
        load(Entry(file.removesuffix(".toml"), f"{SHIPPED}/{file}", "shipped")).profile
        for file in glob.glob("*.toml", root_dir=SHIPPED)
    ]


_parse = lru_cache(maxsize=MAX_PROFILES)(profile.parse)
