"""Questions to the system's git about a repository that an adversary may have prepared."""

import contextlib
import os
import shutil
import subprocess
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from enforcer.kernel import landlock, process
from enforcer.kernel.files import opened
from enforcer.locations import SYSTEM_PATH
from enforcer.user.lib.planning.git import PATIENCE_SECONDS
from enforcer.user.lib.planning.hiding import all_but

MAX_ANSWER_BYTES = 8 * 1024 * 1024
# None of our commands runs a hook or a filter. These stop what else a repository can ask for.
_OPTIONS = ("--git-dir=.git", "--work-tree=.", "-c", "core.fsmonitor=", "--no-replace-objects")
_ENVIRONMENT = {
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_EXEC_PATH": "/dev/null",
}


class Unanswered(Exception):
    """Its text is ours, never git's."""


class Entry(NamedTuple):
    mode: str
    object: str
    stage: str


class Repository:
    """Names are relative to the worktree. Every question may raise Unanswered."""

    def __init__(self, worktree: str, home: str | None) -> None:
        self.worktree = worktree
        self._environment = _ENVIRONMENT | ({"HOME": home} if home else {})

    def tracked(self, names: Sequence[str]) -> dict[str, Entry]:
        """The index's entries at and below these names."""
        lines = self._fields("--literal-pathspecs", "ls-files", "--stage", "-z", "--", *names)
        rows = (line.partition("\t") for line in lines)
        return {name: Entry(*entry.split(" ")) for entry, _, name in rows}

    def ignore_patterns(self, names: Sequence[str]) -> dict[str, str]:
        """The pattern that decides about each name, or nothing."""
        given = [f"./{name}" for name in names]  # a leading colon would be pathspec magic
        fields = self._fields("check-ignore", "--no-index", "-vnz", "--stdin", given=given)
        if len(fields) != 4 * len(names):
            raise Unanswered("git cannot read the repository")
        return dict(zip(names, fields[2::4], strict=True))

    def has_own_ignore_file(self) -> bool:
        return bool(self._ask(["config", "--includes", "--get", "core.excludesFile"]))

    def converted(self, names: Sequence[str]) -> set[str]:
        """Those whose blob would not come back from `git add`. LFS leaves its pointers alone."""
        attributes = ("filter", "working-tree-encoding")
        fields = self._fields("check-attr", "-z", "--stdin", *attributes, given=names)
        rows = zip(fields[::3], fields[2::3], strict=True)
        return {name for name, value in rows if value not in ("unspecified", "unset", "lfs")}

    def sizes(self, objects: Sequence[str]) -> dict[str, int]:
        """Of those that are blobs, and present."""
        answer = self._ask(["cat-file", "--batch-check"], _lines(objects))
        rows = (line.split() for line in answer.decode().splitlines())
        return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}

    def blobs(self, objects: Sequence[str]) -> dict[str, bytes]:
        answer = self._ask(["cat-file", "--batch"], _lines(objects)) if objects else b""
        found, position = {}, 0
        while position < len(answer):
            start = answer.index(b"\n", position) + 1
            name, _, size = answer[position:start].decode().split()
            found[name] = answer[start : start + int(size)]
            position = start + int(size) + 1
        return found

    def _fields(self, *arguments: str, given: Sequence[str] = ()) -> list[str]:
        answer = self._ask(arguments, b"".join(os.fsencode(each) + b"\0" for each in given))
        return os.fsdecode(answer).split("\0")[:-1]

    def _ask(self, arguments: Sequence[str], given: bytes = b"") -> bytes:
        git = shutil.which("git", path=SYSTEM_PATH)
        if git is None:
            raise Unanswered("the system has no git to ask")
        with open(os.memfd_create("input"), "w+b") as questions:
            questions.write(given)
            questions.seek(0)
            with subprocess.Popen(
                [git, *_OPTIONS, *arguments],
                cwd=self.worktree,
                env=self._environment,
                stdin=questions,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as child:
                timer = threading.Timer(PATIENCE_SECONDS, child.kill)
                timer.start()
                answer = child.stdout.read(MAX_ANSWER_BYTES) if child.stdout else b""
                if len(answer) == MAX_ANSWER_BYTES:
                    child.kill()
                status = child.wait()
                timer.cancel()
        if status < 0 or len(answer) == MAX_ANSWER_BYTES:
            raise Unanswered("git took too long, or had too much to say")
        if status > 1:  # 1 means that nothing matched
            raise Unanswered("git cannot read the repository")
        return answer


def confine(visible: Collection[str], hidden: Collection[str]) -> None:
    """From now on this thread, and the git that it starts, reads only what the run can.

    Otherwise a planted link or pointer could have git fetch content from some other repository.
    """
    directories = set(filter(os.path.isdir, hidden))
    readable = [
        part for path in (*visible, "/etc", "/dev/null") for part in all_but(path, directories)
    ]
    process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
    landlock.read_only_below(_nodes(readable))


def _nodes(paths: Sequence[str]) -> Iterator[int]:
    root = os.open("/", os.O_PATH)
    try:
        for path in paths:
            with contextlib.suppress(OSError), opened(root, path) as node:
                yield node
    finally:
        os.close(root)


def _lines(objects: Sequence[str]) -> bytes:
    return "".join(f"{each}\n" for each in objects).encode()
