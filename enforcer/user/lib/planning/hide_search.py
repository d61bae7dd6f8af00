"""Finds what `hide` patterns match, in a tree that an earlier run may have prepared.

Only ENOENT and ENOTDIR mean that nothing is there. A directory that cannot be searched is reported.
"""

import errno
import fnmatch
import os
import re
import stat
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from enforcer.authority.kinds.base import as_glob, has_wildcard, matches, unescape
from enforcer.config.files import resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import is_within, lineage
from enforcer.protocol.view_paths import KERNEL_TREES, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.view_additions import MAX_MATCHES

ANY_DEPTH = "**"
# By name alone: a marker such as pyvenv.cfg could be planted beside a secret.
SKIPPED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
ABSENT = (FileNotFoundError, NotADirectoryError)
# In bytes. A name in a deeper directory might not fit PATH_MAX, and so could not be masked.
MAX_DIRECTORY_LENGTH = 3800
_NAME_MAX = 255
_MAX_HARD_LINK_CHECKS = 256  # a hidden directory may be a browser's profile
_VENV = frozenset(
    {"bin", "etc", "include", "lib", "lib64", "man", "share", "src"}
    | {"pyvenv.cfg", ".gitignore", ".lock", "CACHEDIR.TAG"}
)


@dataclass
class Matches:
    paths: set[str] = field(default_factory=set)  # free of links
    links: set[str] = field(default_factory=set)  # on the way from a pattern to one of the paths
    unsearchable: dict[str, int] = field(default_factory=dict)  # directory -> errno
    system_links: set[str] = field(
        default_factory=set
    )  # links that match, but lead to system files
    linked: set[str] = field(default_factory=set)  # the paths to which a project's link led

    def __or__(self, other: "Matches") -> "Matches":
        return Matches(
            self.paths | other.paths,
            self.links | other.links,
            self.unsearchable | other.unsearchable,
            self.system_links | other.system_links,
            self.linked | other.linked,
        )


class _Suffix(NamedTuple):
    """What is left of a pattern at some directory."""

    pattern: str
    names: tuple[str, ...]


class _Step(NamedTuple):
    """What to look for in one directory."""

    here: frozenset[_Suffix]  # none starts with `**`
    deep: frozenset[_Suffix]  # all do
    literal: frozenset[str]
    wild: Callable[[str], object] | None


def search(patterns: Iterable[str], dirs: LaunchDirs) -> Matches:
    """The patterns are absolute. One walk serves them all."""
    return _Search(dirs).run(patterns)


def hard_links(files: Collection[str], dirs: LaunchDirs) -> Matches:
    """The project's other names for these files, and for the first few in these directories."""
    below = (path for top in files for path in islice(_breadth_first(top), _MAX_HARD_LINK_CHECKS))
    statuses = filter(None, map(_status, (*files, *below)))
    inodes = {(s.st_dev, s.st_ino) for s in statuses if stat.S_ISREG(s.st_mode) and s.st_nlink > 1}
    if not (inodes and dirs.project):
        return Matches()
    return _Search(dirs).for_inodes(inodes, dirs.project)


