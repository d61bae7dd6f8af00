"""Builds the files that a sandbox sees.

One tmpfs is the root, read-only, with writable binds of its own directories as scratch. The
host's directories are bound on top, read-only and at their own paths. This code runs with the
user's ids and no capability that bypasses file permissions, so it shows nothing they cannot reach.
"""

import base64
import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.kernel import mounts
from enforcer.kernel.files import open_unlinked, opened, parent_of
from enforcer.kernel.mounts import (
    MOUNT_ATTR_NODEV,
    MOUNT_ATTR_NOEXEC,
    MOUNT_ATTR_NOSUID,
    MOUNT_ATTR_RDONLY,
)
from enforcer.paths import is_within, lineage
from enforcer.privileged.sandbox import etc
from enforcer.protocol.plan import Plan, View
from enforcer.protocol.trust_stores import completed
from enforcer.text import quoted
from enforcer.user.lib.guard.masks import NOTICE

SCRATCH = ("/tmp", "/var/tmp", "/run", "/dev/shm")
OWN_DIRECTORY = "/run/enforcer"
_WRITABLE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV
READ_ONLY = _WRITABLE | MOUNT_ATTR_RDONLY

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/var/run": "../run",
}
# From uid 0, as well as whatever lies directly in /proc that others cannot read.
_ROOTS_SECRETS = ("/proc/keys", "/proc/tty/driver", "/sys/firmware")
_MASKS = f"{OWN_DIRECTORY}/.mask"
# Mounted over only in our own namespace, and nothing in a view comes from below it.
_STAGE = "/sys"


class Roots(NamedTuple):
    view: int
    backing: int  # the root tmpfs with nothing on top, and writable; only the broker gets it


def stage() -> Roots:
    """A root that holds only the masks."""
    view = mounts.fsmount("tmpfs", _WRITABLE, mode="755")
    # Before Linux 6.15, only what is attached to our namespace can be cloned.
    mounts.attach_at(view, _STAGE)
    roots = Roots(view, mounts.open_tree(view))
    os.umask(0o022)
    put_file(roots.backing, f"{_MASKS}/file", NOTICE, 0o444)
    make_directories(roots.backing, f"{_MASKS}/directory")
    put_file(roots.backing, f"{_MASKS}/unreadable-file", NOTICE, 0)
    os.mkdir(f"{_MASKS[1:]}/unreadable-directory", 0, dir_fd=roots.backing)
    return roots


def build(plan: Plan, caches: Mapping[str, int]) -> Roots:
    """`caches` holds the directory behind each persistent path."""
    host = os.open("/", os.O_PATH)
    roots = stage()
    view = roots.view
    own_files = _lay_out(roots, plan)
    shown = {*plan.view.visible, *plan.view.missing_trees}
    # What a visible directory covers is the host's, even where it would have been scratch.
    scratch = [path for path in {*SCRATCH, plan.home} - {"/"} if shown.isdisjoint(lineage(path))]
    caches = {path: fd for path, fd in caches.items() if shown.isdisjoint(lineage(path))}
    layers = [(path, clone(view, path, _WRITABLE)) for path in scratch]
    layers += [(path, clone(host, path, READ_ONLY)) for path in shown]
    layers += [(path, _restrict(mounts.open_tree(fd), _WRITABLE)) for path, fd in caches.items()]
    layers += [(OWN_DIRECTORY, clone(view, OWN_DIRECTORY, READ_ONLY))]
    settings = etc.overlay(f"{_STAGE}/etc", own_files, READ_ONLY, roots=plan.view.managed)
    layers += [("/etc", settings), *_system_layers(host)]
    for path, mount in sorted(layers):
        try:
            attach(roots, mount, path)
        except OSError as error:
            if caches.keys().isdisjoint(lineage(os.path.dirname(path))):
                raise
            cause = "an earlier run left something in the way; `enforcer cache clear` removes it"
            raise EnforcerError(f"cannot show {quoted(path)}: {cause}") from error
    if os.geteuid() == 0:
        _mask_roots_secrets(roots)
    mask_hidden(roots, plan.view)
    if plan.view.managed:
        _give_to_root(roots)
    return roots


def seal(roots: Roots) -> None:
    mounts.mount_setattr(roots.view, READ_ONLY, recursive=False)
    mounts.pivot_root(roots.view)


def attach(roots: Roots, mount: int, path: str) -> None:
    """Put a detached mount in place, and close it."""
    try:
        target = open_unlinked(roots.view, path)
    except FileNotFoundError:
        if stat.S_ISDIR(os.fstat(mount).st_mode):
            create(roots, lambda root: make_directories(root, path))
        else:
            create(roots, lambda root: put_file(root, path, b""))
        target = open_unlinked(roots.view, path)
    mounts.move_mount(mount, target)
    os.close(target)
    os.close(mount)


def create(roots: Roots, make: Callable[[int], None]) -> None:
    """Scratch and caches are writable in the view. The rest of it is only from behind."""
    try:
        make(roots.view)
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        make(roots.backing)


def make_directories(root: int, path: str) -> None:
    for directory in reversed(list(lineage(path))):
        with contextlib.suppress(FileExistsError), parent_of(root, directory) as (parent, name):
            os.mkdir(name, 0o777, dir_fd=parent)


