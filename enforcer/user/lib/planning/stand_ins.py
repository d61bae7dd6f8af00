"""Chooses for each hidden path a mask that git will not commit.

A tracked file gets a stand-in, which is the version in git's index. An untracked one is ignored.
Where neither is possible, the mask is unreadable, so that `git add` fails with an error.
"""

import base64
import os
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from enforcer.paths import is_within, lineage
from enforcer.protocol.plan import View
from enforcer.protocol.view_paths import shows, within_any
from enforcer.user.lib.planning import git
from enforcer.user.lib.planning.git_queries import GitError, IndexEntry, Repository, confine
from enforcer.user.lib.planning.hide_search import ABSENT
from enforcer.user.lib.planning.hiding import Hiding, how_to_show, short_name

MAX_BLOB_BYTES = 256 * 1024
MAX_TOTAL_BYTES = 1024 * 1024
MAX_FILES = 2000
_SETTINGS = "/run/enforcer/git"
_EXECUTABLE, _LINK, _SUBMODULE = "100755", "120000", "160000"


def choose_at_launch(view: View, hiding: Hiding) -> tuple[View, list[str]]:
    """The view with its masks chosen, and all that the user is told about hidden files."""
    dirs = hiding.dirs
    masks = _choose(view.hidden, view, hiding)
    untracked = dict(masks.untracked)
    if dirs.project and not _has_git(dirs.project):
        # The run may well start with `git init`.
        files = [p for p in view.hidden if is_within(p, dirs.project) and not os.path.isdir(p)]
        untracked[dirs.project] = files
    untracked = {top: list(filter(_can_be_listed, paths)) for top, paths in untracked.items()}
    # The run's git reads the user's own settings when the home is shown.
    if not shows({*view.visible, *view.links}, f"{dirs.home}/.gitconfig", dirs.home):
        files_now = view.files | _ignore_files(untracked, view, dirs.home)
        view = view.model_copy(update={"files": files_now})
        hiding.ignored.update(path for paths in untracked.values() for path in paths)
    view, notices = masks.apply(view)
    return view, [*hiding.notices(view), *notices]


def choose_later(view: View, hiding: Hiding, whole: View | None = None) -> tuple[View, list[str]]:
    """For a later sandbox, or for an addition to one that will then see `whole`."""
    return _choose(view.hidden, whole or view, hiding).apply(view)


class _Masks:
    def __init__(self, hiding: Hiding) -> None:
        self._hiding = hiding
        self._files: dict[str, tuple[str, bool]] = {}
        self._links: dict[str, str | None] = {}
        self._unreadable: dict[str, str] = {}  # hidden path -> why
        self._bytes_left = MAX_TOTAL_BYTES
        self._unconfined: str | None = None  # why no content may be shown
        self.untracked: dict[str, list[str]] = {}  # by worktree, those that git would add

    def query_git(self, worktrees: dict[str, list[str]], view: View) -> None:
        home = self._hiding.dirs.home
        try:
            # A delegate's view is planned as if its selections could name a hidden directory.
            confine(view.visible, {*view.hidden, *self._hiding.found.paths})
        except OSError as error:
            self._unconfined = (
                f"Landlock cannot confine the git that would read it ({error.strerror})"
            )
        for worktree in sorted(worktrees):  # an inner repository overrides an outer one
            try:
                repository = Repository(worktree, home if shows(view.visible, home, home) else None)
                self._query_repository(repository, worktrees[worktree])
            except GitError as error:
                self._make_unreadable(worktrees[worktree], str(error))
            except (OSError, ValueError, LookupError):
                self._make_unreadable(worktrees[worktree], "git cannot read the repository")

    def apply(self, view: View) -> tuple[View, list[str]]:
        hiding, unreadable = self._hiding, self._unreadable
        for paths in self.untracked.values():
            self._make_unreadable(set(paths) - hiding.ignored, "git does not ignore it")
        changes = {
            "stand_ins": {p: v for p, v in self._files.items() if not within_any(p, unreadable)},
            "stand_in_links": {
                p: v for p, v in self._links.items() if not within_any(p, unreadable)
            },
            "unreadable": sorted(unreadable),
        }
        notices = []
        for path in sorted(unreadable.keys() - hiding.found.unsearchable.keys())[:1]:
            more = f" (and {len(unreadable) - 1} more)" * (len(unreadable) > 1)
            notice = (
                f"{short_name(path, hiding.dirs)}{more} cannot be opened in the run, so that git "
                f"commits no mask in its place: {unreadable[path]}"
            )
            how = "" if path in hiding.credentials else f"; {how_to_show(path, hiding.dirs)}"
            notices.append(notice + how)
        return view.model_copy(update=changes), notices

    def _make_unreadable(self, paths: Iterable[str], why: str) -> None:
        self._unreadable |= dict.fromkeys(paths, why)

    def _query_repository(self, repository: Repository, hidden: Sequence[str]) -> None:
        prefix = repository.worktree + "/"
        entries = repository.tracked([path.removeprefix(prefix) for path in hidden])
        if len(entries) + len(self._files) + len(self._links) > MAX_FILES:
            raise GitError(f"git tracks more than {MAX_FILES} hidden files")
        if entries:
            self._add_tracked(repository, entries, set(hidden))
        # The mask of a directory holds nothing to add.
        others = [
            p for p in hidden if p.removeprefix(prefix) not in entries and not os.path.isdir(p)
        ]
        if not others:
            return
        patterns = repository.ignore_patterns([path.removeprefix(prefix) for path in others])
        not_ignored = [prefix + name for name, pattern in patterns.items() if not pattern]
        re_included = [
            prefix + name for name, pattern in patterns.items() if pattern.startswith("!")
        ]
        self._make_unreadable(re_included, "git does not ignore it")
        if not_ignored and repository.has_own_ignore_file():
            self._make_unreadable(not_ignored, "git does not ignore it")
        elif not_ignored:
            self.untracked[repository.worktree] = not_ignored

    def _add_tracked(
        self, repository: Repository, entries: dict[str, IndexEntry], hidden: Collection[str]
    ) -> None:
        objects = [entry.object for entry in entries.values() if entry.mode != _SUBMODULE]
        sizes, converted = repository.sizes(objects), repository.converted(list(entries))
        chosen = {}
        for name, entry in entries.items():
            path, size = f"{repository.worktree}/{name}", sizes.get(entry.object)
            top = next((step for step in lineage(path) if step in hidden), None)
            if top is None:
                continue  # a submodule that holds a hidden path
            if not _fits(name, entry, path, top, entries):
                self._make_unreadable(
                    [top], "it is in conflict, or git tracks another kind of file there"
                )
            elif entry.mode == _SUBMODULE:
                self._links[path] = None
            elif self._unconfined:
                self._make_unreadable([top], self._unconfined)
            elif name in converted:
                self._make_unreadable([top], "git stores it through a filter")
            elif size is None:
                self._make_unreadable([top], "git's version is not in the repository")
            elif not size and os.path.getsize(top) and not repository.sizes([f"HEAD:{name}"]):
                self._make_unreadable([top], "git has its name, but no version of it yet")
            elif size > min(MAX_BLOB_BYTES, self._bytes_left):
                self._make_unreadable([top], "git's version is too large to show")
            else:
                self._bytes_left -= size
                chosen[path] = top, entry
        blobs = repository.blobs([entry.object for _, entry in chosen.values()])
        for path, (top, entry) in chosen.items():
            content = blobs[entry.object]
            if any(secret in content for secret in self._hiding.credential_values):
                self._make_unreadable(
                    [top], "git's version holds a credential, which the run can read there"
                )
            elif entry.mode != _LINK:
                self._files[path] = base64.b64encode(content).decode(), entry.mode == _EXECUTABLE
            elif content and b"\0" not in content:
                self._links[path] = os.fsdecode(content)


