"""What a run needs of git: a worktree's own directory, and the user's harmless settings."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from enforcer.config.files import follow, peek
from enforcer.errors import EnforcerError
from enforcer.locations import SYSTEM_PATH
from enforcer.paths import is_within
from enforcer.text import printable, quoted
from enforcer.user.lib.guard.gitfiles import is_include
from enforcer.user.lib.planning.places import Places, too_wide
from enforcer.user.lib.planning.provenance import (
    Untrusted,
    is_present,
    looking,
    planted_file,
    planted_link,
    real_file,
    real_path,
)

MAX_IGNORE_BYTES = 64 * 1024
PATIENCE_SECONDS = 5
# None of these names a program, a host or a credential.
CARRIED = frozenset(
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


def outside_directory(worktree: str, home: str) -> str | None:
    """The repository of a linked worktree or a submodule, if it agrees that this is its worktree.

    A `.git` file is the project's content, so its word alone shows nothing.
    """
    own = claimed_directory(worktree)
    if own is None or is_within(own, worktree) or not os.path.isfile(f"{own}/HEAD"):
        return None
    if common := peek(f"{own}/commondir"):
        repository = _resolve(own, common)
        points_back = _resolve(own, peek(f"{own}/gitdir")) == f"{worktree}/.git"
        verified = points_back and os.path.dirname(own) == f"{repository}/worktrees"
    else:
        repository, verified = own, _configured_worktree(own) == worktree
    real = os.path.isfile(f"{repository}/HEAD") and os.path.isdir(f"{repository}/objects")
    return repository if verified and real and not too_wide(repository, home) else None


def claimed_directory(worktree: str) -> str | None:
    claim = _claim(worktree)
    return None if claim is None or _planted(worktree, claim) else _resolve(worktree, claim)


def withheld(places: Places) -> list[str]:
    """A notice, if the project's repository lies elsewhere on a run's word alone."""
    project = places.project
    if project is None or (claim := _claim(project)) is None:
        return []
    doubt = None if is_within(_resolve(project, claim), project) else _planted(project, claim)
    return [f"git will not work: {doubt}"] if doubt else []


def _claim(worktree: str) -> str | None:
    pointer = peek(f"{worktree}/.git")
    is_pointer = pointer.startswith("gitdir: ")
    return pointer.removeprefix("gitdir: ").rstrip("\r\n") if is_pointer else None


def _planted(worktree: str, claim: str) -> Untrusted | None:
    marker = f"{worktree}/.git"
    try:
        return planted_file(follow(marker)) or planted_link(follow(os.path.join(worktree, claim)))
    except OSError as error:
        return Untrusted(f"{quoted(marker)} cannot be followed: {error.strerror}", marker)


def user_settings(places: Places, environment: Mapping[str, str]) -> UserSettings:
    home = places.home
    directory = os.path.join(environment.get("XDG_CONFIG_HOME") or f"{home}/.config", "git")
    files = [f"{directory}/config", f"{home}/.gitconfig"]
    if chosen := environment.get("GIT_CONFIG_GLOBAL"):
        files = [os.path.join(places.cwd, chosen)]
    present = [file for file in files if is_present(real_path(file)) and os.path.isfile(file)]
    settings = [each for file in present for each in _global(file, places)]
    ignore, notices = f"{directory}/ignore", []
    if named := _last(settings, "core.excludesfile"):
        # The run gets a copy, so a run must not choose the file.
        origins = {each.file for each in settings if each is named or is_include(each.key)}
        with looking():
            doubt = next(filter(None, map(planted_file, map(follow, sorted(origins)))), None)
        ignore = "" if doubt else named.value
        notices += [f"the run lacks your global ignore list: {doubt}"] if doubt else []
    ignore = home + ignore[1:] if ignore.startswith("~/") else ignore
    generated = {
        f"{home}/.gitconfig": "".join(_spell(each) for each in settings if each.key in CARRIED),
        # Without it, `git add -A` would commit what the user always leaves out.
        f"{home}/.config/git/ignore": _ignored(ignore) if ignore[:1] == "/" else "",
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


def _ignored(file: str) -> str:
    return peek(real_path(file), MAX_IGNORE_BYTES)


def _global(file: str, places: Places) -> Settings:
    settings = _list(file, "--includes", HOME=places.home)
    if places.project and any(each.key.startswith("includeif.gitdir") for each in settings):
        # An address for work and another for home. git reads no setting of that repository.
        repository = f"{places.project}/.git"
        if os.path.isdir(repository) or outside_directory(places.project, places.home):
            return _list(file, "--includes", HOME=places.home, GIT_DIR=repository)
    return settings


def _configured_worktree(repository: str) -> str | None:
    if not os.path.isfile(f"{repository}/config"):
        return None
    try:
        worktree = _last(_list(f"{repository}/config", "--no-includes"), "core.worktree")
    except EnforcerError:
        return None
    return _resolve(repository, worktree.value) if worktree and worktree.value else None


def _last(settings: Settings, key: str) -> Setting | None:
    return next((each for each in reversed(settings) if each.key == key), None)


def _list(file: str, includes: str, **environment: str) -> Settings:
    git = shutil.which("git", path=SYSTEM_PATH)
    if git is None:
        return []
    real_file(git)  # a run of root's could have left it
    try:
        result = subprocess.run(
            [git, "config", "--file", file, includes, "--list", "--null", "--show-origin"],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EnforcerError(f"git cannot read {quoted(file)}: {printable(str(error))}") from error
    if result.returncode:
        # Going on would leave the user's hooks directory unprotected.
        complaint = printable(os.fsdecode(result.stderr).strip())
        raise EnforcerError(f"git cannot read {quoted(file)}: {complaint}")
    fields, settings = os.fsdecode(result.stdout).split("\0")[:-1], []
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        settings.append(Setting(key, value if has_value else "true", origin.removeprefix("file:")))
    return settings


def _spell(setting: Setting) -> str:
    section, name = setting.key.split(".")
    escaped = setting.value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{escaped}"\n'


def _resolve(directory: str, line: str) -> str:
    return os.path.realpath(os.path.join(directory, line.rstrip("\r\n")))
