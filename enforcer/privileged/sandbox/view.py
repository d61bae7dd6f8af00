"""Builds the files that a sandbox sees.

One tmpfs is the root, read-only, with writable binds of its own directories as scratch. The
host's directories are bound on top, read-only and at their own paths.
"""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Iterable, Sequence

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.kernel import mounts, process
from enforcer.kernel.files import make_directories, open_unlinked, opened, parent_of, reopening_path
from enforcer.kernel.mounts import MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY
from enforcer.protocol.mounts import (
    EMPTY_DIRECTORY,
    OWN_DIRECTORY,
    Build,
    Entry,
    Layout,
    Mask,
    Roots,
)
from enforcer.text import quoted

_WRITABLE = MOUNT_ATTR_NOSUID | mounts.MOUNT_ATTR_NODEV
READ_ONLY = _WRITABLE | MOUNT_ATTR_RDONLY
CAPABILITIES = process.CAP_SYS_ADMIN | process.CAP_CHOWN | process.CAP_DAC_OVERRIDE
_INERT = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC
_SEALED = _INERT | READ_ONLY
# Mounted over only in our own namespace, and nothing in a view comes from below it.
_STAGE = "/sys"


def open_host() -> int:
    """Our own files are covered first, so that no order can show a run what other runs left."""
    for path in filter(os.path.isdir, locations.own_paths()):
        mounts.move_mount(mounts.fsmount("tmpfs", READ_ONLY, mode="755"), path)
    return os.open("/", os.O_PATH)


def stage(layout: Layout, contents: int) -> Roots:
    """A new root tmpfs, with the layout's entries in it."""
    view = mounts.fsmount("tmpfs", _WRITABLE, mode="755")
    # Before Linux 6.15, only what is attached to our namespace can be cloned.
    mounts.move_mount(view, _STAGE)
    roots = Roots(view, mounts.open_tree(view))
    put(roots.backing, layout["entries"], contents)
    return roots


def build(order: Build, contents: int, caches: Sequence[int]) -> Roots:
    host, roots = open_host(), stage(order, contents)
    if order["is_roots"]:
        for _, _, names, directory in os.fwalk("etc", dir_fd=roots.backing):
            for name in (*names, "."):
                os.chown(name, 0, 0, dir_fd=directory, follow_symlinks=False)
    trees = [(path, clone(roots.view, path, _WRITABLE)) for path in order["scratch"]]
    trees += [(path, clone(host, path)) for path in order["visible"]]
    trees += [(path, clone(caches[n], "/", _WRITABLE)) for path, n in order["caches"].items()]
    trees += [(OWN_DIRECTORY, clone(roots.view, OWN_DIRECTORY))]
    # A read-only mount still lets a device be written, but not have its mode changed.
    trees += [(path, clone(host, path, _INERT | MOUNT_ATTR_RDONLY)) for path in order["devices"]]
    # All of it is read-only: a chmod by uid 0 would change the mode in the host's /proc too.
    trees += [("/proc", _new("proc", _SEALED)), ("/sys", _new("sysfs", _SEALED))]
    trees += [("/dev/pts", _new("devpts", _INERT, ptmxmode="666", mode="620", max="256"))]
    if os.path.isdir("/proc/sys/fs/mqueue"):
        trees += [("/dev/mqueue", _new("mqueue", _SEALED))]
    for path, (n, place) in order["layers"].items():
        own = open_unlinked(roots.view if n is None else caches[n], place)
        trees += [(path, _overlay(open_unlinked(host, path), own))]
    if order["overlays_etc"]:
        trees += [("/etc", _new("overlay", READ_ONLY, lowerdir=f"{_STAGE}/etc:/etc"))]
    for path, mount in sorted(trees):
        try:
            mounts.move_mount(mount, target := mount_point(roots, path, mount))
        except OSError as error:
            if not any(path.startswith(f"{top}/") for top in (*order["caches"], *order["layers"])):
                raise
            cause = "an earlier run left something in the way; `enforcer cache clear` removes it"
            raise EnforcerError(f"cannot show {quoted(path)}: {cause}") from error
        os.close(target)
        os.close(mount)
    mask(roots.view, order["masks"])
    if order["is_roots"]:
        os.chown(".", 0, 0, dir_fd=roots.backing)
    return roots


def put(root: int, entries: Iterable[Entry], contents: int = -1) -> None:
    make_once = functools.cache(make_directories)
    for kind, path, mode, target, start, size in entries:
        make_once(root, os.path.dirname(path))
        with parent_of(root, path) as (parent, name), contextlib.suppress(FileExistsError):
            if kind == "directory":
                os.mkdir(name, dir_fd=parent)
                os.chmod(name, mode, dir_fd=parent)
            elif kind == "link":
                os.symlink(target, name, dir_fd=parent)
            elif kind == "whiteout":
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=parent)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                with open(open_unlinked(parent, name, flags, mode), "wb") as file:
                    file.write(os.pread(contents, size, start) if size else b"")


def create(roots: Roots, entry: Entry) -> None:
    """Scratch and caches are writable in the view. The rest of it is only from behind."""
    try:
        put(roots.view, [entry])
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        put(roots.backing, [entry])


def mount_point(roots: Roots, path: str, mount: int) -> int:
    is_directory = stat.S_ISDIR(os.fstat(mount).st_mode)
    try:
        target = open_unlinked(roots.view, path)
    except FileNotFoundError:
        create(roots, Entry("directory", path) if is_directory else Entry("file", path, 0o644))
        target = open_unlinked(roots.view, path)
    if stat.S_ISDIR(os.fstat(target).st_mode) != is_directory:
        raise OSError(errno.EEXIST, "another kind of file is there", path)
    return target


def clone(root: int, path: str, attributes: int = READ_ONLY, flags: int = os.O_PATH) -> int:
    try:
        source = open_unlinked(root, path, flags) if path != "/" else os.dup(root)
    except OSError as error:
        cause = "it became a link" if error.errno == errno.ELOOP else os.strerror(error.errno or 0)
        raise EnforcerError(f"cannot show {quoted(path)} to the run: {cause}") from error
    mounts.mount_setattr(mount := mounts.open_tree(source), attributes)
    os.close(source)
    return mount


def mask(view: int, masks: Iterable[Mask]) -> None:
    for path, for_file, for_directory in masks:
        try:
            kind = os.lstat(path[1:], dir_fd=view).st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue
        mount = clone(view, for_directory if stat.S_ISDIR(kind) else for_file)
        with opened(view, path) as target:
            mounts.move_mount(mount, target)
        os.close(mount)


def _overlay(lower: int, own: int) -> int:
    """An overlay acts with its mounter's rights, and a writable one needs CAP_DAC_OVERRIDE. So it
    reads the host through another, which has only the user's."""
    below = f"{reopening_path(lower)}:{_STAGE}{EMPTY_DIRECTORY}"
    mounts.move_mount(plain := _new("overlay", READ_ONLY, lowerdir=below, userxattr=""), lower)
    places = {f"{name}dir": reopening_path(open_unlinked(own, name)) for name in ("upper", "work")}
    process.capset(CAPABILITIES, idle=process.CAP_CHOWN)
    mount = _new("overlay", _WRITABLE, lowerdir=reopening_path(plain), userxattr="", **places)
    process.capset(CAPABILITIES, idle=process.CAP_DAC_OVERRIDE)
    return mount


def _new(kind: str, attributes: int, **options: str) -> int:
    try:
        return mounts.fsmount(kind, attributes, **options)
    except OSError as error:
        raise EnforcerError(f"cannot mount {kind} ({error}); see `enforcer doctor`") from error
