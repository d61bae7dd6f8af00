"""Names that a tree grant does not reach, because the host would run or obey what they hold.

The guard goes by name, at any depth, so it needs no placeholder and covers files that do not exist
yet. Before the first change below a directory, it looks there for links and git settings that give
some other path the same power.
"""

import itertools
import os
from collections.abc import Iterator, Sequence

from enforcer.broker import gitfiles
from enforcer.paths import lineage

BUILT_IN = """
    .claude/settings.json .claude/settings.local.json .claude/hooks .claude/commands .claude/agents
    .claude/skills .claude/plugins .claude.json .mcp.json .codex .agents/skills
    .gemini/settings.json .gemini/commands .gemini/extensions .gemini/.env
    .cursor/mcp.json .cursor/hooks.json
    .vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json
    .idea/workspace.xml .idea/runConfigurations .idea/watcherTasks.xml
    .zed/tasks.json .zed/settings.json
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .envrc
    .zshrc .zshenv .zprofile .zlogin .zlogout .config/fish
    .gitconfig .config/git .ssh .config/systemd .config/autostart
    .enforcer .config/enforcer
""".split()  # noqa: SIM905
OWN_PREFIX = ".enforcer-"

# Packages ship their authors' editor settings, and nobody opens a project down there.
_INSTALLED = frozenset({"node_modules", "site-packages"})
_GIT_NAMES = frozenset({".git", "hooks", "config", "config.worktree", "commondir"})
_MAX_SURVEYED = 50_000
_MAX_LINKS = 40
_MAX_ENTRIES = 1000

_Surveyed = dict[str, "_Surveyed"]


