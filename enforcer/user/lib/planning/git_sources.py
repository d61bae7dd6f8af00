"""Loads the user's own git settings: the system's, the global ones, and those in variables.

Includes are spliced in. A conditional one keeps its condition and points at a copy, so that the
run's git decides it anew for each repository and branch.
"""

import os
import re
import shutil
from collections.abc import Collection, Mapping

from enforcer.config.files import resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import SYSTEM_PATH, is_within
from enforcer.protocol.view_paths import within_any
from enforcer.text import quoted
from enforcer.user.lib.guard.gitfiles import is_include
from enforcer.user.lib.planning import git_config
from enforcer.user.lib.planning.git_config import Setting, Settings
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import (
    Untrusted,
    is_present,
    planted_file,
    planted_link,
    reporting_os_errors,
    trusted_path,
)

COPIES = "/run/enforcer/git/user"
SYSTEM, GLOBAL, VARIABLES = (f"{COPIES}/{name}" for name in ("system", "global", "variables"))
ETC_GITCONFIG = "/etc/gitconfig"
MAX_DEPTH = 10  # git's own limit
MAX_INCLUDES = 100
_GITDIR = re.compile(r"(includeif\.gitdir(?:/i)?:)(.*)\.path", re.DOTALL)


class Sources:
    def __init__(
        self, dirs: LaunchDirs, environment: Mapping[str, str], hidden: Collection[str]
    ) -> None:
        """Raises EnforcerError."""
        self._dirs = dirs
        self._hidden = hidden
        self._typed_cwd = environment.get("PWD", "")
        self._includes = 0
        self.copies: dict[str, Settings] = {}  # by their path in the run
        self.files: set[str] = set()  # the real path of each that was read
        # Files that a run may have written. They choose nothing that is read or shown.
        self.doubted: dict[str, Untrusted] = {}
        self.unfollowed: dict[str, Untrusted] = {}  # included files that a run may have chosen

        configs = environment.get("XDG_CONFIG_HOME") or f"{dirs.home}/.config"
        self.directory = os.path.join(dirs.cwd, configs, "git")
        self.global_files = [f"{self.directory}/config", f"{dirs.home}/.gitconfig"]
        if (chosen := environment.get("GIT_CONFIG_GLOBAL")) is not None:
            self.global_files = [os.path.join(dirs.cwd, chosen or os.devnull)]
        systems = _system_files(environment, dirs.untrusted_root)
        self.guarded = list(
            dict.fromkeys([*self.global_files, f"{dirs.home}/.gitconfig", *systems])
        )
        is_off = git_config.is_true(environment.get("GIT_CONFIG_NOSYSTEM", ""))
        self.system_file = None if is_off else systems[0]

        with reporting_os_errors():
            self.copies[SYSTEM] = self._top(self.system_file) if self.system_file else []
            self.copies[GLOBAL] = [each for file in self.global_files for each in self._top(file)]
            self.copies[VARIABLES] = self._spliced(git_config.read_variables(environment), 0)
        included = (each.file for each in self.copies[VARIABLES] if each.file)
        self.guarded = list(dict.fromkeys([*self.guarded, *included]))

    @property
    def everything(self) -> Settings:
        """Whatever their conditions."""
        return [each for settings in self.copies.values() for each in settings]

    def expanded(self, path: str) -> str:
        return self._dirs.home + path[1:] if path.startswith("~/") else os.path.expanduser(path)

    def is_the_projects(self, path: str) -> bool:
        """Whether a clone decides what is at this path. Raises OSError."""
        root, resolved = self._dirs.untrusted_root, resolve_links(path)
        return any(root and is_within(step, root) for step in (*resolved.links, resolved.real))

    def is_hidden(self, path: str) -> bool:
        """Whether the user's own profiles hide it, so that it must not be copied."""
        return bool(self._hidden) and within_any(os.path.realpath(path), self._hidden)

    def _top(self, file: str) -> Settings:
        return self._load(file, 0) if is_present(trusted_path(file)) else []

    def _load(self, file: str, depth: int) -> Settings:
        if not os.path.isfile(file):
            return []
        resolved = resolve_links(file)
        self.files.add(resolved.real)
        if untrusted := planted_file(resolved, installs=True):
            self.doubted[file] = untrusted
        return self._spliced(git_config.read_file(file), depth)

    def _spliced(self, settings: Settings, depth: int) -> Settings:
        return [
            found
            for each in settings
            for found in (self._included(each, depth + 1) if is_include(each.key) else [each])
        ]

    def _included(self, include: Setting, depth: int) -> Settings:
        file = os.path.join(os.path.dirname(include.file), self.expanded(include.value))
        key = self._condition(include)
        self._includes += 1
        if depth > MAX_DEPTH or self._includes > MAX_INCLUDES:
            raise EnforcerError(f"git's settings include too many files, such as {quoted(file)}")
        if not self._may_follow(include, file):
            return [Setting(key, file, include.file)]  # the run's git reads it, if it can see it
        if key == "include.path":
            return self._load(file, depth)
        copy = f"{COPIES}/include-{self._includes}"
        self.copies[copy] = self._load(file, depth)
        return [Setting(key, copy, include.file)]

    def _may_follow(self, include: Setting, file: str) -> bool:
        if not os.path.isabs(file) or self.is_hidden(file):
            return False
        if include.file in self.doubted:
            self.unfollowed[file] = self.doubted[include.file]
            return False
        resolved = resolve_links(file)
        # A planted link could pass any file off as settings.
        if untrusted := planted_link(resolved, installs=True):
            self.unfollowed[file] = untrusted
            return False
        root = self._dirs.untrusted_root
        return not any(root and is_within(link, root) for link in resolved.links)

    def _condition(self, include: Setting) -> str:
        """A copy lies elsewhere, and a run starts in the real path of its directory."""
        if not (found := _GITDIR.fullmatch(include.key)):
            return include.key
        pattern = found[2]
        if pattern.startswith("./") and include.file:
            pattern = literal(os.path.dirname(os.path.realpath(include.file))) + pattern[1:]
        fixed = re.split(r"[*?\[\\]", pattern)[0].rpartition("/")[0]
        typed = self.expanded(fixed + "/").rstrip("/")
        if os.path.isabs(typed) and is_within(self._typed_cwd, typed):
            pattern = literal(os.path.realpath(typed)) + pattern.removeprefix(fixed)
        return f"{found[1]}{pattern}.path"


def literal(path: str) -> str:
    return re.sub(r"[\\*?\[]", r"\\\g<0>", path).replace("\n", "?")


def _system_files(environment: Mapping[str, str], project: str | None) -> list[str]:
    """The one in use comes first. A git from conda or Homebrew has its own, beside its `bin`."""
    files = [ETC_GITCONFIG]
    if program := shutil.which("git", path=environment.get("PATH", SYSTEM_PATH)):
        own = os.path.normpath(f"{program}/../../etc/gitconfig")
        is_cloned = project and any(is_within(p, project) for p in (own, os.path.realpath(own)))
        files.insert(0 if os.path.isfile(own) and not is_cloned else 1, own)
    return list(filter(os.path.isabs, [environment.get("GIT_CONFIG_SYSTEM", ""), *files]))
