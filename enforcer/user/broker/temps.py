"""The temporary files and missing directories that belong to a counted save.

They must be new, have names that real tools use, and be few. They are removed if no save follows.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from enforcer import clock
from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import unescape
from enforcer.authority.state import LEASE_SECONDS
from enforcer.kernel import copying
from enforcer.user.broker import git_locks, inodes
from enforcer.user.broker.dirent_opener import DirentOpener
from enforcer.user.broker.monitor_client import MonitorClient
from enforcer.user.broker.open_files import OpenFiles
from enforcer.user.broker.trapped_call import Call
from enforcer.user.lib.guard import leftovers
from enforcer.user.lib.guard.dirent import Dirent
from enforcer.user.lib.guard.door import Change, ChangeKind
from enforcer.user.lib.guard.leftovers import Leftover, Leftovers
from enforcer.user.lib.guard.postponed import Postponed

MAX_TEMPS = 32
MAX_DIRECTORIES = 256

# The group is the target's name.
_DERIVED = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(.+)\.[0-9a-f-]{6,36}\.tmp",  # Gemini CLI, MCP servers
        r"(.+)\.tmp[0-9a-f.-]{0,32}",  # shells, Claude Code
        r"(.+)(?:~|\.(?:temp|new|part)|\.o[A-Za-z0-9]{6}|\.[0-9]{6,10})",  # vim, patch, npm
        r"\.(.+)\.(?:tmp|sw[a-p]|swpx|swx|[A-Za-z0-9]{6})",  # vim, rsync
    )
]
# sed, perl, ln, Python, mktemp, Rust and vim's probe: these say nothing of their target.
_ANONYMOUS = re.compile(
    r"(?:sed|XX|Cu|\.tmp)[A-Za-z0-9]{6}|tmp[a-z0-9_]{8}(?:\.tmp)?|tmp\.[A-Za-z0-9]{10}|4913"
)


@dataclass
class Temp:
    path: str
    inode: tuple[int, int]
    fd: int  # a read descriptor, or O_PATH for a link. It keeps the inode's number from reuse.
    is_regular: bool
    is_writable: bool  # the run created it with open(), so it is no hard link to another file
    is_host: bool
    deadline: float

    @property
    def has_writers(self) -> bool:
        return self.is_regular and inodes.has_writers(self.fd)


class Temps:
    def __init__(
        self, dirents: DirentOpener, monitor: MonitorClient, log: Leftovers, open_files: OpenFiles
    ) -> None:
        self.files: dict[str, Temp] = {}
        # Former temps that are still being written, and that someone else gave another name.
        self.strays: list[Temp] = []
        self._open_files = open_files
        self.directories: set[str] = set()
        self._dirents = dirents
        self._monitor = monitor
        self._log = log

    def targets(self, path: str) -> Iterator[str]:
        """The granted paths for which a new file of this name could be a temp."""
        directory, _, name = path.rpartition("/")
        if any(
            unescape(grant.patterns["path"]) == path for grant in self._monitor.grants_near(path)
        ):
            return
        if (target := derived_target(path)) and self._monitor.was_granted(target):
            yield target
        anonymous = _ANONYMOUS.fullmatch(name)
        for target in self.granted_in(directory) if anonymous or name.endswith(".tmp") else ():
            if anonymous or os.path.splitext(target)[0] + ".tmp" == path:
                yield target

    def leads_to_save(self, directory: str) -> bool:
        """Whether a grant that has not ended reaches into the directory or below it."""
        return self._monitor.leads_to_grant(directory) or any(self.granted_in(directory, live=True))

    def granted_in(self, directory: str, *, live: bool = False) -> Iterator[str]:
        """For each grant that reaches into the directory, one path there that it covers."""
        for grant in self._monitor.grants_in(directory):
            if live and grant.id in self._monitor.ended:
                continue
            pattern = grant.patterns["path"]
            example = f"{directory}/{unescape(os.path.basename(pattern)) or 'file'}"
            if KINDS["path"].covers(pattern, example):
                yield example

    def refuse_for_target(self, call: Call, path: str) -> None:
        """Names the file being saved in the refusal, since its temp means little to the user."""
        directory, _, name = path.rpartition("/")
        if target := next(self.targets(path), None) or derived_target(path):
            self._monitor.require_allowed(call, target)
        elif _ANONYMOUS.fullmatch(name):
            self._monitor.require_allowed(call, directory + "/")
        elif name.endswith(".lock") and "/.git/" in path:
            self._refuse_for_git(call, path)

    def _refuse_for_git(self, call: Call, lock: str) -> None:
        trees = git_locks.trees_needed(call, lock)
        # The user is neither asked nor told about what git does not need.
        if git_locks.is_optional(call, lock) and (denial := self._monitor.preview(trees[-1])):
            self._monitor.refuse(call, trees[-1], denial._replace(remedy_kind="needless"))
        for tree in trees:
            self._monitor.require_allowed(call, tree)

    @contextlib.contextmanager
    def adding(
        self, call: Call, path: str, change: Change = ChangeKind.WRITE, *, is_writable: bool = False
    ) -> Iterator[Dirent]:
        self.forget_if_replaced(path)
        if len(self.files) >= MAX_TEMPS:
            self._refuse_more(call, path, f"{MAX_TEMPS} temporary files")
        with self._logged("file", path, change) as dirent:
            yield dirent
            with dirent.node() as node:
                is_regular, inode = stat.S_ISREG(os.fstat(node).st_mode), inodes.inode_of(node)
                fd = copying.reader(node) if is_regular else os.dup(node)
        deadline = clock.now() + LEASE_SECONDS
        self.files[path] = Temp(path, inode, fd, is_regular, is_writable, dirent.is_host, deadline)
        if dirent.is_host:
            self._open_files.writable_inodes.add(inode)
            with contextlib.suppress(OSError):  # a sweep then goes by the name alone
                self._log.add(path, Leftover("file", inode=inode[1]))
        self._monitor.report("staged", path, pid=call.pid)

    @contextlib.contextmanager
    def adding_directory(self, call: Call, path: str) -> Iterator[Dirent]:
        if len(self.directories) >= MAX_DIRECTORIES:
            self.directories = {made for made in self.directories if not self._is_in_use(made)}
        if len(self.directories) >= MAX_DIRECTORIES:
            self._refuse_more(call, path, f"{MAX_DIRECTORIES} empty directories")
        with self._logged("directory", path, ChangeKind.DIRECTORY) as dirent:
            yield dirent
        self.directories.add(path)
        self._monitor.report("staged", path + "/", pid=call.pid)

    def forget(self, path: str) -> None:
        """Stops tracking a name that is gone, or is no longer temporary."""
        self.directories.discard(path)
        if temp := self.files.pop(path, None):
            is_loose = temp.is_host and not self._open_files.is_open(temp.inode)
            if is_loose and temp.has_writers and _has_a_name(temp):
                self.strays.append(temp)
            else:
                os.close(temp.fd)
        self._log.drop(path)

    def forget_if_replaced(self, *paths: str) -> None:
        """Stops tracking each of these temps that someone else has moved or replaced."""
        for path in self.files.keys() & paths:
            with contextlib.suppress(OSError), self.enter_to_remove(path) as dirent:
                status = dirent.status()
                if not status or (status.st_dev, status.st_ino) != self.files[path].inode:
                    self.forget(path)

    def process_pending(self) -> None:
        for stray in [stray for stray in self.strays if not stray.has_writers]:
            self.strays.remove(stray)
            os.close(stray.fd)
        now = clock.now()
        for path, temp in list(self.files.items()):
            if temp.has_writers:
                temp.deadline = now + LEASE_SECONDS
            elif now >= temp.deadline:
                self.discard(path, f"it did not become a granted file within {LEASE_SECONDS:.0f} s")

    def enter_to_remove(self, path: str) -> Dirent:
        """Opens a temp or a staged directory for removal, even once its grant has ended."""
        return self._dirents.enter(path, leftovers.authorize_cleanup(path), ChangeKind.REMOVE)

    def discard(self, path: str, reason: str) -> None:
        self.forget_if_replaced(path)
        if path not in self.files:
            return
        with contextlib.suppress(OSError), self.enter_to_remove(path) as dirent:
            leftovers.remove(dirent, path, "file")
        self.forget(path)
        self._monitor.report("discarded", path, reason=reason)

    def _is_in_use(self, directory: str) -> bool:
        return any(files for _, _, files in os.walk(directory))

    @contextlib.contextmanager
    def _logged(self, kind: leftovers.Kind, path: str, change: Change) -> Iterator[Dirent]:
        with self._dirents.enter(path, self._monitor.authorize_temp(path), change) as dirent:
            if dirent.is_host:
                self._log.add(path, Leftover(kind))
            try:
                yield dirent
            except (OSError, Postponed):
                self._log.drop(path)
                raise

    def _refuse_more(self, call: Call, path: str, what: str) -> None:
        cause = f"{what} are already waiting for counted saves"
        remedy = "finish those first, or have the user grant the whole tree"
        self._monitor.refuse(call, path, Denial("too-many-temps", cause, remedy))


def _has_a_name(temp: Temp) -> bool:
    with contextlib.suppress(OSError):
        return os.fstat(temp.fd).st_nlink > 0
    return True


def derived_target(path: str) -> str | None:
    directory, _, name = path.rpartition("/")
    for pattern in _DERIVED:
        if (match := pattern.fullmatch(name)) and match[1] not in (".", ".."):
            return f"{directory}/{match[1]}"
    return None
