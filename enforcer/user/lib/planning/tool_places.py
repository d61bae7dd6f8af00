"""Finds the paths that a tool's description stands for, by the user's variables and settings."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from enforcer.authority.kinds.base import escape
from enforcer.config.files import Resolution, read_start, resolve_links
from enforcer.config.tools import VARIABLE, Source
from enforcer.integrations.common.volumes import project_volume
from enforcer.paths import is_within
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import planted_file, planted_link

MAX_SETTINGS_BYTES = 256 * 1024
MAX_MATCHES = 1000  # of one `*`; each costs a mount
_XDG_DEFAULTS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


class Places:
    def __init__(self, host: Mapping[str, str], dirs: LaunchDirs) -> None:
        self.tool = ""  # the one that notices are about
        self.notices: list[str] = []
        self.variables: dict[str, str] = {}  # those that a path came from
        self.search_path = [*filter(os.path.isabs, dict.fromkeys(host.get("PATH", "").split(":")))]
        self._host, self._dirs = host, dirs

    def paths(self, place: Sequence[Source], *, every: bool = False) -> Iterator[str]:
        """The first alternative that has a value. The tool must find it there in the run, too."""
        for source in place:
            text = source.path or self._program(source.program) or self._found_in(source)
            if text and (path := self.expand(text + source.append)) and os.path.isabs(path):
                for name in () if every else _names_in(f"{text} {source.file}"):
                    if name != "HOME" and self._host.get(name):
                        self.variables[name] = self._host[name]
                yield os.path.normpath(path)
                if not every:
                    return

    def expand(self, text: str) -> str | None:
        """None if it names a variable that is not set."""
        values = {name: self._value(name) for name in _names_in(text)}
        if not all(values.values()):
            return None
        text = VARIABLE.sub(lambda found: values[found[1] or found[2]], text)
        return self._dirs.home + text[1:] if text.startswith("~/") else text

    def read(self, path: str) -> str | None:
        """None if it is absent, or not the user's own."""
        try:
            if not os.path.isfile(path):
                return None
            resolved = resolve_links(path)
            if self.is_in_project(resolved):
                return None  # the run sees the real one
            if untrusted := planted_file(resolved):
                self.tell(f"its settings are left out: {untrusted}")
                return None
            content = read_start(resolved.real, MAX_SETTINGS_BYTES + 1)
        except OSError as error:
            self.tell(f"{quoted(path)} is left out: {error.strerror}")
            return None
        if len(content) > MAX_SETTINGS_BYTES:
            self.tell(f"{quoted(path)} is left out: it is over {MAX_SETTINGS_BYTES // 1024} KiB")
            return None
        return os.fsdecode(content)

    def followed(self, path: str) -> Resolution | None:
        try:
            resolved = resolve_links(path)
            if self.is_in_project(resolved):
                return None  # the project's grant decides
            if untrusted := planted_link(resolved):
                self.tell(f"{quoted(path)} is not shown: {untrusted}")
                return None
        except OSError as error:
            self.tell(f"{quoted(path)} is not shown: {error.strerror}")
            return None
        return resolved

    def tell(self, text: str) -> None:
        if (notice := f"{printable(self.tool)}: {text}") not in self.notices:
            self.notices.append(notice)

    def is_in_project(self, resolved: Resolution) -> bool:
        project = self._dirs.untrusted_root
        return any(is_within(p, project) for p in (*resolved.links, resolved.real) if project)

    def _program(self, name: str | None) -> str | None:
        """Where it really is, if it is the user's own."""
        paths = (f"{entry}/{name}" for entry in self.search_path if name)
        path = next((path for path in paths if os.access(path, os.X_OK)), None)
        try:
            if path is None or self.is_in_project(resolved := resolve_links(path)):
                return None
            return None if planted_file(resolved, installs=True) else resolved.real
        except OSError:
            return None

    def _found_in(self, source: Source) -> str | None:
        file = self.expand(source.file or "")
        text = self.read(file) if file and os.path.isabs(file) else None
        if text is None or source.pattern is None:
            return None
        found = re.findall(source.pattern, text.removeprefix("\ufeff"), re.MULTILINE)
        return found[-1].strip().strip("\"'") if found else None

    def _value(self, name: str) -> str:
        home, value = self._dirs.home, self._host.get(name, "")
        if name in _XDG_DEFAULTS and not os.path.isabs(value):
            return f"{home}/{_XDG_DEFAULTS[name]}"
        if name == "PROJECT_VOLUME":
            return (self._dirs.project and project_volume(self._dirs.project, home)) or ""
        # Of a list such as GOPATH, tools write to the first.
        return home if name == "HOME" else value.partition(":")[0]


def matching(path: str) -> list[str]:
    if "*" not in path:
        return [path]
    # Most tools are absent, and compiling a pattern takes longer than this look.
    if not os.path.isdir(os.path.dirname(path.partition("*")[0])):
        return []
    return sorted(glob.glob("*".join(map(glob.escape, path.split("*")))))


def as_pattern(path: str) -> str:
    return "*".join(map(escape, path.split("*")))


def _names_in(text: str) -> list[str]:
    return [plain or braced for plain, braced in VARIABLE.findall(text)]
