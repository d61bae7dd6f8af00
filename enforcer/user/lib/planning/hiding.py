"""What a run's sandboxes must not see, and what the user is told about it."""

import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection, as_flag, spell
from enforcer.paths import is_within, lineage
from enforcer.protocol.plan import View
from enforcer.text import quoted
from enforcer.user.lib.planning import additions
from enforcer.user.lib.planning.places import Places
from enforcer.user.lib.planning.search import Matches, hard_links, remedy, search

MAX_NAMED_IN_A_LINE = 5
_LEARNING = threading.Lock()


class Hiding:
    """One for each run. It forgets nothing, so that no later view shows more than the first."""

    def __init__(self, patterns: Sequence[str], places: Places) -> None:
        self._patterns = patterns
        self.places = places
        self._searched: set[str] = set()
        self._opened: set[str] = set()
        self.found = Matches()
        # The files that credentials were read from. No selection shows one.
        self.credentials: set[str] = set()
        self.spellings: Sequence[bytes] = ()
        # Untracked files that the run's git is told to ignore.
        self.ignored: set[str] = set()

    def look(self, *, relative: bool) -> None:
        """The project is searched once: it may be large, and the run may since have changed it."""
        places, project = self.places, self.places.project
        chosen = [each for each in self._patterns if relative or each.startswith(("/", "~/"))]
        patterns = set(additions.anchored(chosen, places)) - self._searched
        found = search(patterns, places)
        self._learn(found | hard_links(found.paths - self.found.paths, places))
        self._searched.update(p for p in patterns if project and is_within(p, escape(project)))

    def add(self, paths: Collection[str]) -> None:
        self._learn(Matches(set(paths)))

    def _learn(self, found: Matches) -> None:
        # Delegates are planned in several threads.
        with _LEARNING:
            self.found |= found

    def add_credentials(self, files: Collection[str], spellings: Sequence[bytes]) -> None:
        self.spellings = spellings
        twins = hard_links(files, self.places)
        self.credentials |= {*files, *twins.paths}
        self._learn(Matches(closed=twins.closed))

    def masked(self, named: Mapping[str, str]) -> set[str]:
        """What stays hidden, once the user has named these."""
        above = {step for path in named for step in lineage(os.path.dirname(path))}
        self._opened |= self.found.paths.intersection(above).difference(named)
        parts = {part for path in self.found.paths for part in _unnamed(path, named)}
        # Naming a closed directory does not name the secrets that may be in it.
        return parts | self.found.closed.keys() | self.credentials

    def partly_shown(self, secrets: Collection[str]) -> list[str]:
        """Hidden directories in which the user named something. No tree may change the rest."""
        return sorted(self._opened.difference(secrets))

    def notices(self, view: View) -> Iterator[str]:
        places, secrets = self.places, set(view.secrets)
        hidden = [path for path in view.hidden if path in secrets]
        tracked = {step for path in view.stand_ins for step in lineage(path)}
        closed = [path for path in hidden if path in self.found.closed]
        if closed:
            first = closed[0]
            more = f" (and {len(closed) - 1} more)" * (len(closed) > 1)
            yield (
                f"{brief(first, places)}{more} is hidden whole, since it cannot be searched for "
                f"files to hide: {remedy(first, self.found.closed[first])}"
            )
        for link in sorted(self.found.spared)[:1]:
            yield f"{brief(link, places)} is not hidden, since it leads to a file of the system's"
        own = [p for p in hidden if places.project and is_within(p, places.project)]
        own += self.found.linked.intersection(hidden)
        own = sorted(set(own) - set(closed), key=lambda path: (path.count("/"), path))
        if not own:
            return
        names = [
            brief(path, places) + " (the run sees git's version)" * (path in tracked)
            for path in own[:MAX_NAMED_IN_A_LINE]
        ]
        more = f" and {len(own) - len(names)} more" * (len(own) > len(names))
        showable = [path for path in own if path not in self.credentials]
        how = "no grant shows a credential"
        if showable:
            how = how_to_show(showable[0], places, "it" if len(own) == 1 else "one")
        yield f"hidden from this run: {', '.join(names)}{more}; {how}"


def brief(path: str, places: Places) -> str:
    return quoted(path.removeprefix(places.cwd + "/"))


def how_to_show(path: str, places: Places, it: str = "it") -> str:
    selection = Selection("read", {"path": escape(path) + "/" * os.path.isdir(path)}, uses=None)
    return f"to show {it}, add {as_flag(spell(selection, BUILT_IN['read'], places.origin))}"


def all_but(directory: str, spared: Collection[str]) -> Iterator[str]:
    """The fewest paths that hold all of a directory except these. Links are left out."""
    on_the_way = {step for path in spared for step in lineage(path)}
    pending = [directory]
    while pending:
        path = pending.pop()
        if path not in on_the_way:
            yield path
        elif path not in spared:
            pending += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]


def _unnamed(secret: str, named: Mapping[str, str]) -> list[str]:
    """The secret, or if the user named something inside it, all the rest of it."""
    try:
        return list(all_but(secret, {p for p, typed in named.items() if is_within(typed, secret)}))
    except OSError:
        return [secret]
