"""Finds what the user would miss of a sandbox's scratch, which is gone when the sandbox ends.

That is a setting that was changed there, a program that was installed there, a file that was moved
there from the host, and what an MCP server saved in its home.
"""

import contextlib
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator
from itertools import islice

from enforcer.authority.kinds.base import Origin, escape, has_wildcard, matches, unescape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection, as_flag, spell
from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX
from enforcer.config import agent_settings
from enforcer.config.agent_settings import Document
from enforcer.config.profile import DEEP_KEY
from enforcer.kernel.files import opened, reopening_path
from enforcer.paths import is_within
from enforcer.protocol.plan import Plan, Watched
from enforcer.protocol.view_paths import within_any
from enforcer.text import quoted
from enforcer.user.broker.layout import Layout, Zone
from enforcer.user.lib.guard.host import Host

_LINES_OF_A_KIND = 6
_KEYS_SHOWN = 4
_MAX_NAME = 200
_MAX_MOVES = 1000
_MAX_ENTRIES = 2000  # to look at for one pattern
_MAX_DEPTH = 8
_MAX_BYTES = 4 << 20
# People change these by command, whether or not the run was given a copy.
_USUAL = (".gitconfig", ".config/git/config", ".bashrc", ".bash_profile", ".profile", ".zshrc")
_MARKERS = ("/.gitignore", "/CACHEDIR.TAG")  # tools leave these in a directory that they make
# The start of a path in the home that is one program's.
_OWN_PLACE = re.compile(r"(?:\.config/|\.local/(?:share/|state/)?)?[^/]+/?")


