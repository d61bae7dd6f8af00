"""Makes the copies of tools' settings that a run gets, less their secrets."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from enforcer.config.tools import Settings, Source
from enforcer.paths import is_within, lineage
from enforcer.protocol.view_paths import OWN_TREES, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import hide_search
from enforcer.user.lib.planning.hiding import how_to_show
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.own_hiding import hidden_by_user
from enforcer.user.lib.planning.tool_places import MAX_MATCHES, Places, matching
from enforcer.user.lib.planning.view_additions import absolute_patterns

# Up to the last `@`, since people leave one in a password unescaped. A quote may be in one too.
_LOGIN = re.compile(r"""(?<=://)(?!git@)(?:[^/\s"'<>]|'(?![,\]}]))*@""")


class SettingsCopies:
    def __init__(
        self, places: Places, hide: Sequence[str], secrets: Sequence[str], dirs: LaunchDirs
    ) -> None:
        """`hide` are the profiles' patterns, and `secrets` those of all tools."""
        self.withheld: list[str] = []  # originals that hold more than the run may read
        self.absent: list[str] = []  # where the user has none, and a run may make one
        self._places, self._hide, self._secrets, self._dirs = places, hide, secrets, dirs
        self._texts: dict[str, str] = {}  # by real path
        self._spellings: dict[str, str] = {}  # path in the run -> real path

    @property
    def files(self) -> dict[str, str]:
        return {path: self._texts[real] for path, real in self._spellings.items()}

    def add(self, settings: Settings) -> None:
        for place in (settings.file, *settings.files):
            for path in self._originals(place):
                if os.path.isfile(path) and not within_any(path, OWN_TREES):
                    if not self._is_hidden(os.path.realpath(path), place, settings):
                        self._copy(path, settings)
                elif is_within(path, self._dirs.home):
                    self.absent.append(path)

    def _originals(self, place: Sequence[Source]) -> Iterator[str]:
        if place and (text := place[0].path or "").startswith("../"):
            yield from self._above_project(text[2:])
        else:
            for path in self._places.paths(place):
                yield from matching(path)[:MAX_MATCHES]

    def _above_project(self, name: str) -> Iterator[str]:
        """Those directories can be a clone's, whose links could lead to any file of the user's."""
        for above in lineage(os.path.dirname(self._dirs.base)):
            path = above + name
            if not os.path.isfile(path):
                continue
            if above == self._dirs.home or (real := os.path.realpath(path)) == path:
                yield path
            else:
                cause = f"{quoted(path)} is left out: a link leads it to {quoted(real)}"
                self._places.tell(f"{cause}; {how_to_show(path, self._dirs)}")

    def _copy(self, path: str, settings: Settings) -> None:
        real = os.path.realpath(path)
        if (text := self._places.read(path)) is None:
            # A cache or a wide grant would show it whole.
            if (settings.keep or settings.redact) and self._places.followed(path):
                self.withheld.append(path)
            return
        # Where several descriptions name a file, the rules of them all apply.
        kept = self._texts.get(real, text)
        if settings.keep:
            wanted = [re.compile(each) for each in settings.keep]
            lines = kept.removeprefix("\ufeff").splitlines(keepends=True)
            kept = "".join(line for line in lines if any(each.search(line) for each in wanted))
        self._texts[real] = kept = redacted(kept, settings.redact)
        directory, name = os.path.split(path)
        # The run's home has none of the user's links, unless something else brings them.
        for spelling in (path, f"{os.path.realpath(directory)}/{name}", real):
            self._spellings[spelling] = real
        if kept != text:
            self.withheld.append(path)

    def _is_hidden(self, real: str, place: Sequence[Source], settings: Settings) -> bool:
        """Of a secret file, there is a copy only if a table names it and says what to take out."""
        if within_any(real, self._hidden_by_user):
            return True
        if any("*" in (source.path or "") for source in place):
            return within_any(real, self._all_hidden)
        return not (settings.keep or settings.redact) and within_any(real, self._secret_files)

    @cached_property
    def _hidden_by_user(self) -> set[str]:
        return hidden_by_user(self._hide, self._dirs)

    @cached_property
    def _secret_files(self) -> set[str]:
        return hide_search.search(self._secrets, self._dirs).paths

    @cached_property
    def _all_hidden(self) -> set[str]:
        patterns = absolute_patterns((p for p in self._hide if p.startswith("~/")), self._dirs)
        return self._secret_files | hide_search.search(patterns, self._dirs).paths


def redacted(text: str, patterns: Sequence[str]) -> str:
    def rest(found: re.Match[str]) -> str:
        start, end = found.span("secret" if found.groupdict().get("secret") is not None else 0)
        return found.string[found.start() : start] + found.string[end : found.end()]

    for pattern in patterns:
        text = re.sub(pattern, rest, text, flags=re.MULTILINE)
    return _LOGIN.sub("", text)