class Guard:
    def __init__(
        self,
        home: str,
        project: str | None,
        names: Sequence[str],
        paths: Sequence[str],
        hooks_path: str | None,
    ) -> None:
        """Takes no Plan, since the agents' hooks use it too and cannot wait for pydantic."""
        self._hooks_path = hooks_path
        self._home = home
        self._patterns: dict[str, list[list[str]]] = {}
        for name in (*BUILT_IN, *names):
            parts = name.strip("/").split("/")
            self._patterns.setdefault(parts[0].casefold(), []).append(parts)
        self._telling = self._patterns.keys() | _GIT_NAMES
        self._leading = {".git"} | {
            part.casefold()
            for group in self._patterns.values()
            for parts in group
            for part in parts[:-1]
        }
        # Both are case-folded, since the file system may be.
        self._anchors: set[str] = set()
        self._above_anchors: set[str] = set()
        self._surveyed: _Surveyed = {}
        self._survey_count = 0
        self._always_survey = [path for path in (home, project) if path]
        self._last_directory: str | None = None
        self._last_anchor: str | None = None
        for path in paths:
            self._pin(path)

    def hide(self, paths: Sequence[str]) -> None:
        """A mask stays with its directory, so that must not move."""
        self._above_anchors.update(above for path in paths for above in lineage(path.casefold()))

    def anchor(self, path: str) -> str | None:
        """The protected file or directory that this path is, or lies in."""
        directory = path.rpartition("/")[0]
        if directory != self._last_directory:
            self._survey_down_to(directory)
            self._last_anchor = next(
                (above for above in lineage(directory) if above.casefold() in self._anchors), None
            )
            self._last_directory = directory
        folded = path.casefold()
        if self._last_anchor or folded in self._anchors:
            return None if gitfiles.is_sample(path) else self._last_anchor or path
        return self._by_name(path, folded)

    def leads_to_protected(self, path: str) -> bool:
        """A link here would decide what some protected name means."""
        folded = path.casefold()
        return folded.rpartition("/")[2] in self._leading or folded in self._above_anchors

    def moved_with(self, old: str, new: str) -> str | None:
        """A protected path that renaming this directory would fill, or empty."""
        for end in (old, new):
            if end.casefold() in self._above_anchors:
                return end
        leaves_installed = _is_installed(old) and not _is_installed(new)
        if not (leaves_installed or self.leads_to_protected(old) or self.leads_to_protected(new)):
            return None
        for entry in _walk(old):
            arrival = new + entry.path.removeprefix(old)
            if entry.is_symlink() and self.leads_to_protected(arrival):
                return arrival
            for path in (entry.path, arrival):
                if not entry.is_dir(follow_symlinks=False) and self._by_name(path, path.casefold()):
                    return path
        return None

    def created(self, directory: str) -> None:
        """A directory that the run made holds nothing to discover."""
        self._remember(directory, {})

    def forget(self, directory: str) -> None:
        self._remember(directory, None)

    def forget_all(self) -> None:
        self._surveyed, self._survey_count, self._last_directory = {}, 0, None

    def _by_name(self, path: str, folded_path: str) -> str | None:
        if "/" + OWN_PREFIX in folded_path:
            return path
        folded = folded_path.split("/")
        if self._telling.isdisjoint(folded):
            return None
        names, installed = path.split("/"), False
        for at, name in enumerate(folded):
            if name in _GIT_NAMES and gitfiles.is_guarded(names[:at], name, folded[at + 1 :]):
                return "/".join(names[: at + 1])
            installed = installed or name in _INSTALLED
            for parts in () if installed else self._patterns.get(name, ()):
                if folded[at : at + len(parts)] == [part.casefold() for part in parts]:
                    return "/".join(names[: at + len(parts)])
        return None

    def _remember(self, directory: str, below: _Surveyed | None) -> None:
        *above, name = directory.split("/")[1:]
        level: _Surveyed | None = self._surveyed
        for step in above:
            level = level.get(step) if level else None
        if level is not None and below is not None:
            level[name] = below
            self._survey_count += 1
        elif level is not None:
            level.pop(name, None)
        self._last_directory = None

    def _survey_down_to(self, directory: str) -> None:
        while self._always_survey:
            self._survey_down_to(self._always_survey.pop())
        if self._survey_count > _MAX_SURVEYED:
            self.forget_all()
        level, path = self._surveyed, ""
        for name in directory.split("/")[1:]:
            path += "/" + name
            if name not in level:
                # A directory that cannot be searched now would seem to hold nothing for good.
                if not os.access(path + "/.", os.F_OK) or os.path.islink(path):
                    return
                self._survey(path)
                level[name] = {}
                self._survey_count += 1
            level = level[name]

    def _survey(self, directory: str) -> None:
        for group in self._patterns.values():
            if os.access(f"{directory}/{group[0][0]}", os.F_OK, follow_symlinks=False):
                for parts in group:
                    self._pin_links("/".join((directory, *parts)))
        if os.access(f"{directory}/.git", os.F_OK, follow_symlinks=False):
            usual, redirected = gitfiles.powers(directory, self._hooks_path, self._home)
            for path in redirected:
                self._pin(path)
            for path in (*usual, *redirected):
                self._pin_links(path)

    def _pin_links(self, path: str) -> None:
        inside = itertools.islice(_walk(path), _MAX_ENTRIES) if os.path.isdir(path) else ()
        for link in (path, *(entry.path for entry in inside if entry.is_symlink())):
            if os.path.realpath(link) != link:
                self._pin(link)

    def _pin(self, path: str) -> None:
        """Protect where this path ends up, and keep each link on the way as it is."""
        pending, reached = path.split("/")[::-1], "/"
        for _ in range(_MAX_LINKS):
            while pending and not os.path.islink(step := os.path.join(reached, pending.pop())):
                reached = os.path.normpath(step)
            if not os.path.islink(step):
                break
            self._anchor_at(step)
            target = os.readlink(step)
            pending += target.split("/")[::-1]
            reached = "/" if target.startswith("/") else reached
        self._anchor_at(reached)

    def _anchor_at(self, path: str) -> None:
        self._anchors.add(path.casefold())
        self._above_anchors.update(lineage(path.casefold()))
        self._last_directory = None


def _is_installed(path: str) -> bool:
    return not _INSTALLED.isdisjoint(path.casefold().split("/"))


def _walk(directory: str) -> Iterator[os.DirEntry[str]]:
    pending = [directory]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
