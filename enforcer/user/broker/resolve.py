"""Resolves a path, as the caller sees it, to a canonical one with no symlinks.

The broker then acts on that path without following any link, so swapping one in gains nothing.
"""

import errno
import os
import re
import stat
from typing import NamedTuple

from enforcer.kernel.files import AT_FDCWD, open_unlinked
from enforcer.user.broker.trapped_call import Call, fail

_MAX_LINKS = 40
_MAX_COPIES = 4096
_NODE = os.O_PATH | os.O_NOFOLLOW
_NOT_PLAIN = re.compile(r"/\.{0,2}(?:/|\Z)")
_MAGIC_LINK = re.compile(r"/proc/\d+(?:/task/\d+)?/(?:fd/\d+|cwd|root|exe)")


class ResolvedPath(NamedTuple):
    """A canonical path in the sandbox's view, and the file that was there."""

    path: str
    node: int = -1  # O_PATH, and open until the call is answered
    status: os.stat_result | None = None  # None: nothing is there
    via_fd: bool = False  # reached through a descriptor on a writable mount, or one with no path
    spelling: str = ""  # as the caller wrote it

    @property
    def is_directory(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_regular(self) -> bool:
        return self.status is not None and stat.S_ISREG(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return self.status is not None and stat.S_ISLNK(self.status.st_mode)

    @property
    def inode(self) -> tuple[int, int] | None:
        return self.status and (self.status.st_dev, self.status.st_ino)


class PathResolver:
    def __init__(self, view: int) -> None:
        self._view = view
        self._copies: dict[tuple[str, tuple[int, int] | None], tuple[int, int]] = {}

    def note_copy(self, path: str, original: tuple[int, int], copy: tuple[int, int]) -> None:
        """Descriptors that were opened by this name now stand for the copy that has replaced it."""
        self._copies[path, original] = copy
        if len(self._copies) > _MAX_COPIES:
            del self._copies[next(iter(self._copies))]

    def path(
        self, call: Call, directory: int, spelling: str, *, follow: bool, creating: bool = False
    ) -> ResolvedPath:
        if not spelling:
            fail(errno.ENOENT)
        text = spelling if spelling[0] == "/" else self._joined(call, directory, spelling)
        resolved = self._without_links(call, text, spelling)
        if resolved is None or (follow and resolved.is_link):
            resolved = self._walk(call, text, follow, creating)._replace(spelling=spelling)
        if spelling[-1] == "/" and resolved.status and not resolved.is_directory:
            fail(errno.ENOTDIR)
        return resolved

    def as_spelled(self, call: Call, directory: int, spelling: str) -> str | None:
        """The absolute path, with no lookup.

        It is canonical only if it turns out to have no link.
        """
        if spelling[:1] != "/":
            spelling = self._joined(call, directory, spelling.removeprefix("./"))
        return None if _NOT_PLAIN.search(spelling) else spelling

    def entry(self, call: Call, directory: int, spelling: str) -> ResolvedPath:
        """Resolves a name to create or remove. Each syscall decides what a trailing slash means."""
        if not spelling.endswith("/"):
            return self.path(call, directory, spelling, follow=False)
        resolved = self.path(call, directory, spelling.rstrip("/") or "/", follow=False)
        return resolved._replace(spelling=spelling)

    def require_parent(self, resolved: ResolvedPath) -> None:
        if resolved.status is None:
            os.close(open_unlinked(self._view, resolved.path.rpartition("/")[0]))

    def opened(self, call: Call, number: int) -> ResolvedPath:
        """Like `descriptor`, for the calls that reject an O_PATH one."""
        resolved = self.descriptor(call, number)
        if number < 0 or not os.lstat(_link_to(call, number)).st_mode & stat.S_IRWXU:
            fail(errno.EBADF)
        return resolved

    def descriptor(self, call: Call, number: int) -> ResolvedPath:
        try:
            return self._through_proc_link(call, _link_to(call, number), None)
        except FileNotFoundError:
            fail(errno.EBADF)

    def _joined(self, call: Call, directory: int, spelling: str) -> str:
        try:
            base = os.readlink(_link_to(call, directory))
        except FileNotFoundError:
            fail(errno.EBADF)
        if not base.startswith("/"):
            fail(errno.ENOTDIR)
        if base.endswith(" (deleted)") and not os.stat(_link_to(call, directory)).st_nlink:
            # As in `rm -r ../build; mkdir ../build`. Only the way up is left.
            step, _, spelling = spelling.partition("/")
            base = base.rpartition("/")[0] if step == ".." else fail(errno.ENOENT)
        return f"{base}/{spelling}"

    def _without_links(self, call: Call, text: str, spelling: str) -> ResolvedPath | None:
        """The common case, in one syscall."""
        if "/." in text or "//" in text or text[-1] == "/":
            names = [name for name in text.split("/") if name not in ("", ".")]
            if ".." in names or text.endswith("/."):
                return None
            text = "/" + "/".join(names)
        try:
            node = call.close_later(open_unlinked(self._view, text, _NODE))
        except FileNotFoundError:
            return ResolvedPath(text, spelling=spelling)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
            return None
        return ResolvedPath(text, node, os.fstat(node), False, spelling)

    def _walk(self, call: Call, text: str, follow: bool, creating: bool) -> ResolvedPath:
        pending, path, links = _reversed_names(text), "", 0
        while pending:
            name = pending.pop()
            if name in (".", ".."):
                os.close(open_unlinked(self._view, path + "/."))
                path = path.rpartition("/")[0] if name == ".." else path
                continue
            step = f"{path}/{name}"
            target = self._link_target(call, step) if pending or follow else None
            if target is None:
                path = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                fail(errno.ELOOP)
            if not pending and _MAGIC_LINK.fullmatch(step):
                return self._through_proc_link(call, step[1:], self._view)
            if not pending and target.endswith("/"):
                pending.append(fail(errno.EISDIR) if creating else ".")
            pending += _reversed_names(target)
            path = "" if target.startswith("/") else path
        return self.canonical(call, path or "/")

    def canonical(self, call: Call, path: str) -> ResolvedPath:
        """For a path whose links have been followed already."""
        return self._without_links(call, path, "") or fail(errno.ELOOP)

    def _link_target(self, call: Call, path: str) -> str | None:
        if own := proc_self_target(call, path):
            return own
        try:
            node = open_unlinked(self._view, path, _NODE)
        except FileNotFoundError:
            return None
        try:
            return os.readlink("", dir_fd=node) if stat.S_ISLNK(os.fstat(node).st_mode) else None
        finally:
            os.close(node)

    def _through_proc_link(self, call: Call, link: str, root: int | None) -> ResolvedPath:
        """Resolves one of /proc's magic links. Its text may be out of date, so it is checked."""
        node = call.close_later(os.open(link, os.O_PATH, dir_fd=root))
        call.require_waiting()
        return self.from_node(call, node)

    def from_node(self, call: Call, node: int) -> ResolvedPath:
        """Resolves a file that one of /proc's magic links has led to."""
        resolved = ResolvedPath(
            os.readlink(f"/proc/self/fd/{node}"), node, os.fstat(node), via_fd=True
        )
        if not os.fstatvfs(node).f_flag & os.ST_RDONLY:
            return resolved
        return self.by_name(call, resolved) or self._copy_of(call, resolved) or fail(errno.EACCES)

    def by_name(self, call: Call, via_fd: ResolvedPath) -> ResolvedPath | None:
        """The same file as the view shows it, if it still has its name."""
        named = self._without_links(call, via_fd.path, "") if via_fd.path[0] == "/" else None
        return named if named and named.inode == via_fd.inode else None

    def _copy_of(self, call: Call, via_fd: ResolvedPath) -> ResolvedPath | None:
        path = via_fd.path.removesuffix(" (deleted)")
        copy = self._copies.get((path, via_fd.inode))
        named = self._without_links(call, path, "") if copy else None
        return named if named and named.inode == copy else None


def proc_self_target(call: Call, path: str) -> str | None:
    """The target that the caller sees for /proc/self or /proc/thread-self. None for other paths."""
    if path not in ("/proc/self", "/proc/thread-self"):
        return None
    process, thread = (int(call.status(name)[-1]) for name in (b"NStgid", b"NSpid"))
    return str(process) if path == "/proc/self" else f"{process}/task/{thread}"


def _link_to(call: Call, descriptor: int) -> str:
    return (
        f"/proc/{call.tid}/cwd" if descriptor == AT_FDCWD else f"/proc/{call.tid}/fd/{descriptor}"
    )


def _reversed_names(text: str) -> list[str]:
    return [name for name in reversed(text.split("/")) if name]