class Discards:
    def __init__(
        self,
        layout: Layout,
        host: Host,
        was_granted: Callable[[str], bool],
        plan: Plan,
        holder: str,
    ) -> None:
        """Before the command starts."""
        self._layout = layout
        self._host = host
        self._was_granted = was_granted
        self._moves: dict[str, str] = {}  # the path in scratch -> the host's
        self._watched = plan.watched if holder == MAIN_HOLDER else None
        self._server = holder if holder.startswith(SERVER_PREFIX) else None
        self._caches = plan.view.disposable if self._server else []
        self._origin = Origin(cwd=plan.cwd, home=plan.home)
        self._before: dict[str, bytes] = {}
        if self._watched is not None or self._server:
            # So far, the only files with content in the home are the generated ones.
            self._before = self._contents([*self._files_at(layout.home), *self._matches()])

    def moving_out(self, source: str, target: str) -> None:
        """The rename fails with EXDEV, so the program may copy the file and remove the host's."""
        if self._layout.zone(target) is Zone.SCRATCH and len(self._moves) < _MAX_MOVES:
            self._moves[target] = source

    def moved_in_scratch(self, source: str, target: str) -> None:
        for path in [path for path in self._moves if is_within(path, source)]:
            self.moving_out(self._moves[path], target + path.removeprefix(source))

    def report(self) -> list[str]:
        """Once the sandbox's processes are gone."""
        moved, changed = list(self._lost_files()), list(self._changed_settings())
        lines = _first(moved, "files were moved there too")
        lines += ["  to get one back: enforcer undo last PATH"] * bool(moved)
        lines += _first(list(self._saved_by_server()), "of its places were discarded too")
        lines += self._lost_programs()
        lines += _first(changed, "settings files were changed too")
        return lines + ["  settings do not outlast a run; change them outside"] * bool(changed)

    def _lost_files(self) -> Iterator[str]:
        for target, source in self._moves.items():
            with contextlib.suppress(OSError), opened(self._layout.backing, target):
                if self._host.status(source) is None:
                    yield (
                        f"{self._name(source)} is gone: it was moved to {self._name(target)}, "
                        "which is discarded with the run"
                    )

    def _saved_by_server(self) -> Iterator[str]:
        if self._server is None:
            return
        home, places = self._layout.home, dict[str, str]()
        for path, content in self._contents(self._files_at(home)).items():
            own = _OWN_PLACE.match(path.removeprefix(f"{home}/"))
            if path.endswith(_MARKERS):
                continue
            if own and content != self._before.get(path) and self._is_scratch(path):
                places.setdefault(f"{home}/{own[0]}"[: len(home) + _MAX_NAME], path)
        name, write = quoted(self._server.removeprefix(SERVER_PREFIX)), BUILT_IN["write"]
        for place, path in places.items():
            selection = spell(
                Selection("write", {"path": escape(place)}, None), write, self._origin
            )
            yield (
                f"discarded {self._name(path)}, which the MCP server {name} saved in its private "
                f"home; to let it use yours, add {as_flag(f'{self._server} {selection}')}"
            )

    def _lost_programs(self) -> list[str]:
        """As after `pipx install` or `make install PREFIX=~/.local`."""
        directory = f"{self._layout.home}/.local/bin"
        paths = (f"{directory}/{name}" for name in sorted(self._entries(directory)))
        lost = [p for p in paths if self._is_scratch(p) and self._host.status(p) is None]
        if self._watched is None or not lost:
            return []
        more = f" and {len(lost) - 1:,} more" * (len(lost) > 1)
        return [f"discarded the run's {self._name(lost[0])}{more}; install programs outside"]

    def _changed_settings(self) -> Iterator[str]:
        if self._watched is None:
            return
        matched = self._matches()
        after = self._contents([*self._before, *matched])
        for path in sorted({*self._before, *after}):
            before, now = self._before.get(path, b""), after.get(path, b"")
            rules = matched.get(path) or Watched()
            if before == now or rules.keys == [] or not self._is_scratch(path):
                continue
            old = _parsed(path, before, rules) if before or rules != Watched() else None
            new = None if old is None else _parsed(path, now, rules)
            if old is None or new is None:
                yield f"discarded the run's change to {self._name(path)}"
            elif keys := list(islice(_differences(old, new), _KEYS_SHOWN + 1)):
                names = [quoted(key[:_MAX_NAME]) for key in keys[:_KEYS_SHOWN]]
                listed = ", ".join(names + ["..."] * (len(keys) > _KEYS_SHOWN))
                yield f"discarded the run's change to {self._name(path)}: {listed}"

    def _is_scratch(self, path: str) -> bool:
        return self._layout.zone(path) is Zone.SCRATCH and not self._was_granted(path)

    def _matches(self) -> dict[str, Watched]:
        found = {f"{self._layout.home}/{name}": Watched() for name in _USUAL}
        for pattern, rules in (self._watched or {}).items():
            for path in self._expand(pattern):
                paths = self._files_at(path) if len(found) < _MAX_ENTRIES else [path]
                found |= dict.fromkeys(paths, rules)
        return found

    def _expand(self, pattern: str) -> list[str]:
        paths = [""]
        for part in pattern.split("/")[1:]:
            if has_wildcard(part):
                paths = [
                    f"{path}/{name}"
                    for path in paths
                    for name in self._entries(path)
                    if matches(part, name)
                ][:_MAX_ENTRIES]
            else:
                paths = [f"{path}/{unescape(part)}" for path in paths]
        return paths

    def _files_at(self, top: str) -> list[str]:
        """The path itself, or all below it."""
        paths = [top]
        for path in paths:
            has_room = len(paths) < _MAX_ENTRIES and path.count("/") < top.count("/") + _MAX_DEPTH
            if has_room and not within_any(path, self._caches):
                paths += [f"{path}/{name}" for name in self._entries(path)]
        return paths[:_MAX_ENTRIES]

    def _entries(self, directory: str) -> list[str]:
        with (
            contextlib.suppress(OSError),
            opened(self._layout.backing, directory, os.O_RDONLY | os.O_DIRECTORY) as descriptor,
            os.scandir(descriptor) as entries,
        ):
            return [entry.name for entry in islice(entries, _MAX_ENTRIES)]
        return []

    def _contents(self, paths: list[str]) -> dict[str, bytes]:
        found, room = {}, 16 * _MAX_BYTES
        for path in dict.fromkeys(paths):
            with contextlib.suppress(OSError), opened(self._layout.backing, path) as node:
                status = os.fstat(node)
                if stat.S_ISREG(status.st_mode) and status.st_size:
                    with open(reopening_path(node), "rb") as file:
                        found[path] = file.read(max(min(status.st_size, _MAX_BYTES, room), 1))
                    room -= len(found[path])
        return found

    def _name(self, path: str) -> str:
        home = self._layout.home
        return quoted(
            ("~" + path.removeprefix(home) if is_within(path, home) else path)[:_MAX_NAME]
        )


def _first(lines: list[str], more: str) -> list[str]:
    rest = len(lines) - _LINES_OF_A_KIND
    return lines[:_LINES_OF_A_KIND] + [f"{rest:,} more {more}"] * (rest > 0)


def _parsed(path: str, content: bytes, rules: Watched) -> Document | None:
    """The keys that count, or None if it is no table of JSON or TOML."""
    document = None
    with contextlib.suppress(ValueError, RecursionError):
        if path.endswith(".json"):
            document = json.loads(content or "{}")
        elif path.endswith(".toml") and not DEEP_KEY.search(content.decode()):
            document = tomllib.loads(content.decode())
    if not isinstance(document, dict):
        return None
    if rules.keys is not None:
        document = agent_settings.only_keys(document, rules.keys)
    return agent_settings.without_keys(document, rules.volatile)


def _differences(old: object, new: object, key: tuple[str, ...] = ()) -> Iterator[str]:
    """The dotted keys that differ. A key that is missing equals one that is empty."""
    old, new = (value if value not in ([], None) else {} for value in (old, new))
    if isinstance(old, dict) and isinstance(new, dict) and len(key) < _MAX_DEPTH:
        for name in {**old, **new}:
            yield from _differences(old.get(name), new.get(name), (*key, name))
    elif old != new:
        yield ".".join(key)
