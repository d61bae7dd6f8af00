"""Tracks the paths that are hidden from a run's sandboxes, and words the notices about them."""

import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection, as_flag, spell
from enforcer.paths import is_within, lineage
from enforcer.protocol.plan import View
from enforcer.text import quoted
from enforcer.user.lib.planning import view_additions
from enforcer.user.lib.planning.hide_search import Matches, hard_links, remedy, search
from enforcer.user.lib.planning.launch_dirs import LaunchDirs

MAX_NAMED_IN_A_LINE = 5
_LOCK = threading.Lock()


class Hiding:
    """One for each run. Paths are only added, so no later view shows more than the first."""

    def __init__(self, patterns: Sequence[str], dirs: LaunchDirs) -> None:
        self._patterns = patterns
        self.dirs = dirs
        self._searched: set[str] = set()
        self._partly_shown: set[str] = set()
        self.found = Matches()
        # The files that credentials were read from. No selection shows one.
        self.credentials: set[str] = set()
        self.credential_values: Sequence[bytes] = ()
        # Untracked files that the run's git is told to ignore.
        self.ignored: set[str] = set()

    def find_matches(self, *, relative: bool) -> None:
        """The project is searched once: it may be large, and the run may since have changed it."""
        dirs, project = self.dirs, self.dirs.project
        chosen = [each for each in self._patterns if relative or each.startswith(("/", "~/"))]
        patterns = set(view_additions.absolute_patterns(chosen, dirs)) - self._searched
        found = search(patterns, dirs)
        self._record(found | hard_links(found.paths - self.found.paths, dirs))
        self._searched.update(p for p in patterns if project and is_within(p, escape(project)))

    def add(self, paths: Collection[str]) -> None:
        self._record(Matches(set(paths)))

    def _record(self, found: Matches) -> None:
        # Delegates are planned in several threads.
        with _LOCK:
            self.found |= found

    def add_credentials(self, files: Collection[str], credential_values: Sequence[bytes]) -> None:
        self.credential_values = credential_values
        other_names = hard_links(files, self.dirs)
        self.credentials |= {*files, *other_names.paths}
        self._record(Matches(unsearchable=other_names.unsearchable))

    def masked(self, named: Mapping[str, str]) -> set[str]:
        """The paths that stay hidden, given those that the user's selections name explicitly."""
        above = {step for path in named for step in lineage(os.path.dirname(path))}
        self._partly_shown |= self.found.paths.intersection(above).difference(named)
        parts = {part for path in self.found.paths for part in _unnamed(path, named)}
        # An unsearchable directory stays hidden even if it is named, as it may hold secrets.
        return parts | self.found.unsearchable.keys() | self.credentials

    def partly_shown(self, secrets: Collection[str]) -> list[str]:
        """Hidden directories in which the user named something. No tree may change the rest."""
        return sorted(self._partly_shown.difference(secrets))

    def notices(self, view: View) -> Iterator[str]:
        dirs, secrets = self.dirs, set(view.secrets)
        hidden = [path for path in view.hidden if path in secrets]
        tracked = {step for path in view.stand_ins for step in lineage(path)}
        unsearchable = [path for path in hidden if path in self.found.unsearchable]
        if unsearchable:
            first = unsearchable[0]
            more = f" (and {len(unsearchable) - 1} more)" * (len(unsearchable) > 1)
            yield (
                f"{short_name(first, dirs)}{more} is hidden whole, since it cannot be searched for "
                f"files to hide: {remedy(first, self.found.unsearchable[first])}"
            )
        for link in sorted(self.found.system_links)[:1]:
            name = short_name(link, dirs)
            yield f"{name} is not hidden, since it leads to a file of the system's"
        # Nobody expects ~/.bashrc to be hidden, as it is if a helper's script may use it.
        unexpected = self.credentials.intersection(hidden) - self.found.paths - view.files.keys()
        if dot_files := sorted(p for p in unexpected if _is_dot_file(p, dirs.home)):
            listed = ", ".join(short_name(path, dirs) for path in dot_files[:MAX_NAMED_IN_A_LINE])
            yield f"hidden, since a credential may be there: {listed}; no grant shows a credential"
        own = [p for p in hidden if dirs.project and is_within(p, dirs.project)]
        own += self.found.linked.intersection(hidden)
        own = sorted(set(own) - set(unsearchable), key=lambda path: (path.count("/"), path))
        if not own:
            return
        names = [
            short_name(path, dirs) + " (the run sees git's version)" * (path in tracked)
            for path in own[:MAX_NAMED_IN_A_LINE]
        ]
        more = f" and {len(own) - len(names)} more" * (len(own) > len(names))
        showable = [path for path in own if path not in self.credentials]
        how = "no grant shows a credential"
        if showable:
            how = how_to_show(showable[0], dirs, "it" if len(own) == 1 else "one")
        yield f"hidden from this run: {', '.join(names)}{more}; {how}"


def short_name(path: str, dirs: LaunchDirs) -> str:
    return quoted(path.removeprefix(dirs.cwd + "/"))


def how_to_show(path: str, dirs: LaunchDirs, it: str = "it") -> str:
    selection = Selection("read", {"path": escape(path) + "/" * os.path.isdir(path)}, uses=None)
    return f"to show {it}, add {as_flag(spell(selection, BUILT_IN['read'], dirs.origin))}"


def all_except(directory: str, excepted: Collection[str]) -> Iterator[str]:
    """The fewest paths that hold all of a directory except these. Links are left out."""
    on_the_way = {step for path in excepted for step in lineage(path)}
    pending = [directory]
    while pending:
        path = pending.pop()
        if path not in on_the_way:
            yield path
        elif path not in excepted:
            pending += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]


def _is_dot_file(path: str, home: str) -> bool:
    directory, name = os.path.split(path)
    return directory == home and name.startswith(".") and os.path.isfile(path)


def _unnamed(secret: str, named: Mapping[str, str]) -> list[str]:
    """The secret, or if the user named something inside it, all the rest of it."""
    try:
        return list(
            all_except(secret, {p for p, typed in named.items() if is_within(typed, secret)})
        )
    except OSError:
        return [secret]