def _choose(hidden: Sequence[str], view: View, hiding: Hiding) -> _Masks:
    masks, worktrees = _Masks(hiding), dict[str, list[str]]()
    visible, masked = set(view.visible), set(view.hidden)
    for path in hidden:
        for above in lineage(os.path.dirname(path)):
            own = f"{above}/.git"
            is_seen = shows(visible, own, hiding.dirs.home) and own not in masked
            if is_seen and not is_within(path, own) and _has_git(above):
                worktrees.setdefault(above, []).append(path)
    if worktrees:
        # A thread of its own, since Landlock cannot be lifted again.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(masks.query_git, worktrees, view).result()
    return masks


def _has_git(directory: str) -> bool:
    try:
        os.lstat(f"{directory}/.git")
    except OSError as error:
        return not isinstance(error, ABSENT)
    return True


def _fits(name: str, entry: IndexEntry, path: str, top: str, entries: Collection[str]) -> bool:
    """Whether the entry can be laid out in the mask of `top`. An index may hold any name."""
    names = name.split("/")
    above = ("/".join(names[:count]) for count in range(1, len(names)))
    if (
        entry.stage != "0"
        or {"", ".", ".."}.intersection(names)
        or any(a in entries for a in above)
    ):
        return False
    if stat.S_ISDIR(os.lstat(top).st_mode):
        return path != top or entry.mode == _SUBMODULE
    return path == top and entry.mode not in (_LINK, _SUBMODULE)


def _can_be_listed(path: str) -> bool:
    return "\n" not in path and "\r" not in path


def _ignore_files(untracked: dict[str, list[str]], view: View, home: str) -> dict[str, str]:
    """Settings by which git ignores these files, each in its own repository alone."""
    files, settings = {}, b""
    usual = base64.b64decode(view.files.get(f"{home}/.config/git/ignore", ""))
    for number, (worktree, paths) in enumerate(item for item in untracked.items() if item[1]):
        directory = git.gitdir_target(worktree) or os.path.realpath(f"{worktree}/.git")
        condition = _literal(directory).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "?")
        own = f"{_SETTINGS}/{number}"
        settings += os.fsencode(f'[includeIf "gitdir:{condition}"]\n\tpath = {own}/config\n')
        files[f"{own}/config"] = f"[core]\n\texcludesFile = {own}/ignore\n".encode()
        lines = "".join(f"\n{_literal(path.removeprefix(worktree))}" for path in paths)
        files[f"{own}/ignore"] = usual + os.fsencode(lines + "\n")
    if settings:
        path = f"{home}/.gitconfig"
        files[path] = base64.b64decode(view.files.get(path, "")) + settings
    return {path: base64.b64encode(content).decode() for path, content in files.items()}


def _literal(text: str) -> str:
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", text)
