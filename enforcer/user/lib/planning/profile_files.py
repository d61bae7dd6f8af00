"""Finds profile files by name or path, and reads each one once."""

import difflib
import glob
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from enforcer.config import profile
from enforcer.config.files import Resolution, read_start, resolve_links
from enforcer.errors import EnforcerError
from enforcer.protocol.view_paths import within_any
from enforcer.shipped import directory as shipped_directory
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import is_present

MAX_BYTES = 256 * 1024
MAX_PROFILES = 64
DEFAULT = "default"
SHIPPED = os.path.realpath(shipped_directory("profiles"))
SYSTEM = "/etc/enforcer/profiles"


class ProfileFile(NamedTuple):
    name: str
    path: str  # absolute, with its links as they were given
    source: str  # "user", "system", "shipped", "project", or "file" for any other place


class LoadedProfile(NamedTuple):
    entry: ProfileFile
    resolved: Resolution
    content: bytes  # read once, so that the trusted bytes are the parsed bytes
    profile: profile.Profile


def user_config_directory(home: str) -> str:
    return f"{home}/.config/enforcer"


def search_directories(dirs: LaunchDirs) -> dict[str, str]:
    """In the order of look-up. The project comes last, so that it can shadow nothing."""
    return {
        "user": f"{user_config_directory(dirs.home)}/profiles",
        "system": SYSTEM,
        "shipped": SHIPPED,
        "project": os.path.join(dirs.base, ".enforcer/profiles"),
    }


def list_all(dirs: LaunchDirs) -> list[ProfileFile]:
    return [
        ProfileFile(file.removesuffix(".toml"), f"{directory}/{file}", source)
        for source, directory in search_directories(dirs).items()
        for file in sorted(glob.glob("*.toml", root_dir=directory))
    ]


def select(wanted: Sequence[str], dirs: LaunchDirs) -> tuple[list[ProfileFile], list[str]]:
    """The files that a launch applies, in order, and notices of project files that are shadowed."""
    if len(wanted) > MAX_PROFILES:
        raise EnforcerError(f"a run takes at most {MAX_PROFILES} profiles")
    chosen: dict[str, ProfileFile] = {}
    notices = []
    for word in dict.fromkeys([DEFAULT, *wanted]):
        found = candidates(word, dirs)
        used = in_use(found)
        for entry in used:
            chosen.setdefault(entry.path, entry)
        notices += [
            f"the project's profile {quoted(entry.path)} is not used, because {quoted(word)} "
            f"means {quoted(used[-1].path)}; to use it, give --profile its path"
            for entry in found
            if entry.source == "project" and entry not in used
        ]
    return list(chosen.values()), notices


def in_use(same_name: Sequence[ProfileFile]) -> list[ProfileFile]:
    """The first file of a name wins, but the system's and the user's `default` add to ours."""
    if same_name[0].name == DEFAULT and len(same_name) > 1:
        return [entry for entry in reversed(same_name) if entry.source != "project"]
    return [same_name[0]]


def candidates(word: str, dirs: LaunchDirs) -> list[ProfileFile]:
    """Every file that a name or a path could mean, best first. Raises if there is none."""
    if "\0" in word or not word:
        raise EnforcerError(f"{quoted(word)} is neither a profile's name nor a file")
    if "/" in word or word.lower().endswith(".toml"):
        path = dirs.home + word[1:] if word.startswith("~/") else word
        path = os.path.normpath(os.path.join(dirs.cwd, path))
        directory, file = os.path.split(path)
        source = next(
            (s for s, place in search_directories(dirs).items() if place == directory), "file"
        )
        return [ProfileFile(file.removesuffix(".toml"), path, source)]
    directories = search_directories(dirs).items()
    entries = (ProfileFile(word, f"{path}/{word}.toml", source) for source, path in directories)
    if found := list(filter(_exists, entries)):
        return found
    names = sorted({entry.name for entry in list_all(dirs)})
    close = difflib.get_close_matches(word.lower(), names, n=1)
    hint = f"did you mean {quoted(close[0])}?" if close else f"there are {', '.join(names)}"
    if os.path.isfile(os.path.join(dirs.cwd, word)):
        hint = f"for the file, write {quoted('./' + word)}"
    raise EnforcerError(f"there is no profile {quoted(word)}; {printable(hint)}")


def _exists(entry: ProfileFile) -> bool:
    # The project's directory comes last and extends nothing, so an error there loses no profile.
    return os.path.lexists(entry.path) if entry.source == "project" else is_present(entry.path)


def load(entry: ProfileFile) -> LoadedProfile:
    if within_any(entry.path, ("/proc", "/dev/fd", "/dev/stdin")):
        # The daemon's child would find its own descriptors there, not the caller's.
        raise EnforcerError(f"{printable(entry.path)}: a profile must be saved as a regular file")
    try:
        resolved = resolve_links(entry.path)
        content = read_start(resolved.real, MAX_BYTES + 1)
    except OSError as error:
        raise EnforcerError(f"{printable(entry.path)}: cannot read it: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise EnforcerError(f"{printable(entry.path)}: larger than {MAX_BYTES // 1024} KiB")
    return LoadedProfile(entry, resolved, content, _parse(content, entry.path))


def shipped() -> list[profile.Profile]:
    return [
        load(ProfileFile(file.removesuffix(".toml"), f"{SHIPPED}/{file}", "shipped")).profile
        for file in glob.glob("*.toml", root_dir=SHIPPED)
    ]


@cache
def shipped_tools() -> profile.Profile:
    files = sorted(glob.glob(f"{glob.escape(SHIPPED)}/tools/*.toml"))
    described = (profile.parse(read_start(file, MAX_BYTES), file) for file in files)
    return profile.merge([profile.Profile(), *described])


_parse = lru_cache(maxsize=MAX_PROFILES)(profile.parse)