class _Search:
    def __init__(self, dirs: LaunchDirs) -> None:
        self._dirs = dirs
        self._found = Matches()
        self._by_pattern: dict[str, set[str]] = {}
        self._pending: list[tuple[str, frozenset[_Suffix], tuple[str, ...]]] = []
        # For each route to a directory, the links on it. Only the first route is walked.
        self._followed: dict[tuple[str, frozenset[_Suffix]], list[tuple[str, ...]]] = {}

    def run(self, patterns: Iterable[str]) -> Matches:
        self._pending.append(("", frozenset(map(_start, patterns)), ()))
        while self._pending:
            directory, suffixes, links = self._pending.pop()
            try:
                self._search_directory(directory, _step(suffixes), links)
            except ABSENT:
                continue
            except OSError as error:
                self._mark_unsearchable(directory, error, links)
        self._add_alternative_links()
        return self._result()

    def for_inodes(self, inodes: Collection[tuple[int, int]], top: str) -> Matches:
        numbers, pending = {number for _, number in inodes}, [top]
        while pending:
            directory = pending.pop()
            try:
                with _entries(directory) as entries:
                    for entry in entries:
                        if entry.name not in SKIPPED and entry.is_dir(follow_symlinks=False):
                            pending.append(f"{directory}/{entry.name}")
                        elif entry.inode() in numbers:
                            status = _status(path := f"{directory}/{entry.name}")
                            if status and (status.st_dev, status.st_ino) in inodes:
                                self._found.paths.add(path)
            except ABSENT:
                continue
            except OSError as error:
                self._mark_unsearchable(directory, error, ())
        return self._result()

    def _search_directory(self, directory: str, step: _Step, links: tuple[str, ...]) -> None:
        _, deep, literal, wild = step
        if not (deep or wild):
            for name in literal:
                self._visit(f"{directory}/{name}", step, links)
            return
        with _entries(directory) as entries:
            for entry in entries:
                name = entry.name
                if name in literal or (wild and wild(name)):
                    self._visit(f"{directory}/{name}", step, links)
                elif not deep or entry.is_file(follow_symlinks=False) or name in SKIPPED:
                    continue
                elif entry.is_dir(follow_symlinks=False):
                    self._pending.append((f"{directory}/{name}", deep, links))
                elif entry.is_symlink():
                    self._visit(f"{directory}/{name}", step, links)

    def _visit(self, path: str, step: _Step, links: tuple[str, ...]) -> None:
        name = os.path.basename(path)
        matched = [_Suffix(each, names[1:]) for each, names in step.here if matches(names[0], name)]
        deep = frozenset[_Suffix]() if name in SKIPPED else step.deep
        try:
            kind = os.lstat(path).st_mode
        except ABSENT:
            return
        if is_link := stat.S_ISLNK(kind):
            try:
                real, taken = resolve_links(path, ignore_errors=True)  # errors are noted below
            except OSError:
                return  # a loop, which leads to no file
            if not self._is_in_skipped_directory(real):
                deep = frozenset()
            path, links = real, (*links, *taken)
            if not (matched or deep) or not (kind := self._kind_of_target(path, links)):
                return
        for suffix in matched:
            if not suffix.names:
                self._add(path, name, links, suffix.pattern)
        suffixes = deep.union(suffix for suffix in matched if suffix.names)
        if not (suffixes and stat.S_ISDIR(kind)) or self._is_protected_target(path, links):
            return
        if (path, suffixes) in self._followed:
            self._followed[path, suffixes].append(links)
            return
        if is_link:
            self._followed[path, suffixes] = [links]
        self._pending.append((path.rstrip("/"), suffixes, links))

    def _add_alternative_links(self) -> None:
        """A route that was not walked leads to the same files, so protect its links as well."""
        found, waiting = self._found.links, [*self._followed.values()]
        while leading := [ways for ways in waiting if found.issuperset(ways[0])]:
            waiting = [ways for ways in waiting if not found.issuperset(ways[0])]
            found.update(link for ways in leading for way in ways for link in way)
        self._by_pattern["links lead to hidden files by"] = found

    def _is_in_skipped_directory(self, real: str) -> bool:
        """A run can move a directory to where `**` does not go, and leave a link in its place."""
        base = self._dirs.base
        return is_within(real, base) and not SKIPPED.isdisjoint(real.removeprefix(base).split("/"))

    def _kind_of_target(self, real: str, links: tuple[str, ...]) -> int:
        if any(len(name) > _NAME_MAX for name in real.split("/")):
            return 0
        try:
            return os.lstat(real).st_mode
        except ABSENT:
            return 0
        except OSError as error:
            self._mark_unsearchable(next(filter(os.path.lexists, lineage(real)), ""), error, links)
            return 0

    def _is_protected_target(self, real: str, links: tuple[str, ...]) -> bool:
        """A link in the repository must not cause system files or the project to be hidden."""
        project = self._dirs.project
        if not project or not any(is_within(link, project) for link in links):
            return False
        if is_within(project, real):
            return real != project
        is_system = real == "/etc" or within_any(real, ("/usr", *KERNEL_TREES))
        return is_system and not is_within(real, project)

    def _add(self, path: str, name: str, links: tuple[str, ...], pattern: str) -> None:
        if self._is_protected_target(path, links) or (links and path == self._dirs.project):
            self._found.system_links.update(links[-1:] if os.path.isfile(path) else ())
            return
        paths = [path]
        # `python -m venv .env` is common. Only what a venv is made of holds no secret.
        if name == ".env" and os.path.isfile(f"{path}/pyvenv.cfg") and os.access(path, os.R_OK):
            others = (entry for entry in os.scandir(path) if entry.name not in _VENV)
            paths = [entry.path for entry in others if not entry.is_symlink()]
        self._found.paths.update(paths)
        self._found.links.update(links if paths else ())
        if any(is_within(link, self._dirs.base) for link in links):
            self._found.linked.update(paths)
        self._by_pattern.setdefault(f"{quoted(pattern)} matches", set()).update(paths)

    def _mark_unsearchable(self, directory: str, error: OSError, links: tuple[str, ...]) -> None:
        status = _status(directory)
        if status and status.st_uid != os.geteuid() and not os.access(directory, os.X_OK):
            return  # a run cannot enter it either, nor change its mode
        if self._is_protected_target(directory or "/", links):
            return
        if is_within(self._dirs.base, directory) or is_within(self._dirs.home, directory):
            raise EnforcerError(
                f"cannot look for the files to hide in {quoted(directory or '/')}: "
                + remedy(directory or "/", error.errno or 0)
            )
        self._found.unsearchable[directory] = error.errno or 0
        self._found.links.update(links)

    def _result(self) -> Matches:
        """What lies in a hidden directory needs no mask of its own, and so is not counted."""
        found = self._found
        hidden = {*found.paths, *found.unsearchable}
        for what, paths in {
            **self._by_pattern,
            "hiding cannot look into": found.unsearchable,
        }.items():
            own = [path for path in paths if not within_any(os.path.dirname(path), hidden)]
            if len(own) > MAX_MATCHES:
                above = Counter(step for path in own for step in lineage(path))
                fullest = max(above, key=lambda step: (above[step] > len(own) // 2, len(step)))
                raise EnforcerError(
                    f"{what} more than {MAX_MATCHES} paths, most of them in {quoted(fullest)}; "
                    "remove them, or name their directory in view.hide"
                )
        return found


def _entries(directory: str) -> AbstractContextManager[Iterable[os.DirEntry[str]]]:
    if len(os.fsencode(directory)) > MAX_DIRECTORY_LENGTH:
        raise OSError(errno.ENAMETOOLONG, directory)
    # With the dot, a directory that can be listed but not entered fails too.
    return os.scandir(f"{directory}/.")


def _breadth_first(top: str) -> Iterator[str]:
    pending = deque([top])
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                yield entry.path
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)


def remedy(directory: str, error: int) -> str:
    if error == errno.EACCES:
        return f"it is closed; open it with `chmod u+rx {_shell_word(directory)}`"
    return "it lies too deep" if error == errno.ENAMETOOLONG else os.strerror(error)


def _shell_word(path: str) -> str:
    return path if re.fullmatch(r"[\w./-]+", path) else quoted(path.replace("'", "'\\''"))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _start(pattern: str) -> _Suffix:
    names = pattern.split("/")[1:]
    while names[-1:] == [ANY_DEPTH]:
        names.pop()  # all that is in a directory is hidden with the directory
    return _Suffix(pattern, tuple(names or ["*"]))


@lru_cache(maxsize=256)
def _step(suffixes: frozenset[_Suffix]) -> _Step:
    deep, here, pending = set(), set(), list(suffixes)
    while pending:
        suffix = pending.pop()
        if suffix.names[0] == ANY_DEPTH:
            deep.add(suffix)
            pending.append(suffix._replace(names=suffix.names[1:]))
        else:
            here.add(suffix)
    heads = {suffix.names[0] for suffix in here}
    literal = frozenset(unescape(head) for head in heads if not has_wildcard(head))
    wild = frozenset(filter(has_wildcard, heads))
    return _Step(frozenset(here), frozenset(deep), literal, _matcher(wild) if wild else None)


@lru_cache(maxsize=256)
def _matcher(names: frozenset[str]) -> Callable[[str], object]:
    return re.compile("|".join(fnmatch.translate(as_glob(name)) for name in names)).match
