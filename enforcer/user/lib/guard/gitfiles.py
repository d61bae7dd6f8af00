"""Which of git's settings can make it run or send something, and which paths they name.

Git itself parses every configuration here, so that we cannot read one differently than it will.
"""

import errno
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

from enforcer.paths import SYSTEM_PATH
from enforcer.text import quoted

CONFIGS = ("config", "config.worktree")
# The small files that git writes in ordinary work. They land if their content is harmless.
VETTED = (".git", "commondir", *CONFIGS)
# Once either pair exists, git takes a directory of any name for a repository.
REPOSITORY_MARKERS = (("objects", "refs"), ("commondir", "HEAD"))
MARKER_NAMES = frozenset(name.casefold() for shape in REPOSITORY_MARKERS for name in shape)
HOOKS = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update
    proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc
    post-rewrite sendemail-validate fsmonitor-watchman post-index-change
""".split()  # noqa: SIM905
COMMONDIR = b"../..\n"
MAX_BYTES = 1024 * 1024
_TIMEOUT_SECONDS = 10

_INERT_KEY = re.compile(
    r"""core\.(filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf
            |precomposeunicode|eol|safecrlf|quotepath|sparsecheckout(cone)?|untrackedcache|abbrev
            |longpaths|compression|whitespace|commitgraph)
    |extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)
    |remote\..+\.(url|pushurl|tagopt|prune|gh-resolved)
    |branch\..+\.(remote|pushremote|merge|rebase|description|(gh|vscode)-merge-base)
    |submodule\.(.+\.(url|active|branch)|active)
    |user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|push\.(default|autosetupremote)
    |fetch\.prune|(gc|maintenance)\.auto(detach)?|(advice|color)\..+
    |diff\.(renames|algorithm|colormoved)|rebase\.(autosquash|autostash|updaterefs)|push\.followtags
    |merge\.(conflictstyle|ff)|rerere\.enabled|index\.sparse|receive\.denynonfastforwards
    |lfs\.(repositoryformatversion|.+\.(access|locksverify))""",
    re.VERBOSE,
)
_INERT_VALUES = {
    "core.repositoryformatversion": "[01]",
    # No mode that lets any user write git's files.
    "core.sharedrepository": "umask|false|group|true|all|world|everybody|[012]|0?[67][0-7][0145]",
}
# Another destination could be any file in `.git`.
_REFSPEC = re.compile(r"[^:]*(:(refs/[^:]+)?)?")
_USUAL_FETCH = re.compile(r"[^:]*(:(refs/remotes/[^:]+|refs/tags/[^:*]+)?)?")
_ADDRESS_KEY = re.compile(r".*\.((push)?url|(push)?remote)")
# `ext::command` and unknown schemes name a program to run; a leading dash is an option.
_ACTIVE_ADDRESS = re.compile(r"-|[\w+.-]+::|(?!(https?|ssh|git|file)://)[\w+.-]+://")
# Git hands these names and values to its other commands, as arguments.
_LIKE_AN_OPTION = re.compile(r"(remote|branch|submodule)\.(-|.*(?<!\.description)(?<!\.tagopt)\n-)")
_POINTER = re.compile(rb"gitdir: (.*/)?[^/]*\.git/(worktrees|modules)(/(?!\.\.?(/|$))[^/\n]+)+\n?")
# A key cannot be escaped or split, so a file with none of these words needs no parsing.
_MAY_POINT = re.compile(
    rb"(?i)path|template|worktree|promisor|partialclone|alias|fsmonitor|pager|editor|command"
    rb"|askpass|proxy|filter|external|textconv|driver|helper|program|cmd|pack|!"
    rb"|hook|tunnel|smtpserver|httpd|clean|smudge"
)

Entries = Sequence[tuple[str, str]]


def is_sample(path: str) -> bool:
    return path.endswith(".sample") and path.split("/")[-2] == "hooks"


def is_index_or_packed_refs(name: str) -> bool:
    """For a file in a git directory. These are too large for the door: see closing/indexes.py."""
    return re.fullmatch(r"(?i)index|packed-refs|sharedindex\.[0-9a-f]+", name) is not None


def is_link_probe(path: str, target: str) -> bool:
    """`git init` makes this link to see whether it can. Git never opens such a name."""
    return target == "testing" and re.search(r"/t[A-Za-z0-9]{6}\Z", path) is not None


def serves_a_checkout(config: str) -> bool:
    """Whether the settings file belongs to a checkout, a worktree or a submodule."""
    return "/.git/" in config.casefold() + "/" or may_be_pointed_to(config + "/")


def is_usual_commondir(path: str) -> bool:
    names = path.split("/")
    return names[-3:-2] == ["worktrees"] and names[-2].casefold() != ".git"


def may_be_pointed_to(directory: str) -> bool:
    """Whether it could be a worktree's or a submodule's git directory."""
    return re.search(r"\.git/(worktrees|modules)/", directory.casefold()) is not None


def is_among_refs(path: str) -> bool:
    """Under `refs`, git names directories after branches, and so could complete a repository."""
    return "refs" in path.casefold().split("/")


def is_usual_pointer(content: bytes) -> bool:
    return _POINTER.fullmatch(content) is not None and b"\0" not in content


def has_no_inner_dotdot(path: str) -> bool:
    """Whether `..` appears only at its start, so no link on the way can change where it ends."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    return ".." not in names[names.count("..") :]


