"""Checks git's index and packed refs when a run ends, since they are too large for the door."""

import contextlib
import errno
import mmap
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterator

from enforcer.kernel.files import opened
from enforcer.paths import is_within, lineage
from enforcer.protocol.findings import OUTDATED, STAGED, UNIGNORED, Finding
from enforcer.user.lib.closing.audit import Repository, RunChanges
from enforcer.user.lib.guard import gitfiles, masks
from enforcer.user.lib.guard.guard import GuardPolicy

# Git refuses to add such a name, but does not look again when it reads the index.
_OUTSIDE = re.compile(rb"(?i)\0/|[\0/](\.\.|\.git)[\0/]")
_OF_BRANCHES = re.compile(r"/\.git/(.*/)?refs/")
_INDEX = re.compile(rb"\ADIRC")
# Any line but git's usual ones. It could name a ref such as MERGE_AUTOSTASH.
_STRAY_REF = re.compile(rb"(?m)^(?![0-9a-f]{40}([0-9a-f]{24})? refs/|\^[0-9a-f]+$|#|$)")
# It must start no monitor, and fetch nothing for a partial clone.
_NO_SIDE_EFFECTS = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never")
_LIST = (*_NO_SIDE_EFFECTS, "--literal-pathspecs", "ls-files", "-z")
_RAW = ("--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-show-signature")
_LOG = (*_NO_SIDE_EFFECTS, "--literal-pathspecs", "log", "--exclude=refs/stash", "--all", *_RAW)


def directories(changes: RunChanges, known: Collection[str]) -> list[str]:
    """The directories to check: those with an index or packed refs, and any change.

    They need not be repositories yet, since a later run, an accept or an undo could complete one.
    Of the `known` ones, those whose files may have changed through a hard link are included too.
    """
    found = {each for each in changes.directories if any(_index_files(changes, each))}
    found -= set(filter(_OF_BRANCHES.search, found)) - changes.git_directories
    is_shared = bool(changes.history.written_shared) or not changes.history.is_complete
    for own in known if is_shared else ():
        found.update([own] * any(map(changes.is_touched, _index_files(changes, own))))
    return sorted(found, key=len)


def faults(changes: RunChanges, own: str) -> Iterator[tuple[str, str]]:
    """Each file that must not stay, and why."""
    for path in _index_files(changes, own):
        name, status = os.path.basename(path).casefold(), changes.host.status(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            continue
        if status.st_nlink > 1 and path in changes.paths and own in changes.git_directories:
            yield path, "it has another name, by which a later run could change it unchecked"
        elif not (status.st_size and _needs_check(changes, own)):
            continue
        elif name == "packed-refs" and _contains(changes, path, _STRAY_REF):
            yield path, "it has a ref outside refs/, which your next commit could act on"
        elif name == "index" and _leads_outside(changes, own, path):
            yield path, "it names files outside the checkout; `git reset` makes a new index"


def _index_files(changes: RunChanges, directory: str) -> Iterator[str]:
    return (
        f"{directory}/{name}"
        for name in changes.entries(directory)
        if gitfiles.is_index_or_packed_refs(name)
    )


def _needs_check(changes: RunChanges, own: str) -> bool:
    """Looks at all its index files, since a split index keeps its names in a second one."""
    return own in changes.git_directories or any(
        map(changes.is_touched, _index_files(changes, own))
    )


def _leads_outside(changes: RunChanges, own: str, path: str) -> bool:
    is_index = own in changes.git_directories or _contains(changes, path, _INDEX)
    return is_index and _OUTSIDE.search(b"\0" + _indexed_paths(changes, own)) is not None


def committable_secrets(changes: RunChanges, policy: GuardPolicy) -> Iterator[Finding]:
    """Finds hidden files that the user's next commit would record, for any later run to read."""
    project, secrets = policy.project, policy.untracked_secrets
    if not (project and secrets and changes.paths and changes.host.status(f"{project}/.git")):
        return
    if (own := _repository(changes, project)) is None:
        raise OSError(errno.EINVAL, "git cannot read the repository now")
    above = {step for path in secrets for step in lineage(os.path.dirname(path))}
    rules = [f"{step}/.gitignore" for step in above if is_within(step, project)]
    ways = {STAGED: ["--cached"]}
    rules += [f"{own.common}/info/exclude", f"{own.common}/config", f"{own.own}/config.worktree"]
    if any(map(changes.is_touched, rules)):
        ways[UNIGNORED] = ["--others", "--exclude-standard"]
    for reason, options in ways.items():
        command = (*gitfiles.include_options(policy.git_configs), *_LIST, *options, "--", *secrets)
        for name in _git(own.own, project, *command, home=policy.home).split(b"\0")[:-1]:
            yield Finding("flagged", f"{project}/{os.fsdecode(name)}", reason, affects_commit=True)


def committed_stand_ins(changes: RunChanges, policy: GuardPolicy, began: int) -> Iterator[Finding]:
    """Finds the run's commits that revert the user's newer commit of a hidden file."""
    project = policy.project
    if not (project and policy.stand_in_objects and (own := _repository(changes, project))):
        return
    stale = {}
    for path, shown in policy.stand_in_objects:
        now = changes.host.content(path) if is_within(path, project) else None
        if now and (yours := masks.object_ids(now.data)) != shown:
            stale[path] = shown, yours
    if not stale:
        return
    listing = _git(own.own, project, *_LOG, f"--since=@{began // 10**9} +0000", "--", *stale)
    rows = re.findall(r":\d+ \d+ (\w+) (\w+) M\0([^\0]+)", os.fsdecode(listing))
    for path, (shown, yours) in stale.items():
        steps = [(old, new) for old, new, name in rows if f"{project}/{name}" == path]
        newer = {*yours, *(new for _, new in steps)}
        if any(old in newer and new in shown for old, new in steps):
            yield Finding("flagged", path, OUTDATED, affects_commit=True)


def _indexed_paths(changes: RunChanges, own: str) -> bytes:
    """Lists the index. If git does not accept the directory yet, a temporary repository is used."""
    if any(changes.host.follow("/", each.own).real == own for each in changes.repositories):
        return _git(own, "/", *_LIST)
    for hashing in ("sha1", "sha256"):
        with tempfile.TemporaryDirectory() as spare, contextlib.suppress(OSError):
            gitfiles.git("init", "--bare", "--template=", f"--object-format={hashing}", spare)
            for name in filter(gitfiles.is_index_or_packed_refs, changes.entries(own)):
                os.symlink(f"{own}/{name}", f"{spare}/{name}")
            return _git(spare, "/", *_LIST)
    raise OSError(errno.EINVAL, "git cannot read it")


def _repository(changes: RunChanges, project: str) -> Repository | None:
    found = changes.repositories if changes.paths else ()
    return next((each for each in found if each.base == project), None)


def _contains(changes: RunChanges, path: str, pattern: re.Pattern[bytes]) -> bool:
    with (
        opened(changes.history.host, path, os.O_RDONLY | os.O_NONBLOCK) as file,
        mmap.mmap(file, 0, prot=mmap.PROT_READ) as content,
    ):
        return pattern.search(content) is not None


def _git(own: str, checkout: str, *command: str, home: str = "/") -> bytes:
    options = (f"--git-dir={own}", f"--work-tree={checkout}", "-C", checkout)
    printed, succeeded = gitfiles.git(*options, *command, home=home)
    if not succeeded:
        raise OSError(errno.EINVAL, "git cannot read it")
    return printed
