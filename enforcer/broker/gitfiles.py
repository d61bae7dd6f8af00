"""Which of git's files can make it run something, and which changes to them are harmless.

Git itself parses every configuration here, so that we cannot read one differently than it will.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from enforcer.text import quoted

CONFIGS = ("config", "config.worktree")
# Once these exist, git takes a directory of any name for a repository.
SHAPING = ("objects", "refs", "head")
MAX_BYTES = 1024 * 1024
COMMONDIR = b"../..\n"

_INERT_KEY = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf
            |precomposeunicode|eol|safecrlf|quotepath|sparsecheckout(cone)?|untrackedcache|abbrev
            |longpaths|compression|whitespace|sharedrepository|commitgraph)
    |extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees)
    |remote\..+\.(url|pushurl|fetch|push|tagopt|prune|promisor|partialclonefilter|mirror
                |gh-resolved)
    |branch\..+\.(remote|pushremote|merge|rebase|description|(gh|vscode)-merge-base)
    |submodule\.(.+\.(url|active|branch)|active)
    |user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|push\.(default|autosetupremote)
    |fetch\.prune|(gc|maintenance)\.auto(detach)?|(commit|tag)\.gpgsign|(advice|color)\..+
    |diff\.(renames|algorithm|colormoved)|rebase\.(autosquash|autostash|updaterefs)|push\.followtags
    |merge\.(conflictstyle|ff)|rerere\.enabled|index\.sparse|receive\.denynonfastforwards
    |lfs\.(repositoryformatversion|.+\.(access|locksverify))""",
    re.VERBOSE,
)
_ADDRESS_KEY = re.compile(r".*\.((push)?url|(push)?remote)")
# `ext::command` and unknown schemes name a program to run; a leading dash is an option.
_ACTIVE_ADDRESS = re.compile(r"-|[\w+.-]+::|(?!(https?|ssh|git|file)://)[\w+.-]+://")
_POINTER = re.compile(rb"gitdir: (.*/)?[^/]*\.git/(worktrees|modules)(/(?!\.\.?(/|$))[^/\n]+)+\n?")

Entries = list[tuple[str, str]]


def is_guarded(above: list[str], name: str, below: list[str]) -> bool:
    """For one step of a path, with `name` and `below` in lower case."""
    if name in (".git", "commondir") or name in CONFIGS:
        return not below and (name not in CONFIGS or is_repository("/".join(above)))
    is_unused = len(below) == 1 and below[0].endswith(".sample")
    return not is_unused and is_repository("/".join(above))


def is_vetted(path: str) -> bool:
    """The small files that git writes in ordinary work. They pass if their content does."""
    directory, _, name = path.rpartition("/")
    return name in (".git", "commondir") or (name in CONFIGS and is_repository(directory))


def is_sample(path: str) -> bool:
    return path.endswith(".sample") and path.split("/")[-2] == "hooks"


def is_repository(directory: str, adding: str = "") -> bool:
    def has(name: str) -> bool:
        return name.casefold() == adding or os.path.lexists(f"{directory}/{name}")

    return (
        directory.casefold().endswith("/.git")
        or (has("objects") and has("refs"))
        or (has("commondir") and has("HEAD"))
    )


def objection(path: str, old: bytes, new: bytes) -> str | None:
    """Why the file cannot go from one content to the other. Empty content is no file."""
    name = os.path.basename(path).casefold()
    if len(old) > MAX_BYTES or len(new) > MAX_BYTES:
        return f"it is larger than {MAX_BYTES} bytes"
    if name == "commondir":
        is_usual = new == COMMONDIR and path.split("/")[-3:-2] == ["worktrees"]
        return None if is_usual or not new else "it would point git at another directory"
    if name == ".git":
        return None if not new or _POINTER.fullmatch(new) else "it would point git elsewhere"
    before, after = _entries(old), _entries(new)
    if before is None or after is None:
        return "git cannot read it"
    active = [[entry for entry in side if not _is_inert(path, *entry)] for side in (before, after)]
    if active[0] == active[1]:
        return None
    changed = sorted(set(active[0]) ^ set(active[1])) or active[1]
    return f"the key {quoted(changed[0][0])} is not known to be harmless"


def powers(worktree: str, own_hooks_path: str | None, home: str) -> tuple[list[str], list[str]]:
    """What git obeys in this worktree: the usual names, and paths that settings point to."""
    directory = _pointed_to(worktree, ".git", b"gitdir: ") or f"{worktree}/.git"
    common = _pointed_to(directory, "commondir", b"") or directory
    configs = [f"{common}/config", f"{directory}/config.worktree"]
    usual = [*configs, f"{common}/hooks", f"{directory}/commondir"]
    hooks_paths = [own_hooks_path or ""]
    redirected: list[str] = []
    while configs and len(redirected) < 100:
        config = configs.pop()
        content = read_small(config)
        if not re.search(rb"(?i)hookspath|include", content):
            continue
        for key, value in _entries(content) or ():
            if key == "core.hookspath":
                hooks_paths.append(value)
            elif re.fullmatch(r"include(if\..*)?\.path", key):
                redirected.append(_located(os.path.dirname(config), value, home))
                configs.append(redirected[-1])
    for hooks in (_located(worktree, path, home) for path in hooks_paths if path):
        # Husky's generated hooks in `.husky/_` run their namesakes one directory up.
        redirected.append(hooks.removesuffix("/_"))
    return usual, redirected


def read_small(path: str) -> bytes:
    """Up to one byte past the limit. Anything but a regular file reads as empty."""
    if not os.path.isfile(path):
        return b""
    with Path(path).open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _pointed_to(directory: str, name: str, prefix: bytes) -> str | None:
    target = read_small(f"{directory}/{name}").removeprefix(prefix).strip().replace(b"\0", b"")
    return os.path.normpath(os.path.join(directory, os.fsdecode(target))) if target else None


def _located(base: str, value: str, home: str) -> str:
    return os.path.join(base, home + value[1:] if value.startswith("~/") else value).rstrip("/")


def _is_inert(path: str, key: str, value: str) -> bool:
    if key == "core.worktree":
        # A submodule's: it stays within the superproject that holds this file.
        superproject, inside, _ = path.partition("/.git/modules/")
        tree = os.path.realpath(os.path.join(os.path.dirname(path), value)) + "/"
        return bool(inside) and tree.startswith(superproject + "/") and "/.git/" not in tree
    if _ADDRESS_KEY.fullmatch(key) and _ACTIVE_ADDRESS.match(value):
        return False
    return _INERT_KEY.fullmatch(key) is not None


def _entries(content: bytes) -> Entries | None:
    if not content:
        return []
    git = shutil.which("git", path="/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin")
    if git is None:
        return None
    command = [git, "config", "--file=-", "--no-includes", "--null", "--list"]
    try:
        listing = subprocess.run(
            command, input=content, capture_output=True, cwd="/", env={}, timeout=10, check=True
        ).stdout
    except subprocess.SubprocessError:
        return None
    pairs = (os.fsdecode(entry).partition("\n") for entry in listing.split(b"\0")[:-1])
    return [(key, value) for key, _, value in pairs]
