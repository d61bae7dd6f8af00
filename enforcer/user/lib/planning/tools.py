"""Turns the descriptions of the tools that this user has into a run's view, files and variables."""

import glob
import os
import re
from collections.abc import Mapping, Sequence

from enforcer.authority.kinds.base import escape, matches
from enforcer.config.files import peek
from enforcer.config.profile import EnvironmentSection, Profile, ViewSection, merge
from enforcer.config.tools import Leak, Source, Tool
from enforcer.paths import is_within
from enforcer.protocol.plan import Reference
from enforcer.protocol.view_paths import OWN_TREES, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import profile_files
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_shared
from enforcer.user.lib.planning.tool_exports import Exporter
from enforcer.user.lib.planning.tool_places import MAX_MATCHES, Places, as_pattern, matching
from enforcer.user.lib.planning.tool_settings import SettingsCopies, redacted

MAX_SEARCHED_BYTES = 4 << 20
_SECRET_NAME = re.compile(
    "TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTH|KEY|USERNAME|PWD|PASS$|_PAT$", re.IGNORECASE
)


class ToolSetup:
    def __init__(self, profile: Profile, host: Mapping[str, str], dirs: LaunchDirs) -> None:
        self.environments: list[str] = []
        self.references: list[Reference] = []
        self.exporters: list[Exporter] = []
        self.users: dict[str, list[str]] = {}  # of each cache, as its descriptions' `programs`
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
        self._places = places = Places(host, dirs)
        tools = merge([profile_files.shipped_tools(), profile]).tools
        for name, tool in tools.items():
            places.tool = name
            # A secret is one whether or not its tool is at hand.
            for place in tool.secrets:
                self._view["hide"] += map(self._secret_pattern, places.paths(place, every=True))
        self._copies = SettingsCopies(places, profile.view.hide, [*self._view["hide"]], dirs)
        for name, tool in tools.items():
            places.tool = name
            if self._is_present(tool):
                # Kept out of the run, it still obeys these outside.
                self._view["held"] += tool.held
                if tool.enabled:
                    self._add(tool)
        self._view["hide"] += map(escape, self._copies.withheld)
        # Other programs will want to write there as well.
        if os.path.isabs(shared := places.variables.get("XDG_CACHE_HOME", "")):
            real = os.path.realpath(shared)
            self.persistent += [real] * (not is_within(dirs.home, real))
        self.absent_settings = self._copies.absent
        self.files, self.notices = self._copies.files, places.notices
        self.profile = self._extended(profile)

    def _extended(self, profile: Profile) -> Profile:
        """What a profile itself passes or sets comes first."""
        passed = profile.environment.passed
        variables = {
            name: value
            for name, value in (self._places.variables | self._variables).items()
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
        if "*" not in name or "*" in directory or len(matching(path)) <= MAX_MATCHES:
            return as_pattern(path)
        many = f"over {MAX_MATCHES} files match {quoted(name)}, too many to hide; remove them"
        self._places.tell(f"{quoted(directory)} is not shown: {many}")
        return escape(directory)

    def _is_present(self, tool: Tool) -> bool:
        programs = (
            f"{entry}/{name}" for name in tool.programs for entry in self._places.search_path
        )
        markers = (
            os.path.join(self._dirs.base, p) for p in map(self._places.expand, tool.markers) if p
        )
        is_unconditional = not (tool.programs or tool.markers)
        return is_unconditional or any(os.access(p, os.F_OK) for p in (*programs, *markers))

    def _add(self, tool: Tool) -> None:
        for place in tool.caches:
            for path in self._add_cache(place):
                self.users.setdefault(path, []).extend(tool.programs)
        for place in tool.environments:
            self.environments += self._add_cache(place)
        for place in tool.private:
            self._add_cache(place, is_private=True)
        for place in tool.readable:
            for path in self._places.paths(place):
                if not is_shared(os.path.realpath(path), self._dirs.home):
                    self._view["readable"].append(as_pattern(path))
        for base in dict.fromkeys((self._dirs.base, self._dirs.cwd)):
            for each in tool.references:
                files = os.path.join(glob.escape(base), each.files)
                self.references.append(Reference(**each.model_dump() | {"files": files}))
        for settings in tool.settings:
            self._copies.add(settings)
        for leak in tool.leaks:
            self._hide_leak(leak)
        for exports in (each for each in tool.exports if each.when in self._host):
            for file in filter(None, map(self._places.expand, exports.files)):
                path = os.path.join(self._dirs.base, file)
                self.exporters.append(Exporter(path, exports.pattern))
        wild = [pattern for pattern in tool.passed if "*" in pattern]
        for name, value in self._host.items():
            is_matched = any(matches(pattern, name) for pattern in wild)
            if name in tool.passed or (is_matched and not _SECRET_NAME.search(name)):
                self._variables[name] = redacted(value, tool.redact)
        self._variables |= tool.set

    def _add_cache(self, place: Sequence[Source], *, is_private: bool = False) -> list[str]:
        path = next(self._places.paths(place), None)
        if path is None or (resolved := self._places.followed(path)) is None:
            return []
        if is_shared(resolved.real, self._dirs.home) or within_any(resolved.real, OWN_TREES):
            self._places.tell(
                f"{quoted(resolved.real)} is not shown: it holds more than one tool's files"
            )
        elif os.path.isdir(resolved.real) and not is_private:
            self._caches.append(escape(path))
            return [resolved.real]
        elif not resolved.links or is_within(resolved.real, self._dirs.home):
            self._view["persistent"].append(resolved.real)
            return [resolved.real]
        return []

    def _hide_leak(self, leak: Leak) -> None:
        files = (path for place in leak.files for path in self._places.paths(place, every=True))
        if not any(re.search(leak.pattern, peek(file, MAX_SEARCHED_BYTES)) for file in files):
            return
        patterns = [path for place in leak.into for path in self._places.paths(place, every=True)]
        self._view["hide"] += map(as_pattern, patterns)
        found = dict.fromkeys(p for each in patterns for p in matching(each) if os.path.exists(p))
        if found:
            names = ", ".join(map(quoted, found))
            remedy = "to show one, login and all, add --grant 'read PATH/'"
            self._places.tell(f"hidden, since it records logins there: {names}; {remedy}")
