"""Lets git keep its own files in a standing tree, as long as their content stays harmless.

What was judged is what lands: the broker writes the bytes that it read into an inode of its own.
"""

import contextlib
import os
from typing import NamedTuple, NoReturn

from enforcer.authority.denials import Denial
from enforcer.broker import gitfiles, inodes, umasks
from enforcer.broker.caller import Call
from enforcer.broker.gate import Gate
from enforcer.broker.inodes import Drafts
from enforcer.broker.layout import Layout
from enforcer.kernel import copying
from enforcer.kernel.files import open_unlinked, opened, reopening_path
from enforcer.text import quoted

_MAX_STAGED = 16


class _Staged(NamedTuple):
    path: str
    watch: int
    pid: int


class Vetter:
    def __init__(self, layout: Layout, gate: Gate, drafts: Drafts) -> None:
        self.staged: list[_Staged] = []
        self._layout = layout
        self._gate = gate
        self._drafts = drafts

    def has_own_grant(self, path: str) -> bool:
        return self._gate.preview(path) is None

    def is_rewritten_in_place(self, path: str, flags: int) -> bool:
        """Git truncates a `.git` file to change it. Its configuration it replaces by a rename."""
        return path.endswith("/.git") and bool(flags & os.O_TRUNC) and not self.has_own_grant(path)

    def allows(self, call: Call, path: str, content: bytes) -> bool:
        """False: the change needs, and has, a grant of its own. With neither, EACCES."""
        problem = self._objection(path, content)
        if problem and not self.has_own_grant(path):
            self._refuse(call, path, problem)
        return problem is None

    def replace(self, call: Call, path: str, node: int) -> bool:
        """Put the content of `node` at the path, if that is harmless."""
        content = gitfiles.read_small(reopening_path(node))
        if not self.allows(call, path, content):
            return False
        self.count(call, path)
        self._drafts.install(self._layout.host, path, node, content)
        return True

    def stage(self, call: Call, path: str, flags: int, mode: int) -> int:
        """For a new file written in place: it appears, or not, once it has been closed."""
        if len(self.staged) >= _MAX_STAGED:
            self._refuse(call, path, "too many such files are open")
        if path.endswith("/commondir") and (problem := self._objection(path, gitfiles.COMMONDIR)):
            self._refuse(call, path, problem)
        self.count(call, path)
        umasks.adopt(call)
        access = flags & os.O_ACCMODE or os.O_RDWR
        handed = open_unlinked(self._layout.backing, "/", os.O_TMPFILE | access, mode)
        self.staged.append(_Staged(path, copying.reader(handed), call.pid))
        if path.endswith("/commondir"):
            # Git reads this back before its next trapped call, and it has only one good content.
            self._drafts.install(self._layout.host, path, handed, gitfiles.COMMONDIR)
        return handed

    def settle(self) -> None:
        for staged in [staged for staged in self.staged if not inodes.has_writers(staged.watch)]:
            self.staged.remove(staged)
            content = os.pread(staged.watch, gitfiles.MAX_BYTES + 1, 0)
            try:
                problem = self._objection(staged.path, content)
                if not self._gate.tree_over(staged.path):
                    problem = "the grant had ended"
                if not problem:
                    self._drafts.install(self._layout.host, staged.path, staged.watch, content)
            except OSError as error:
                problem = error.strerror
            os.close(staged.watch)
            if problem:
                reason = f"it is protected, and {problem}"
                self._gate.report("discarded", staged.path, pid=staged.pid, reason=reason)

    def before_creating(self, call: Call, path: str) -> None:
        """If this name turns its directory into a repository, what is there must be harmless."""
        directory, _, name = path.rpartition("/")
        if name.casefold() not in gitfiles.SHAPING or gitfiles.is_repository(directory):
            return
        if gitfiles.is_repository(directory, adding=name.casefold()):
            self._adopt(call, directory)

    def count(self, call: Call, path: str) -> None:
        if path.endswith("/commondir") and not os.path.lexists(path):
            self._adopt(call, os.path.dirname(path))
        if tree := self._gate.tree_over(path):
            self._gate.count(call, tree, path)
        else:
            self._gate.spend(call, path)

    def _adopt(self, call: Call, directory: str) -> None:
        hooks = f"{directory}/hooks"
        if os.path.islink(hooks) or (
            os.path.isdir(hooks) and not all(name.endswith(".sample") for name in os.listdir(hooks))
        ):
            self._refuse(call, hooks, "its directory would become a git repository")
        for path in (f"{directory}/{name}" for name in gitfiles.CONFIGS):
            with contextlib.suppress(FileNotFoundError), opened(self._layout.host, path) as node:
                content = gitfiles.read_small(reopening_path(node))
                if os.path.islink(path) or gitfiles.objection(path, b"", content):
                    self._refuse(call, path, "its directory would become a git repository")
                if os.path.isfile(path):
                    self._drafts.install(self._layout.host, path, node, content)

    def _objection(self, path: str, content: bytes) -> str | None:
        if os.path.islink(path):
            return "it is a link"
        return gitfiles.objection(path, gitfiles.read_small(path), content)

    def _refuse(self, call: Call, path: str, problem: str) -> NoReturn:
        usual = self._gate.preview(path) or Denial("", "", "the user can grant that very path")
        cause = f"write {quoted(path)} is protected, and {problem}"
        self._gate.refuse(call, path, usual._replace(code="protected", cause=cause))
