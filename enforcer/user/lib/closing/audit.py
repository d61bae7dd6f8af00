"""The end check: once a run has ended, what would tools now obey where it made changes?

It uses nothing that the door found out. It takes the changed paths from the undo log, looks the
listed names up as a tool would, asks git itself, and scans the project again.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from enforcer.paths import is_within, lineage
from enforcer.text import quoted
from enforcer.user.lib.closing.hard_links import HardLinks
from enforcer.user.lib.guard import git_commands, gitfiles, names
from enforcer.user.lib.guard.dry_run import full_scan
from enforcer.user.lib.guard.guard import Guard, GuardPolicy
from enforcer.user.lib.guard.host import PATH_MAX, ClosedByOtherUser, Host
from enforcer.user.lib.guard.names import is_exempt
from enforcer.user.lib.undo.history import History

_MAX_REPOSITORIES = 500
# The undo log's last batch covers about this long.
_UNLOGGED_NANOSECONDS = 2 * 10**9


class ReachedFile(NamedTuple):
    path: str  # a file, or a link on the way to one
    name: str  # what a tool looked up, relative to its directory
    source: str = ""  # the settings file that sent git there


class Repository(NamedTuple):
    own: str  # its git directory, or the pointer to that
    base: str  # where git would run for it
    common: str  # the directory that its worktrees share


class RunChanges:
    """The paths that a run changed, and the directories whose tools those changes could affect."""

    def __init__(self, history: History, host: Host, policy: GuardPolicy, began: int) -> None:
        self.history = history
        self.host = host
        self.paths = set(history.before)
        self.links = [
            path
            for path, state in history.after.items()
            if state and state.target and not gitfiles.is_link_probe(path, state.target)
        ]
        self.problems: dict[str, str] = {}  # where a check could not be made, and why
        self._began, self._home = began, policy.home
        self._listings: dict[str, list[str]] = {}
        if policy.project and (history.was_cut_short or not history.is_complete):
            self.paths.update(self._unlogged(policy.project))
        self.hard_links = HardLinks(history, host, policy.project, began)
        above: set[str] = set()
        changed = (*self.paths, *self.hard_links.other_names)
        for directory in {path.rpartition("/")[0] for path in changed}:
            above.update(takewhile(lambda step: step not in above, lineage(directory)))
        self.directories = above.union(filter(None, [policy.project, policy.home]))
        # A worktree is a repository only while the directory that it shares is one.
        for shared, _, name in (path.rpartition("/") for path in self.paths):
            if name.casefold() in ("objects", "refs", "config"):
                with self.noting_problems(worktrees := f"{shared}/worktrees"):
                    self.directories.update(f"{worktrees}/{w}" for w in self.entries(worktrees))

    @cached_property
    def candidates(self) -> list[tuple[str, str]]:
        """Each possible git directory, with its base.

        Outermost first, since the user works there.
        """
        places = []
        for directory in sorted(self.directories, key=len):
            present = self.entries(directory)
            if ".git" in present:
                places.append((f"{directory}/.git", directory))
            is_bare = any({*shape} <= {*present} for shape in gitfiles.REPOSITORY_MARKERS)
            if is_bare and not directory.endswith("/.git"):
                places.append((directory, directory))
        for own, _ in places[_MAX_REPOSITORIES:][:1]:
            self.problems[own] = (
                f"the check at the end stopped after {_MAX_REPOSITORIES} repositories"
            )
        return places[:_MAX_REPOSITORIES]

    @cached_property
    def git_directories(self) -> set[str]:
        return {self.host.follow("/", own).real for own, _ in self.candidates}

    @cached_property
    def repositories(self) -> list[Repository]:
        """The candidates that git itself accepts as repositories."""
        found = []
        for own, base in self.candidates:
            with self.noting_problems(own):
                head = self.host.status(self.host.follow("/", f"{own}/HEAD").real)
                if head and not stat.S_ISREG(head.st_mode):
                    continue  # git would wait for ever on a FIFO
                asked = f"--git-dir={own}", "rev-parse", "--git-common-dir"
                common, is_repository = gitfiles.git(*asked, home=self._home)
                if is_repository:
                    found.append(Repository(own, base, os.fsdecode(common).removesuffix("\n")))
        return found

    @contextlib.contextmanager
    def noting_problems(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.problems[path] = f"the check at the end could not look there: {error.strerror}"

    def is_touched(self, path: str) -> bool:
        """Whether the run or anyone else changed the file during the run, by any of its names."""
        return path in self.paths or self.is_recent(path)

    def is_recent(self, path: str) -> bool:
        status = self.host.status(path)
        return status is not None and status.st_ctime_ns >= self._began > 0

    def is_as_found(self, path: str) -> bool:
        """Whether the file is unchanged.

        The undo log also lists the paths of calls that then failed.
        """
        before, now = self.history.before.get(path), self.host.status(path)
        if not (before and now and before.identity == (now.st_dev, now.st_ino)):
            return False
        kept = self.host.content(f"{self.history.directory}/{before.content}")
        content = self.host.content(path)
        is_alike = (before.mode, before.size, before.modified) == (
            now.st_mode,
            now.st_size,
            now.st_mtime_ns,
        )
        return is_alike and (kept is None or (content is not None and content.data == kept.data))

    def was_only_moved(self, reached: ReachedFile) -> bool:
        """Whether only its directory was renamed, and the user had the file under that name."""
        status = self.host.status(reached.path)
        if status is None or status.st_ctime_ns >= self._began:
            return False
        name = "/" + reached.name.casefold()
        return any(
            state and state.identity == (status.st_dev, status.st_ino) and not is_exempt(path)
            for path, state in self.history.before.items()
            if path.casefold().endswith(name)
        )

    def look_up(self, listed: Sequence[str]) -> Iterator[ReachedFile]:
        """All that a tool reaches by these names, from the directories that had a change."""
        by_first: dict[str, list[str]] = {}
        for name in (name for name in listed if "*" not in os.path.basename(name)):
            by_first.setdefault(name.partition("/")[0].casefold(), []).append(name)
        wild = [os.path.split(name) for name in listed if "*" in os.path.basename(name)]
        lasts = [(above, names.wildcard(last.casefold())) for above, last in wild]
        for directory in self._tool_directories():
            present = {"", *map(str.casefold, self.entries(directory))}
            for above, last in lasts:
                if above.partition("/")[0].casefold() in present:
                    yield from self._reach_matching(directory, above, last)
            for entry in self.entries(directory):
                for name in by_first.get(entry.casefold(), ()):
                    yield from self.reach(directory, entry + name[len(entry) :], name)

    def _reach_matching(
        self, directory: str, above: str, last: re.Pattern[str]
    ) -> Iterator[ReachedFile]:
        real = self.host.follow(directory, above).real if above else directory
        for entry in self.entries(real) if real in self.directories else ():
            if last.match(entry.casefold()):
                name = os.path.join(above, entry)
                yield from self.reach(directory, name, name)

    def reach(
        self, directory: str, text: str, name: str, source: str = ""
    ) -> Iterator[ReachedFile]:
        pending, seen = [(directory, text, name)], set[str]()
        while pending:
            directory, text, name = pending.pop()
            route = self.host.follow(directory, text)
            yield from (ReachedFile(link, name, source) for link in route.links)
            with contextlib.suppress(ClosedByOtherUser):
                status = self.host.status(route.real)
                if status and not stat.S_ISDIR(status.st_mode):
                    yield ReachedFile(route.real, name, source)
                elif status and route.real in self.directories and route.real not in seen:
                    seen.add(route.real)
                    pending += [(route.real, e, f"{name}/{e}") for e in self.entries(route.real)]

    def entries(self, directory: str) -> list[str]:
        """Empty if a link has replaced the directory or one above it."""
        if directory not in self._listings and len(directory) < PATH_MAX:
            try:
                self._listings[directory] = [entry.name for entry in self.host.entries(directory)]
            except OSError as error:
                if error.errno != errno.ELOOP and not isinstance(error, ClosedByOtherUser):
                    raise
        return self._listings.get(directory, [])

    def _tool_directories(self) -> Iterator[str]:
        outside = [directory for directory in self.directories if not is_exempt(directory)]
        yield from outside
        for directory in outside if len(outside) < len(self.directories) else ():
            for name in self.entries(directory):
                if not is_exempt(name) and is_exempt(
                    real := self.host.follow(directory, name).real
                ):
                    yield real

    def _unlogged(self, project: str) -> Iterator[str]:
        start = max(self.history.last_change, self._began)
        end = start + _UNLOGGED_NANOSECONDS if self.history.is_complete else float("inf")
        pending = [project]
        while pending:
            directory = pending.pop()
            for path in (f"{directory}/{name}" for name in self.entries(directory)):
                status = self.host.status(path)
                if status and stat.S_ISDIR(status.st_mode):
                    pending += [] if is_exempt(path) else [path]
                elif status and start <= status.st_ctime_ns <= end:
                    yield path


def unjudged(
    changes: RunChanges, policy: GuardPolicy, judged: Mapping[str, bool]
) -> dict[str, str]:
    """Maps each changed path that tools obey, but the door took for ordinary, to a reason."""
    listed = [*names.HELD, *names.OWN, *policy.protected, *policy.held]
    reached = [*_found_by_scan(changes, policy, judged), *changes.look_up(listed)]
    reached += _obeyed_by_git(changes, policy)
    return {
        each.path: f"tools outside the run obey it as {quoted(each.name)}"
        for each in reached
        if each.path in changes.paths
        and not (each.path in judged or judged.get(each.source) or _is_sample_hook(each))
        and not (changes.is_as_found(each.path) or changes.was_only_moved(each))
    }


def _found_by_scan(
    changes: RunChanges, policy: GuardPolicy, judged: Mapping[str, bool]
) -> Iterator[ReachedFile]:
    """The user, or another run, may have made a pointer where this run changed nothing."""
    if not changes.paths:
        return
    with changes.noting_problems(policy.base):
        scan = full_scan(Guard(policy, changes.host), ())
        allowed = {fact.path for fact in scan.facts if judged.get(fact.source)}
        for path in changes.paths.intersection(scan.files):
            if changes.is_recent(path) and allowed.isdisjoint(lineage(path)):
                yield ReachedFile(path, os.path.basename(path))


def _is_sample_hook(reached: ReachedFile) -> bool:
    return reached.name.endswith(".sample") and gitfiles.is_sample(reached.path)


def _obeyed_by_git(changes: RunChanges, policy: GuardPolicy) -> Iterator[ReachedFile]:
    for directory in changes.directories:
        if ".git" in changes.entries(directory):
            route = changes.host.follow(directory, ".git")
            yield from (ReachedFile(link, ".git") for link in route.links)
            if not changes.host.is_directory(route.real):
                yield ReachedFile(route.real, ".git")
    for repository in changes.repositories:
        with changes.noting_problems(repository.own):
            yield from _in_repository(changes, policy, repository)


def _in_repository(
    changes: RunChanges, policy: GuardPolicy, repository: Repository
) -> Iterator[ReachedFile]:
    own, base, common = repository
    for link in changes.links:
        if link.startswith(own + "/") and changes.host.follow("/", link).links[:1] == [link]:
            yield ReachedFile(link, os.path.basename(link))
    yield from changes.reach("/", f"{common}/hooks", "hooks")
    included = gitfiles.include_options(policy.git_configs)
    listing = ("config", "--list", "--show-origin", "-z")
    printed, _ = gitfiles.git(f"--git-dir={own}", *included, *listing, home=policy.home)
    words = os.fsdecode(printed).split("\0")
    settings = [(o.removeprefix("file:"), e) for o, e in zip(words[::2], words[1::2], strict=False)]
    files = [file for file in dict(settings) if file.startswith("/")]
    for file in files:
        source = changes.host.follow("/", files[0]).real if file != files[0] else ""
        yield from changes.reach("/", file, os.path.basename(file), source)
    for file, entry in settings:
        key, _, value = entry.partition("\n")
        source = changes.host.follow("/", file).real
        for word in git_commands.programs(key, value):
            route = changes.host.follow(base, _expanded(word, policy))
            if not changes.host.is_directory(route.real):
                yield from changes.reach(
                    base, _expanded(word, policy), os.path.basename(word), source
                )
        if key == "core.hookspath" and value:
            hooks = _expanded(value, policy)
            is_narrow = not is_within(base, changes.host.follow(base, hooks).real)
            for text in [hooks] if is_narrow else (f"{hooks}/{hook}" for hook in gitfiles.HOOKS):
                yield from changes.reach(base, text, os.path.basename(text.rstrip("/")), source)


def _expanded(path: str, policy: GuardPolicy) -> str:
    return policy.home + path[1:] if path.startswith("~/") else path
