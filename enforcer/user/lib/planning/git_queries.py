"""Runs the system's git to query a repository that an adversary may have prepared."""

import os
import shutil
import subprocess
import threading
from collections.abc import Collection, Sequence
from typing import NamedTuple

from enforcer.kernel import landlock, process
from enforcer.kernel.file_calls import memfd_create
from enforcer.paths import SYSTEM_PATH
from enforcer.user.lib.planning.git_config import TIMEOUT_SECONDS
from enforcer.user.lib.planning.hiding import all_except

MAX_OUTPUT_BYTES = 8 * 1024 * 1024
# None of our commands runs a hook or a filter. These stop what else a repository can ask for.
_OPTIONS = ("--git-dir=.git", "--work-tree=.", "-c", "core.fsmonitor=", "--no-replace-objects")
_ENVIRONMENT = {
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_EXEC_PATH": "/dev/null",
}


class GitError(Exception):
    """The message is ours. Git's own could hold text from the repository."""


class IndexEntry(NamedTuple):
    mode: str
    object: str
    stage: str


class Repository:
    """Names are relative to the worktree. Every query may raise GitError."""

    def __init__(self, worktree: str, home: str | None) -> None:
        self.worktree = worktree
        self._environment = _ENVIRONMENT | ({"HOME": home} if home else {})

    def tracked(self, names: Sequence[str]) -> dict[str, IndexEntry]:
        """The index's entries at and below these names."""
        lines = self._fields("--literal-pathspecs", "ls-files", "--stage", "-z", "--", *names)
        rows = (line.partition("\t") for line in lines)
        return {name: IndexEntry(*entry.split(" ")) for entry, _, name in rows}

    def ignore_patterns(self, names: Sequence[str]) -> dict[str, str]:
        """The pattern that decides about each name, or nothing."""
        given = [f"./{name}" for name in names]  # a leading colon would be pathspec magic
        fields = self._fields("check-ignore", "--no-index", "-vnz", "--stdin", given=given)
        if len(fields) != 4 * len(names):
            raise GitError("git cannot read the repository")
        return dict(zip(names, fields[2::4], strict=True))

    def has_own_ignore_file(self) -> bool:
        return bool(self._run(["config", "--includes", "--get", "core.excludesFile"]))

    def converted(self, names: Sequence[str]) -> set[str]:
        """Files that `git add` would convert. LFS is exempt: it leaves its pointers unchanged."""
        attributes = ("filter", "working-tree-encoding")
        fields = self._fields("check-attr", "-z", "--stdin", *attributes, given=names)
        rows = zip(fields[::3], fields[2::3], strict=True)
        return {name for name, value in rows if value not in ("unspecified", "unset", "lfs")}

    def sizes(self, objects: Sequence[str]) -> dict[str, int]:
        """The size of each object that exists and is a blob."""
        output = self._run(["cat-file", "--batch-check"], _lines(objects))
        rows = (line.split() for line in output.decode().splitlines())
        return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}

    def blobs(self, objects: Sequence[str]) -> dict[str, bytes]:
        output = self._run(["cat-file", "--batch"], _lines(objects)) if objects else b""
        found, position = {}, 0
        while position < len(output):
            start = output.index(b"\n", position) + 1
            name, _, size = output[position:start].decode().split()
            found[name] = output[start : start + int(size)]
            position = start + int(size) + 1
        return found

    def _fields(self, *arguments: str, given: Sequence[str] = ()) -> list[str]:
        output = self._run(arguments, b"".join(os.fsencode(each) + b"\0" for each in given))
        return os.fsdecode(output).split("\0")[:-1]

    def _run(self, arguments: Sequence[str], given: bytes = b"") -> bytes:
        git = shutil.which("git", path=SYSTEM_PATH)
        if git is None:
            raise GitError("the system has no git to ask")
        with open(memfd_create("input"), "w+b") as stdin_file:
            stdin_file.write(given)
            stdin_file.seek(0)
            with subprocess.Popen(
                [git, *_OPTIONS, *arguments],
                cwd=self.worktree,
                env=self._environment,
                stdin=stdin_file,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as child:
                timer = threading.Timer(TIMEOUT_SECONDS, child.kill)
                timer.start()
                output = child.stdout.read(MAX_OUTPUT_BYTES) if child.stdout else b""
                if len(output) == MAX_OUTPUT_BYTES:
                    child.kill()
                status = child.wait()
                timer.cancel()
        if status < 0 or len(output) == MAX_OUTPUT_BYTES:
            raise GitError("git took too long, or had too much to say")
        if status > 1:  # 1 means that nothing matched
            raise GitError("git cannot read the repository")
        return output


def confine(visible: Collection[str], hidden: Collection[str]) -> None:
    """From now on this thread, and the git that it starts, reads only what the run can.

    Otherwise a planted link or pointer could have git fetch content from some other repository.
    """
    directories = set(filter(os.path.isdir, hidden))
    readable = [
        part for path in (*visible, "/etc", "/dev/null") for part in all_except(path, directories)
    ]
    process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
    landlock.read_only_below(readable)


def _lines(objects: Sequence[str]) -> bytes:
    return "".join(f"{each}\n" for each in objects).encode()