def pointed_to(content: bytes) -> str:
    """The path in a `.git` or `commondir` file."""
    return os.fsdecode(content.removeprefix(b"gitdir: ").rstrip(b"\r\n").partition(b"\0")[0])


def pointing_entries(content: bytes) -> Entries:
    """Parses settings that may name a path, as far as git can. Git obeys none of a broken file."""
    return _parse(content)[0] if _MAY_POINT.search(content) else ()


def is_include(key: str) -> bool:
    return re.fullmatch(r"include(if\..*)?\.path", key) is not None


def promisors(entries: Entries) -> Iterator[str]:
    """The remotes that git fetches from unasked, even for `git status`."""
    for key, value in entries:
        if key == "extensions.partialclone":
            yield value
        elif found := re.fullmatch(r"remote\.(.+)\.(promisor|partialclonefilter)", key):
            yield found[1]


def shares_worktree(entries: Entries) -> bool:
    """Each linked worktree then reads `core.worktree` too, and from its own directory."""
    return {"core.worktree", "extensions.worktreeconfig"} <= dict(entries).keys()


def config_objection(
    path: str,
    old: bytes,
    new: bytes,
    promised: Collection[str],
    is_own_worktree: Callable[[str], bool],
    has_worktrees: bool,
) -> str | None:
    """Why this change to git's settings needs the user's approval, or None if it is harmless."""
    if max(len(old), len(new)) > MAX_BYTES:
        return f"it is larger than {MAX_BYTES} bytes"
    (before, was_read), (after, is_read) = _parse(old), _parse(new)
    if not (was_read and is_read):
        return "git cannot read it"
    fetched = {f"remote.{name}.url" for name in (*promised, *promisors(before))}
    points_by_itself = any(key == "core.hookspath" or is_include(key) for key, _ in before)

    def is_active(key: str, value: str, side: Entries) -> bool:
        if key == "core.worktree":
            return (has_worktrees and shares_worktree(side)) or not is_own_worktree(value)
        if re.fullmatch(r"submodule\..+\.update", key):
            return value not in ("checkout", "rebase", "merge", "none")
        if key == "core.bare":
            # Git then resolves a relative hooks path against the user's working directory.
            return value != "false" and (serves_a_checkout(path) or points_by_itself)
        if key.endswith(".url") and path.endswith(".worktree"):
            return True  # it could override a promisor's in the main file
        if _LIKE_AN_OPTION.match(f"{key}\n{value}"):
            return True
        if re.fullmatch(r"remote\..*:.*", key):
            return True  # with no URL, git takes the name for one
        if re.fullmatch(r"remote\..+\.(fetch|push)", key) and not _REFSPEC.fullmatch(value):
            return True
        if found := re.fullmatch(r"remote\..+\.(fetch|push|mirror)", key):
            # The user's plain `git pull` or `git push` could then delete or overwrite branches.
            is_usual = found[1] == "fetch" and _USUAL_FETCH.fullmatch(value)
            return serves_a_checkout(path) and not is_usual
        if key in _INERT_VALUES:
            return re.fullmatch(_INERT_VALUES[key], value) is None
        if key in fetched or (_ADDRESS_KEY.fullmatch(key) and _ACTIVE_ADDRESS.match(value)):
            return True
        return _INERT_KEY.fullmatch(key) is None

    active = [[entry for entry in side if is_active(*entry, side)] for side in (before, after)]
    was, will = dict(before), dict(after)
    if was.get("extensions.worktreeconfig", "false") != "false":
        # With no version, git ignores every extension.
        keys = ("extensions.worktreeconfig", "core.repositoryformatversion")
        if will.get(keys[0]) != was[keys[0]] or will.get(keys[1]) not in ("0", "1"):
            return "it would switch off the settings in config.worktree"
    if active[0] == active[1]:
        return None
    changed = sorted(set(active[0]) ^ set(active[1])) or active[1]
    return f"the key {quoted(changed[0][0])} is not known to be harmless"


def include_options(configs: Sequence[str]) -> list[str]:
    """Options for `git` below, which reads no settings of the user's or the system's by itself."""
    return [word for file in configs for word in ("-c", f"include.path={file}")]


def git(*arguments: str, content: bytes = b"", home: str = "/") -> tuple[bytes, bool]:
    """Runs the system's git for its output and success. Never use it to change a user's file."""
    program = shutil.which("git", path=SYSTEM_PATH)
    if program is None:
        raise OSError(errno.ENOEXEC, f"there is no git in {SYSTEM_PATH} to read its settings")
    environment = {"HOME": home, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    try:
        result = subprocess.run(
            [program, *arguments],
            input=content,
            capture_output=True,
            cwd="/",
            env=environment,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(errno.ETIMEDOUT, "git took too long to read its settings") from error
    if result.returncode < 0:
        raise OSError(errno.EINTR, "git was killed while it read its settings")
    return result.stdout, not result.returncode


@lru_cache(maxsize=32)
def _parse(content: bytes) -> tuple[Entries, bool]:
    if not content:
        return (), True
    listing, is_read = git("config", "--file=-", "--no-includes", "-z", "--list", content=content)
    pairs = (os.fsdecode(entry).partition("\n") for entry in listing.split(b"\0")[:-1])
    return tuple((key, value if has_one else "true") for key, has_one, value in pairs), is_read
