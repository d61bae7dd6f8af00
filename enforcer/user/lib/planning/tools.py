"""Turns the descriptions of the tools that this user has into a run's view, files and variables."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from enforcer.authority.kinds.base import escape, matches
from enforcer.config.files import Resolution, peek, read_start, resolve_links
from enforcer.config.profile import EnvironmentSection, Profile, ViewSection, merge
from enforcer.config.tools import VARIABLE, Leak, Settings, Source, Tool
from enforcer.integrations.common.volumes import project_volume
from enforcer.paths import is_within, lineage
from enforcer.protocol.plan import Reference
from enforcer.protocol.view_paths import OWN_TREES, within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import profile_files
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_shared
from enforcer.user.lib.planning.provenance import planted_file, planted_link
from enforcer.user.lib.planning.tool_exports import Exporter

MAX_SETTINGS_BYTES = 256 * 1024
MAX_SEARCHED_BYTES = 4 << 20
MAX_MATCHES = 1000  # of one `*`; each costs a mount
_XDG_DEFAULTS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
# Up to the last `@`, since people leave one in a password unescaped.
_LOGIN = re.compile(r"""(?<=://)(?!git@)[^/\s"'<>]*@""")
_SECRET_NAME = re.compile(
    "TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTH|KEY|USERNAME", re.IGNORECASE
)


class ToolSetup:
    def __init__(self, profile: Profile, host: Mapping[str, str], dirs: LaunchDirs) -> None:
        self.files: dict[str, str] = {}  # copies of settings, path -> text
        self.environments: list[str] = []
        self.references: list[Reference] = []
        self.exporters: list[Exporter] = []
        self.notices: list[str] = []
        self._host, self._dirs = host, dirs
        self._view: dict[str, list[str]] = {
            "readable": [],
            "hide": [],
            "persistent": [],
            "held": [],
        }
        self.persistent = self._view["persistent"]
        self._caches: list[str] = []
        self._variables: dict[str, str] = {}
        self._search_path = [*filter(os.path.isabs, dict.fromkeys(host.get("PATH", "").split(":")))]
        tools = merge([profile_files.shipped_tools(), profile]).tools
        for self._name, tool in tools.items():
            # A secret is one whether or not its tool is at hand.
            for place in tool.secrets:
                self._view["hide"] += map(self._secret_pattern, self._paths(place, every=True))
            if tool.enabled and self._is_present(tool):
                self._add(tool)
        self.profile = self._extended(profile)

    def _extended(self, profile: Profile) -> Profile:
        """What a profile itself passes or sets comes first."""
        passed = profile.environment.passed
        variables = {
            name: value
            for name, value in self._variables.items()
            if not (name in self._host and any(matches(each, name) for each in passed))
        }
        view = ViewSection().model_copy(update={**self._view, "caches": self._caches})
        environment = EnvironmentSection().model_copy(update={"set": variables})
        update = {
            "view": merge([profile.view, view]),
            "environment": merge([environment, profile.environment]),
        }
        return profile.model_copy(update=update)

    def _secret_pattern(self, path: str) -> str:
        directory, name = os.path.split(path)
        if "*" not in name or "*" in directory or len(_matching(path)) <= MAX_MATCHES:
            return _as_pattern(path)
        many = f"over {MAX_MATCHES} files match {quoted(name)}, too many to hide; remove them"
        self._tell(f"{quoted(directory)} is not shown: {many}")
        return escape(directory)

    def _is_present(self, tool: Tool) -> bool:
        programs = (f"{entry}/{name}" for name in tool.programs for entry in self._search_path)
        markers = (os.path.join(self._dirs.base, p) for p in map(self._expand, tool.markers) if p)
        is_unconditional = not (tool.programs or tool.markers)
        return is_unconditional or any(os.access(p, os.F_OK) for p in (*programs, *markers))

    def _add(self, tool: Tool) -> None:
        for place in tool.caches:
            self._add_cache(place)
        for place in tool.environments:
            self.environments += self._add_cache(place)
        for place in tool.private:
            self._add_cache(place, is_private=True)
        for place in tool.readable:
            for path in self._paths(place):
                if not is_shared(os.path.realpath(path), self._dirs.home):
                    self._view["readable"].append(_as_pattern(path))
        for base in dict.fromkeys((self._dirs.base, self._dirs.cwd)):
            for each in tool.references:
                files = os.path.join(glob.escape(base), each.files)
                self.references.append(Reference(**each.model_dump() | {"files": files}))
        for settings in tool.settings:
            for place in (settings.file, *settings.files):
                for path in self._settings_files(place):
                    self._copy(path, settings)
        for leak in tool.leaks:
            self._hide_leak(leak)
        self._view["held"] += tool.held
        for exports in (each for each in tool.exports if each.when in self._host):
            for file in filter(None, map(self._expand, exports.files)):
                path = os.path.join(self._dirs.base, file)
                self.exporters.append(Exporter(self._name, path, exports.pattern))
        wild = [pattern for pattern in tool.passed if "*" in pattern]
        for name, value in self._host.items():
            is_matched = any(matches(pattern, name) for pattern in wild)
            if name in tool.passed or (is_matched and not _SECRET_NAME.search(name)):
                self._variables[name] = _redacted(value, tool.redact)
        self._variables |= tool.set

    def _add_cache(self, place: Sequence[Source], *, is_private: bool = False) -> list[str]:
        path = next(self._paths(place), None)
        if path is None or (resolved := self._followed(path)) is None:
            return []
        if is_shared(resolved.real, self._dirs.home) or within_any(resolved.real, OWN_TREES):
            self._tell(f"{quoted(resolved.real)} is not shown: it holds more than one tool's files")
        elif os.path.isdir(resolved.real) and not is_private:
            self._caches.append(escape(path))
            return [resolved.real]
        elif not resolved.links or is_within(resolved.real, self._dirs.home):
            self._view["persistent"].append(resolved.real)
            return [resolved.real]
        return []

    def _hide_leak(self, leak: Leak) -> None:
        files = (path for place in leak.files for path in self._paths(place, every=True))
        if not any(re.search(leak.pattern, peek(file, MAX_SEARCHED_BYTES)) for file in files):
            return
        patterns = [path for place in leak.into for path in self._paths(place, every=True)]
        self._view["hide"] += map(_as_pattern, patterns)
        found = dict.fromkeys(p for each in patterns for p in _matching(each) if os.path.exists(p))
        if found:
            names = ", ".join(map(quoted, found))
            remedy = "to show one, login and all, add --grant 'read PATH/'"
            self._tell(f"hidden, since it records logins there: {names}; {remedy}")

    def _settings_files(self, place: Sequence[Source]) -> list[str]:
        """`../NAME` is that file in each directory above the project."""
        if place and (text := place[0].path or "").startswith("../"):
            return [above + text[2:] for above in lineage(os.path.dirname(self._dirs.base))]
        return [file for path in self._paths(place) for file in _matching(path)[:MAX_MATCHES]]

    def _copy(self, path: str, settings: Settings) -> None:
        if within_any(path, OWN_TREES) or (text := self._read(path)) is None:
            return
        kept = text
        if settings.keep:
            wanted = [re.compile(each) for each in settings.keep]
            lines = text.removeprefix("\ufeff").splitlines(keepends=True)
            kept = "".join(line for line in lines if any(each.search(line) for each in wanted))
        kept = _redacted(kept, settings.redact)
        directory, name = os.path.split(path)
        # The run's home has none of the user's links, unless something else brings them.
        for spelling in {path, f"{os.path.realpath(directory)}/{name}", os.path.realpath(path)}:
            self.files[spelling] = kept
        if kept != text:
            self._view["hide"].append(escape(path))

    def _read(self, path: str) -> str | None:
        """None if it is absent, or not the user's own."""
        try:
            if not os.path.isfile(path):
                return None
            resolved = resolve_links(path)
            if self._is_in_project(resolved):
                return None  # the run sees the real one
            if untrusted := planted_file(resolved):
                self._tell(f"its settings are left out: {untrusted}")
                return None
            content = read_start(resolved.real, MAX_SETTINGS_BYTES + 1)
        except OSError as error:
            self._tell(f"{quoted(path)} is left out: {error.strerror}")
            return None
        if len(content) > MAX_SETTINGS_BYTES:
            self._tell(f"{quoted(path)} is left out: it is over {MAX_SETTINGS_BYTES // 1024} KiB")
            return None
        return os.fsdecode(content)

    def _followed(self, path: str) -> Resolution | None:
        try:
            resolved = resolve_links(path)
            if self._is_in_project(resolved):
                return None  # the project's grant decides
            if untrusted := planted_link(resolved):
                self._tell(f"{quoted(path)} is not shown: {untrusted}")
                return None
        except OSError as error:
            self._tell(f"{quoted(path)} is not shown: {error.strerror}")
            return None
        return resolved

    def _is_in_project(self, resolved: Resolution) -> bool:
        project = self._dirs.untrusted_root
        return any(is_within(p, project) for p in (*resolved.links, resolved.real) if project)

    def _paths(self, place: Sequence[Source], *, every: bool = False) -> Iterator[str]:
        """The first alternative that has a value. The tool must find it there in the run, too."""
        for source in place:
            text = source.path or self._program(source.program) or self._found_in(source)
            if text and (path := self._expand(text + source.append)) and os.path.isabs(path):
                for name in () if every else _names_in(f"{text} {source.file}"):
                    self._pass(name)
                yield os.path.normpath(path)
                if not every:
                    return

    def _pass(self, name: str) -> None:
        if name != "HOME" and (value := self._host.get(name)) and name not in self._variables:
            self._variables[name] = value
            # Other programs will want to write there as well.
            if name == "XDG_CACHE_HOME" and os.path.isabs(value):
                real = os.path.realpath(value)
                self._view["persistent"] += [real] * (not is_within(self._dirs.home, real))

    def _program(self, name: str | None) -> str | None:
        """Where it really is, if it is the user's own."""
        paths = (f"{entry}/{name}" for entry in self._search_path if name)
        path = next((path for path in paths if os.access(path, os.X_OK)), None)
        try:
            if path is None or self._is_in_project(resolved := resolve_links(path)):
                return None
            return None if planted_file(resolved, installs=True) else resolved.real
        except OSError:
            return None

    def _found_in(self, source: Source) -> str | None:
        file = self._expand(source.file or "")
        text = self._read(file) if file and os.path.isabs(file) else None
        if text is None or source.pattern is None:
            return None
        found = re.findall(source.pattern, text.removeprefix("\ufeff"), re.MULTILINE)
        return found[-1].strip().strip("\"'") if found else None

    def _expand(self, text: str) -> str | None:
        """None if it names a variable that is not set."""
        values = {name: self._value(name) for name in _names_in(text)}
        if not all(values.values()):
            return None
        text = VARIABLE.sub(lambda found: values[found[1] or found[2]], text)
        return self._dirs.home + text[1:] if text.startswith("~/") else text

    def _value(self, name: str) -> str:
        home, value = self._dirs.home, self._host.get(name, "")
        if name in _XDG_DEFAULTS and not os.path.isabs(value):
            return f"{home}/{_XDG_DEFAULTS[name]}"
        if name == "PROJECT_VOLUME":
            return (self._dirs.project and project_volume(self._dirs.project, home)) or ""
        # Of a list such as GOPATH, tools write to the first.
        return home if name == "HOME" else value.partition(":")[0]

    def _tell(self, text: str) -> None:
        if (notice := f"{printable(self._name)}: {text}") not in self.notices:
            self.notices.append(notice)


def _redacted(text: str, patterns: Sequence[str]) -> str:
    def rest(found: re.Match[str]) -> str:
        start, end = found.span("secret" if found.groupdict().get("secret") is not None else 0)
        return found.string[found.start() : start] + found.string[end : found.end()]

    for pattern in patterns:
        text = re.sub(pattern, rest, text, flags=re.MULTILINE)
    return _LOGIN.sub("", text)


def _names_in(text: str) -> list[str]:
    return [plain or braced for plain, braced in VARIABLE.findall(text)]


def _matching(path: str) -> list[str]:
    return sorted(glob.glob("*".join(map(glob.escape, path.split("*"))))) if "*" in path else [path]


def _as_pattern(path: str) -> str:
    return "*".join(map(escape, path.split("*")))
