"""Finds a project's repository, which for a worktree or a submodule lies elsewhere."""

import os
from typing import NamedTuple

from enforcer.config.files import peek, resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.lib.planning import git_config
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide
from enforcer.user.lib.planning.provenance import Untrusted, planted_file, planted_link

# All that git itself keeps in a repository, apart from files.
OWN_DIRECTORIES = (
    *("objects", "refs", "reftable", "logs", "hooks", "info", "worktrees", "modules", "lfs"),
    *("branches", "remotes", "rr-cache", "common"),
)


class Repository(NamedTuple):
    own: str  # the checkout's git directory
    shared: str  # where the settings and hooks are


def repository_of(dirs: LaunchDirs) -> Repository | None:
    if dirs.project is None:
        return None
    if os.path.isdir(own := f"{dirs.project}/.git"):
        return Repository(own, own)
    target = gitdir_target(dirs.project)
    if target and is_within(target, dirs.project):
        return Repository(target, target)
    shared = external_repository(dirs.project, dirs.home)
    return Repository(target, shared) if target and shared else None


def nested_repository(checkout: str, project: str) -> Repository | None:
    """Within the project it does not matter who wrote the pointer, since nothing more is shown."""
    pointer = _read_gitdir(checkout)
    own = _resolve(checkout, pointer or ".git")
    if pointer and not is_within(own, project) and _planted(checkout, pointer):
        return None
    return Repository(own, _resolve(own, peek(f"{own}/commondir")))


def external_repository(worktree: str, home: str) -> str | None:
    """The repository of a linked worktree or a submodule, if it points back at this worktree.

    A `.git` file is part of the project and so untrusted. It alone must not make a path visible.
    """
    own = gitdir_target(worktree)
    if own is None or is_within(own, worktree) or not os.path.isfile(f"{own}/HEAD"):
        return None
    if common := peek(f"{own}/commondir"):
        repository = _resolve(own, common)
        points_back = _resolve(own, peek(f"{own}/gitdir")) == f"{worktree}/.git"
        verified = points_back and os.path.dirname(own) == f"{repository}/worktrees"
    else:
        repository, verified = own, _configured_worktree(own) == worktree
    real = os.path.isfile(f"{repository}/HEAD") and os.path.isdir(f"{repository}/objects")
    return repository if verified and real and not is_too_wide(repository, home) else None


def gitdir_target(worktree: str) -> str | None:
    gitdir = _read_gitdir(worktree)
    return None if gitdir is None or _planted(worktree, gitdir) else _resolve(worktree, gitdir)


def untrusted_gitdir_notices(dirs: LaunchDirs) -> list[str]:
    """A notice, if a run may have written the `.git` file that points outside the project."""
    project = dirs.project
    if project is None or (gitdir := _read_gitdir(project)) is None:
        return []
    untrusted = None if is_within(_resolve(project, gitdir), project) else _planted(project, gitdir)
    return [f"git will not work: {untrusted}"] if untrusted else []


def _read_gitdir(worktree: str) -> str | None:
    pointer = peek(f"{worktree}/.git")
    is_pointer = pointer.startswith("gitdir: ")
    return pointer.removeprefix("gitdir: ").rstrip("\r\n") if is_pointer else None


def _planted(worktree: str, gitdir: str) -> Untrusted | None:
    marker = f"{worktree}/.git"
    try:
        return planted_file(resolve_links(marker)) or planted_link(
            resolve_links(os.path.join(worktree, gitdir))
        )
    except OSError as error:
        return Untrusted(f"{quoted(marker)} cannot be followed: {error.strerror}", marker)


def _configured_worktree(repository: str) -> str | None:
    if not os.path.isfile(f"{repository}/config"):
        return None
    try:
        settings = git_config.read_file(f"{repository}/config")
    except EnforcerError:
        return None
    worktree = git_config.value_of(settings, "core.worktree")
    return _resolve(repository, worktree) if worktree else None


def _resolve(directory: str, line: str) -> str:
    return os.path.realpath(os.path.join(directory, line.rstrip("\r\n")))