def put_file(root: int, path: str, content: bytes, mode: int = 0o644) -> None:
    make_directories(root, os.path.dirname(path))
    with open(open_unlinked(root, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)


def put_link(root: int, path: str, target: str) -> None:
    make_directories(root, os.path.dirname(path))
    with parent_of(root, path) as (parent, name):
        os.symlink(target, name, dir_fd=parent)


def _lay_out(roots: Roots, plan: Plan) -> dict[str, bytes]:
    """Fill the root tmpfs. Returns the generated files that belong in /etc."""
    for path in (*SCRATCH, OWN_DIRECTORY, "/etc", plan.home, plan.cwd, *plan.view.emptied):
        make_directories(roots.backing, path)
    for path in ("/tmp", "/var/tmp", "/dev/shm"):
        os.chmod(path[1:], 0o1777, dir_fd=roots.backing)
    for path, target in {**plan.view.links, **_DEVICE_LINKS}.items():
        with contextlib.suppress(FileExistsError):
            put_link(roots.backing, path, target)
    files = {path: completed(base64.b64decode(text)) for path, text in plan.view.files.items()}
    for path in [path for path in files if not is_within(path, "/etc")]:
        put_file(roots.backing, path, files.pop(path))
    return files


def clone(root: int, path: str, attributes: int) -> int:
    try:
        source = open_unlinked(root, path)
    except OSError as error:
        cause = "it became a link" if error.errno == errno.ELOOP else os.strerror(error.errno or 0)
        raise EnforcerError(f"cannot show {quoted(path)} to the run: {cause}") from error
    try:
        return _restrict(mounts.open_tree(source), attributes)
    finally:
        os.close(source)


def _restrict(mount: int, attributes: int) -> int:
    mounts.mount_setattr(mount, attributes)
    return mount


def _system_layers(host: int) -> Iterator[tuple[str, int]]:
    inert = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC
    # All of it is read-only: a chmod by uid 0 would change the mode in the host's /proc too.
    yield "/proc", mounts.fsmount("proc", inert | READ_ONLY)
    yield "/sys", mounts.fsmount("sysfs", inert | READ_ONLY)
    yield "/dev/pts", mounts.fsmount("devpts", inert, ptmxmode="666", mode="620", max="256")
    for name in _DEVICES:
        # A read-only mount still lets a device be written, but not have its mode changed.
        yield f"/dev/{name}", clone(host, f"/dev/{name}", inert | MOUNT_ATTR_RDONLY)


def _give_to_root(roots: Roots) -> None:
    """The top then takes no new name, so it first gets those that a later grant could need."""
    for entry in os.scandir("/"):
        with contextlib.suppress(FileExistsError):
            if entry.is_symlink():
                os.symlink(os.readlink(entry), entry.name, dir_fd=roots.backing)
            elif entry.is_dir():
                os.mkdir(entry.name, dir_fd=roots.backing)
    os.chown(".", 0, 0, dir_fd=roots.backing)


def _mask_roots_secrets(roots: Roots) -> None:
    with os.scandir(f"{_STAGE}/proc") as entries:
        closed = [entry.name for entry in entries if not entry.stat().st_mode & stat.S_IROTH]
    for path in (*(f"/proc/{name}" for name in closed), *_ROOTS_SECRETS):
        mask(roots, path)


def mask_hidden(roots: Roots, view: View) -> None:
    """Each hidden path gets git's version if there is one, and otherwise the notice."""
    covers, unreadable = _make_stand_ins(roots.backing, view, view.hidden), set(view.unreadable)
    for path in sorted(view.hidden):
        mask(roots, path, covers.get(path), is_readable=path not in unreadable)


def mask_again(roots: Roots, view: View, path: str) -> None:
    cover = _make_stand_ins(roots.backing, view, [path]).get(path)
    mask(roots, path, cover, is_readable=path not in view.unreadable)


def mask(roots: Roots, path: str, cover: str | None = None, *, is_readable: bool = True) -> None:
    try:
        kind = os.lstat(path[1:], dir_fd=roots.view).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return
    name = "directory" if stat.S_ISDIR(kind) else "file"
    cover = (cover or f"{_MASKS}/{name}") if is_readable else f"{_MASKS}/unreadable-{name}"
    mount = clone(roots.view, cover, READ_ONLY)
    with opened(roots.view, path) as target:
        mounts.move_mount(mount, target)
    os.close(mount)


def _make_stand_ins(root: int, view: View, paths: Sequence[str]) -> dict[str, str]:
    """Returns where the cover of each hidden path lies, if it has one of its own."""
    hidden, covers = set(paths), dict[str, str]()

    def place(path: str) -> str:
        top = next(step for step in lineage(path) if step in hidden)
        return covers.setdefault(top, f"{_MASKS}/{os.urandom(8).hex()}") + path.removeprefix(top)

    for path, (content, is_executable) in view.stand_ins.items():
        if not hidden.isdisjoint(lineage(path)):
            put_file(
                root, place(path), base64.b64decode(content), 0o755 if is_executable else 0o644
            )
    for path, target in view.stand_in_links.items():
        if hidden.isdisjoint(lineage(path)):
            continue
        if target is None:
            make_directories(root, place(path))
        else:
            put_link(root, place(path), target)
    return covers
