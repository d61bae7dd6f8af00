"""Finds the links, hooks and settings that make tools obey an otherwise ordinary path."""

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence

from enforcer.paths import is_within
from enforcer.user.lib.guard import env_files, git_commands, gitfiles, python_imports
from enforcer.user.lib.guard.host import PATH_MAX, ClosedByOtherUser, Host, Resolution
from enforcer.user.lib.guard.names import FLAGGED_NAMES, OWN_PREFIX, is_exempt, wildcard
from enforcer.user.lib.guard.rules import IMPORTED, Fact, FactKind, Rules

_LINKED = "a protected link leads there"
# How far below a protected directory links are looked for, outside the project.
_LEVELS = 3
_MAX_INCLUDE_DEPTH = 10  # git's own limit
_MAX_LOADED = 1000  # files that one .envrc or mise.toml leads to
_HOOKS_PATH = "core.hookspath"
_TEMPLATES = "init.templatedir"
_BULK = re.compile(r"/\.git/(.*/)?(objects|refs|logs|lfs)(/|\Z)", re.DOTALL)


def is_skipped(path: str) -> bool:
    """Whether the project scan skips the path.

    It goes by the text alone, so a run cannot widen it.
    """
    return is_exempt(path) or len(path) > PATH_MAX or _BULK.search(path) is not None


