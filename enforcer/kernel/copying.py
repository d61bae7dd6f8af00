"""Copying a file, given descriptors."""

import contextlib
import errno
import fcntl
import os
import stat

from enforcer.kernel.files import reopening_path

SET_ID = stat.S_ISUID | stat.S_ISGID
_FICLONE = 0x40049409


def reader(node: int) -> int:
    """Open for reading a file of the user's, even one whose mode forbids that."""
    path = reopening_path(node)
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        mode = stat.S_IMODE(os.fstat(node).st_mode)
        os.chmod(path, mode | stat.S_IRUSR)
        try:
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.chmod(path, mode)


def duplicate(node: int, directory: int, name: str) -> None:
    """Copy a regular file or a link to a name that is free."""
    if stat.S_ISLNK(os.fstat(node).st_mode):
        os.symlink(os.readlink("", dir_fd=node), name, dir_fd=directory)
        return
    with open(reader(node), "rb", buffering=0) as source:
        copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
        try:
            copy_content(source.fileno(), copy)
            copy_attributes(node, copy, times=True)
        except OSError:
            os.unlink(name, dir_fd=directory)
            raise
        finally:
            os.close(copy)


def copy_content(source: int, target: int) -> None:
    """Keeps holes, and ends even if another process goes on appending to the source."""
    with contextlib.suppress(OSError):  # only some file systems can share blocks
        fcntl.ioctl(target, _FICLONE, source)
        return
    size, position = os.fstat(source).st_size, 0
    while position < size:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break
        end = min(os.lseek(source, position, os.SEEK_HOLE), size)
        os.lseek(target, position, os.SEEK_SET)
        sent = os.sendfile(target, source, position, max(end - position, 0))
        if not sent:
            break
        position += sent
    os.ftruncate(target, size)


def copy_attributes(source: int, target: int, *, times: bool) -> None:
    origin, status = reopening_path(source), os.fstat(source)
    # As `cp -p` does, keep what the user and the file system allow.
    try:
        os.fchown(target, -1, status.st_gid)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL):  # the last is rootless
            raise
    with contextlib.suppress(OSError):
        for name in os.listxattr(origin):
            with contextlib.suppress(OSError):
                os.setxattr(target, name, os.getxattr(origin, name))
    os.fchmod(target, stat.S_IMODE(status.st_mode) & ~SET_ID)
    if times:
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
