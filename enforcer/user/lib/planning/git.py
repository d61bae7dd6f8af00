"""Finds a worktree's repository, and copies the user's harmless git settings into a run."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from enforcer.config.files import peek, resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import SYSTEM_PATH, is_within
from enforcer.text import printable, quoted
from enforcer.user.lib.guard.gitfiles import is_include
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide
from enforcer.user.lib.planning.provenance import (
    Untrusted,
    is_present,
    planted_file,
    planted_link,
    reporting_os_errors,
    trusted_file,
    trusted_path,
)

MAX_IGNORE_BYTES = 64 * 1024
TIMEOUT_SECONDS = 5
# None of these names a program, a host or a credential.
COPIED_KEYS = frozenset(
    {
        *("user.name", "user.email", "author.name", "author.email"),
        *("committer.name", "committer.email", "init.defaultbranch", "safe.directory"),
        *("core.autocrlf", "core.eol", "core.quotepath", "color.ui", "diff.algorithm"),
        *("pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "fetch.prune"),
        *("merge.conflictstyle", "merge.ff", "rebase.autostash", "rebase.autosquash"),
    }
)


class Setting(NamedTuple):
    key: str
    value: str
    file: str


# All that git itself keeps in a repository, apart from files.
OWN_DIRECTORIES = (
    *("objects", "refs", "reftable", "logs", "hooks", "info", "worktrees", "modules", "lfs"),
    *("branches", "remotes", "rr-cache", "common"),
)

Settings = list[Setting]


class UserSettings(NamedTuple):
    files: dict[str, str]  # to generate in the scratch home, path -> text
    configs: list[str]  # every file in which the user's git may look, outside a repository
    notices: list[str]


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


def user_settings(dirs: LaunchDirs, environment: Mapping[str, str]) -> UserSettings:
    home = dirs.home
    directory = os.path.join(environment.get("XDG_CONFIG_HOME") or f"{home}/.config", "git")
    files = [f"{directory}/config", f"{home}/.gitconfig"]
    if chosen := environment.get("GIT_CONFIG_GLOBAL"):
        files = [os.path.join(dirs.cwd, chosen)]
    present = [file for file in files if is_present(trusted_path(file)) and os.path.isfile(file)]
    settings = [each for file in present for each in _read_global(file, dirs)]
    ignore, notices = f"{directory}/ignore", []
    if named := _last(settings, "core.excludesfile"):
        # The run gets a copy, so a run must not choose the file.
        origins = {each.file for each in settings if each is named or is_include(each.key)}
        with reporting_os_errors():
            untrusted = next(
                filter(None, map(planted_file, map(resolve_links, sorted(origins)))), None
            )
        ignore = "" if untrusted else named.value
        notices += [f"the run lacks your global ignore list: {untrusted}"] if untrusted else []
    ignore = home + ignore[1:] if ignore.startswith("~/") else ignore
    generated = {
        f"{home}/.gitconfig": "".join(
            _format(each) for each in settings if each.key in COPIED_KEYS
        ),
        # Without it, `git add -A` would commit what the user always leaves out.
        f"{home}/.config/git/ignore": _read_ignore_file(ignore) if ignore[:1] == "/" else "",
    }
    return UserSettings(
        {path: text for path, text in generated.items() if text},
        list(dict.fromkeys([*files, f"{home}/.gitconfig", *_system_configs(environment)])),
        notices,
    )


def _system_configs(environment: Mapping[str, str]) -> list[str]:
    """A git from conda or Homebrew has its own, beside its `bin`."""
    configs = [environment.get("GIT_CONFIG_SYSTEM", ""), "/etc/gitconfig"]
    if program := shutil.which("git", path=environment.get("PATH", SYSTEM_PATH)):
        configs.append(os.path.normpath(f"{program}/../../etc/gitconfig"))
    return list(filter(os.path.isabs, configs))


def _read_ignore_file(file: str) -> str:
    return peek(trusted_path(file), MAX_IGNORE_BYTES)


def _read_global(file: str, dirs: LaunchDirs) -> Settings:
    settings = _read_config(file, "--includes", HOME=dirs.home)
    if dirs.project and any(each.key.startswith("includeif.gitdir") for each in settings):
        # Such as one email address for work and one for home. The repository's config is not read.
        repository = f"{dirs.project}/.git"
        if os.path.isdir(repository) or external_repository(dirs.project, dirs.home):
            return _read_config(file, "--includes", HOME=dirs.home, GIT_DIR=repository)
    return settings


def _configured_worktree(repository: str) -> str | None:
    if not os.path.isfile(f"{repository}/config"):
        return None
    try:
        worktree = _last(_read_config(f"{repository}/config", "--no-includes"), "core.worktree")
    except EnforcerError:
        return None
    return _resolve(repository, worktree.value) if worktree and worktree.value else None


def _last(settings: Settings, key: str) -> Setting | None:
    return next((each for each in reversed(settings) if each.key == key), None)


def _read_config(file: str, includes: str, **environment: str) -> Settings:
    git = shutil.which("git", path=SYSTEM_PATH)
    if git is None:
        return []
    trusted_file(git)  # a run of root's could have left it
    try:
        result = subprocess.run(
            [git, "config", "--file", file, includes, "--list", "--null", "--show-origin"],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EnforcerError(f"git cannot read {quoted(file)}: {printable(str(error))}") from error
    if result.returncode:
        # Going on would leave the user's hooks directory unprotected.
        message = printable(os.fsdecode(result.stderr).strip())
        raise EnforcerError(f"git cannot read {quoted(file)}: {message}")
    fields, settings = os.fsdecode(result.stdout).split("\0")[:-1], []
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        settings.append(Setting(key, value if has_value else "true", origin.removeprefix("file:")))
    return settings


def _format(setting: Setting) -> str:
    section, name = setting.key.split(".")
    escaped = setting.value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{escaped}"\n'


def _resolve(directory: str, line: str) -> str:
    return os.path.realpath(os.path.join(directory, line.rstrip("\r\n")))