class Scan:
    """One scan. It only reads, so it can also predict the effects of a change."""

    def __init__(self, host: Host, rules: Rules, home: str) -> None:
        self.facts: list[Fact] = []
        self.files: list[str] = []  # the protected files and links that were met
        self.configs: list[str] = []  # every settings file that was read, or looked for
        self.flagged_directories: list[str] = []  # the directories in which a flagged name begins
        self.repositories: set[str] = set()  # git directories
        self.upcoming: dict[str, bytes] = {}  # scripts to read as if they had this content
        self._host = host
        self._rules = rules
        self._home = home
        self._seen: set[str] = set()
        self._deep_root = ""  # below this directory there is no depth limit

    def directory(self, top: str, *, deep: bool = False) -> None:
        """Scans one directory or, with `deep`, its tree except packages and git's objects."""
        rules, pending, self._deep_root = self._rules, [top], top if deep else ""
        while pending:
            directory = pending.pop()
            with contextlib.suppress(ClosedByOtherUser):
                entries = self._host.entries(directory)
                present = {each.name.casefold() for each in entries}
                self._git_in(directory, present)
                if not FLAGGED_NAMES.first_parts.isdisjoint(present):
                    self.flagged_directories.append(directory)
                for name, is_directory, is_link in entries:
                    if not (is_directory or is_link or rules.has_name_part([name.casefold()])):
                        continue
                    if name.startswith(OWN_PREFIX):
                        continue  # a staged file or a backup of ours, which no tool obeys
                    path = f"{directory}/{name}"
                    if is_link:
                        self._existing_link(path)
                    elif name != ".git" and (found := rules.protection(path)) and not found.shape:
                        self._add_obeyed(path, found.is_strict)
                    elif not is_directory or len(path) > PATH_MAX:
                        continue
                    elif deep:
                        pending += [] if is_skipped(path) else [path]
                    elif any(rules.below(path)) and rules.has_name_part([name.casefold()]):
                        pending.append(path)

    def link(self, path: str, target: str) -> None:
        directory, name = os.path.split(path)
        if name.casefold() == ".git":
            self._add_facts("leading", self._host.follow(directory, target), "", path)
            return  # a git directory is protected by its shape
        rests = list(self._rules.below(path))
        if found := self._rules.protection(path):
            rests.append(("", found.is_strict))
        for rest, is_strict in rests:
            self.pin(directory, f"{target}/{rest}", _LINKED, path, is_strict=is_strict)
        self.loaded_by(path)
        if rests:
            self.facts.append(
                Fact("strict" if any(dict(rests).values()) else "held", path, _LINKED)
            )
        if self._rules.enters_exempt(path, target):
            self._add_facts("opened", self._host.follow(directory, target), "", path)

    def pin(
        self, base: str, text: str, reason: str, source: str = "", *, is_strict: bool = False
    ) -> None:
        """Protects the file that this path leads to, and each link on the way."""
        route = self._host.follow(base, text)
        self._add_facts("strict" if is_strict else "held", route, reason, source)
        self._add_obeyed(route.real, is_strict)

    def checkout(self, directory: str, pointer: bytes | None = None) -> None:
        """Scans a checkout. `pointer`: pretend that its `.git` is a file with this content."""
        marker = f"{directory}/.git"
        own = self._host.follow(directory, ".git").real
        if pointer := pointer or self._read(own):
            route = self._host.follow(directory, gitfiles.pointed_to(pointer))
            # No reach: a rename has the pointer checked again, since git moves submodules.
            self._add_facts("leading", route._replace(reach=""), "", marker)
            own = route.real
        self.repository(own, directory)

    def repository(self, own: str, base: str) -> None:
        """Scans the git directory `own`.

        `base` is where git would run: its checkout, or itself if bare.
        """
        common = self._read(self._host.follow(own, "commondir").real)
        # Git writes a new worktree's pointer before its commondir.
        if not common and gitfiles.is_usual_commondir(f"{own}/commondir"):
            common = gitfiles.COMMONDIR
        shared = self._host.follow(own, gitfiles.pointed_to(common)).real if common else own
        # Until a directory has a repository's shape, what is in it may be a run's.
        paths: list[str] = []
        with contextlib.suppress(ClosedByOtherUser):
            if self._rules.is_repository(shared):
                paths += [f"{shared}/hooks", f"{shared}/config"]
            if self._rules.is_repository(own):
                paths.append(f"{own}/config.worktree")
        self.repositories.update(map(os.path.dirname, paths))
        for path in paths:
            self._add_obeyed(path, is_strict=False)
        configs = [path for path in paths if not path.endswith("/hooks")]
        if f"{shared}/hooks" in paths:
            self._imported_by(f"{shared}/hooks", base)
        # The hooks for a push run in the git directory, and a relative path then starts there.
        for start in dict.fromkeys([base, *([own, shared] if configs else [])]):
            self.settings(configs, start)
            self.apply_user_settings(start)

    def apply_user_settings(self, base: str) -> None:
        """Applies the relative paths in the user's own git settings to a repository here."""
        for fact in (*self._rules.of_kind("everywhere"), *self.facts):
            if fact.kind == "everywhere":
                marker = f"{base}/HEAD" if base.endswith("/.git") else f"{base}/.git"
                self._named_by(fact.reason, fact.path, base, marker)

    def settings(self, files: Sequence[str], base: str | None) -> None:
        """Scans git settings files. With no `base` they are global, and apply to every checkout."""
        pending = [(file, file, 0) for file in files]
        while pending:
            file, source, depth = pending.pop()
            real = self._host.follow("/", file).real
            self.configs.append(real)
            entries = gitfiles.pointing_entries(self._read(real))
            if depth or base is None:
                self.facts += [Fact("promisor", name) for name in gitfiles.promisors(entries)]
            for key, value in entries:
                if gitfiles.is_include(key) and value and depth < _MAX_INCLUDE_DEPTH:
                    near = self._host.follow("/", os.path.dirname(file)).real
                    self.pin(near, self._expanded(value), "git's settings include it", source)
                    pending.append((os.path.join(near, self._expanded(value)), source, depth + 1))
                elif key == "core.worktree":
                    self.worktree(file, value)
                is_path = key in (_HOOKS_PATH, _TEMPLATES, "commit.template") and value
                for text in map(
                    self._expanded, [value] if is_path else git_commands.programs(key, value)
                ):
                    if key == _HOOKS_PATH and not text.startswith("/"):
                        self.facts.append(Fact("hooks", os.path.normpath(f"/{text}")[1:]))
                    if base is None and not text.startswith("/"):
                        self.facts.append(Fact("everywhere", text, key))
                    else:
                        self._named_by(key, text, base or "/", source)
                    if key == _HOOKS_PATH and base is None and self._started_by(text):
                        self.facts.append(Fact("everywhere", text, key))
                    if base and not (text.startswith("/") or is_within(source, base)):
                        # The path also changes its meaning when a worktree is moved.
                        self._named_by(key, text, base, f"{base}/.git")

    def worktree(self, config: str, value: str) -> None:
        """Git works wherever `core.worktree` leads, and takes relative paths from there."""
        directory = self._host.follow("/", os.path.dirname(config)).real
        route = self._host.follow(directory, value)
        self._add_facts("leading", route, "", config)
        if (visit := f"{config}\0{route.real}") not in self._seen:
            self._seen.add(visit)
            self.repository(directory, route.real)

    def loaded_by(self, path: str) -> None:
        """Protects what this file has direnv or mise load."""
        loader = env_files.loader_of(path)
        if not (loader and self._rules.holds_name(loader.sign)):
            return
        content = self._script(path)
        reason, seen = f"{loader.tool} loads it when you enter the directory", {path}
        pending = [(loader.directory, each) for each in env_files.in_settings(loader.tool, content)]
        for base, loaded in itertools.islice(pending, _MAX_LOADED):
            with contextlib.suppress(ClosedByOtherUser):
                for real in self._load(base, loaded, reason, path):
                    if loaded.is_sourced and real not in seen:
                        seen.add(real)
                        # `source_env` enters the file's directory, and `source` does not.
                        starts = dict.fromkeys([base, os.path.dirname(real)])
                        more = env_files.in_script(self._script(real))
                        pending += itertools.product(starts, more)

    def _load(self, base: str, loaded: env_files.Loaded, reason: str, source: str) -> Iterator[str]:
        above, name = os.path.split(text := self._expanded(loaded.path))
        if "*" in above or (os.path.normpath(above) == "." and not name.strip("*")):
            return  # it could be any file
        texts = [text]
        if "*" in name:
            place = self._host.follow(base, above)
            self._add_facts("leading", place, "", source)
            pattern = Resolution(f"{place.real}/{name}", [], place.reach)
            self._add_facts("pattern", pattern, reason, source)
            present = self._names_in(place.real)
            texts = [os.path.join(above, each) for each in present if wildcard(name).match(each)]
        if loaded.is_above:
            texts = ["../" * up + each for each in texts for up in range(1, base.count("/") + 1)]
        # A run can put a directory in a file's place, or the reverse.
        texts += [f"{each}/{loaded.default}" for each in texts if loaded.default]
        for text in texts:
            route = self._host.follow(base, text)
            # Another .envrc is held by its name, and scanned in its own directory.
            is_envrc = route.real.endswith("/.envrc") and not (route.links or is_exempt(route.real))
            if is_envrc or (is_within(base, route.real) and not route.links):
                continue
            self._add_facts("program", route, reason, source)
            if not self._host.is_directory(route.real):
                self._add_obeyed(route.real, is_strict=False)
                yield route.real

    def _started_by(self, hooks: str) -> set[str]:
        """The Python modules that the hooks in this directory start."""
        found: set[str] = set()
        with contextlib.suppress(ClosedByOtherUser):
            real = self._host.follow("/", hooks).real
            paths = (f"{real}/{name}" for name in self._names_in(real))
            for path in filter(python_imports.is_hook, paths):
                found |= python_imports.started_by(self._script(path))
        return found

    def _imported_by(self, hooks: str, base: str) -> None:
        if base == "/" or not (started := self._started_by(hooks)):
            return
        source = f"{base}/.git"
        self.facts += [Fact("module", f"{base}/{name}", IMPORTED, source, base) for name in started]
        modules = python_imports.STANDARD.union(map(str.casefold, started))
        with contextlib.suppress(ClosedByOtherUser):
            for name, is_directory, is_link in self._host.entries(base):
                file = name if "." in name else f"{name}/__init__.py"
                if python_imports.module_of(file.casefold()) not in modules:
                    continue
                route = self._host.follow(base, file)
                if is_link or (is_directory and route.links):
                    self._add_facts("program", route, IMPORTED, source)
                if not self._host.is_directory(route.real):
                    self._add_obeyed(route.real, is_strict=False)

    def _named_by(self, key: str, text: str, base: str, source: str) -> None:
        reason, real = f"git's {key} names it", self._host.follow(base, text).real
        if key == _HOOKS_PATH:
            self._imported_by(real, base)
        if key == _TEMPLATES:
            self.pin(base, text, reason, source)
        elif key != _HOOKS_PATH:
            self._add_facts("program", self._host.follow(base, text), reason, source)
            with contextlib.suppress(ClosedByOtherUser):
                if not self._host.is_directory(real):
                    self._add_obeyed(real, is_strict=False)
        elif is_within(base, real):
            for hook in gitfiles.HOOKS:
                self.pin(base, f"{text}/{hook}", reason, source)
        else:
            self.pin(base, text, reason, source)
            # Husky's generated hooks in `.husky/_` run their namesakes one directory up.
            if text.rstrip("/").endswith("/_"):
                self._named_by(key, text.rstrip("/").removesuffix("/_"), base, source)
                # They start `sh` with this directory first on PATH.
                shell = self._host.follow(base, "node_modules/.bin/sh")
                self._add_facts("program", shell, "husky would run it as its shell", source)

    def _git_in(self, directory: str, present: set[str]) -> None:
        if ".git" in present:
            self.checkout(directory)
        if gitfiles.MARKER_NAMES.isdisjoint(present) or directory.endswith("/.git"):
            return
        if self._rules.is_repository(directory):
            self.repository(directory, directory)

    def _existing_link(self, path: str) -> None:
        if (content := self._host.content(path)) and content.is_link:
            target = os.fsdecode(content.data)
            if self._rules.protection(path, target):
                self.files.append(path)
                self.link(path, target)

    def _add_obeyed(self, top: str, is_strict: bool) -> None:
        """Records the files at or below a protected path, and protects what their links lead to."""
        for path, status in self._within(top):
            self.files.append(path)
            self.loaded_by(path)
            if stat.S_ISLNK(status.st_mode):
                self.pin(*os.path.split(path), _LINKED, path, is_strict=is_strict)
            elif status.st_nlink > 1:
                self.facts.append(Fact("twin", f"{status.st_dev}:{status.st_ino}", path))

    def _within(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        levels = PATH_MAX if self._deep_root and is_within(top, self._deep_root) else _LEVELS
        pending = [] if top in self._seen else [(top, levels)]
        self._seen.add(top)
        while pending:
            path, left = pending.pop()
            with contextlib.suppress(ClosedByOtherUser):
                if (status := self._host.status(path)) is None:
                    continue
                if not stat.S_ISDIR(status.st_mode):
                    if stat.S_ISLNK(status.st_mode) or path == top or not gitfiles.is_sample(path):
                        yield path, status
                elif left and len(path) < PATH_MAX and not path.endswith("/node_modules"):
                    pending += [(f"{path}/{e.name}", left - 1) for e in self._host.entries(path)]

    def _add_facts(self, kind: FactKind, route: Resolution, reason: str, source: str) -> None:
        reach = ""
        if route.reach and source:
            reach = os.path.commonpath([route.reach, os.path.dirname(source)])
        self.facts += [Fact("leading", directory) for directory in route.exited if directory]
        self.facts += [
            Fact(kind, path, reason, source, reach) for path in (*route.links, route.real)
        ]

    def _names_in(self, directory: str) -> list[str]:
        """With those of upcoming scripts."""
        names = {name for above, name in map(os.path.split, self.upcoming) if above == directory}
        return sorted(names.union(each.name for each in self._host.entries(directory)))

    def _script(self, path: str) -> bytes:
        real = self._host.follow("/", path).real
        return self.upcoming.get(path) or self.upcoming.get(real) or self._read(real)

    def _read(self, path: str) -> bytes:
        with contextlib.suppress(ClosedByOtherUser):
            if (content := self._host.content(path)) and stat.S_ISREG(content.mode):
                return content.data
        return b""

    def _expanded(self, value: str) -> str:
        return self._home + value[1:] if value.startswith("~/") else os.path.expanduser(value)
