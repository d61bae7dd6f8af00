"""Landlock, for calls and programs whose paths or flags cannot be checked beforehand."""

import contextlib
import os
import stat
import struct
from collections.abc import Iterable, Iterator

from enforcer.kernel.files import opened
from enforcer.kernel.libc import syscall

_ACCESS_FS_WRITE_FILE = 1 << 1
_ACCESS_FS_READ_FILE = 1 << 2
_ACCESS_FS_CHANGE_ENTRIES = 0b111111111 << 4  # removing and making each kind of file
_ACCESS_FS_MAKE_SOCK = 1 << 9
_ACCESS_FS_REFER = 1 << 13
_ACCESS_FS_TRUNCATE = 1 << 14
_OF_A_FILE = _ACCESS_FS_WRITE_FILE | _ACCESS_FS_READ_FILE
_RULE_PATH_BENEATH = 1
_CREATE_RULESET_VERSION = 1
_VERSION_WITH_TRUNCATE = 3  # Linux 6.2


def make_sockets_only_below(directory: int) -> None:
    """Restricts this thread for good. Raises OSError where the kernel has no Landlock."""
    _restrict(_ACCESS_FS_MAKE_SOCK, [directory])


def read_only_below(paths: Iterable[str]) -> None:
    """Restricts this thread for good, so that it can open files for reading only there."""
    _restrict(_ACCESS_FS_READ_FILE, _open_all(paths))


def confine(readable: Iterable[str], writable: list[str]) -> None:
    """Like `read_only_below`, and it can change files only below `writable`."""
    read_only_below([*readable, *writable])
    _restrict(_ACCESS_FS_WRITE_FILE | _ACCESS_FS_CHANGE_ENTRIES, _open_all(writable))


def can_forbid_writing() -> bool:
    try:
        version = syscall("landlock_create_ruleset", 444, None, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return False
    return version >= _VERSION_WITH_TRUNCATE


def forbid_writing(*, except_below: Iterable[str]) -> None:
    """This thread, and all that it starts, can open no file to write or truncate it.

    Descriptors that another process has opened work as before.
    """
    access = _ACCESS_FS_WRITE_FILE | _ACCESS_FS_TRUNCATE
    with _ruleset(access | _ACCESS_FS_REFER) as ruleset:
        # Any ruleset forbids moves between directories, unless a rule allows them.
        for paths, allowed in ((["/"], _ACCESS_FS_REFER), (except_below, access)):
            for node in _open_all(paths):
                _allow(ruleset, allowed, node)


def _open_all(paths: Iterable[str]) -> Iterator[int]:
    """A path that is missing, or has a link on the way, allows nothing."""
    root = os.open("/", os.O_PATH)
    try:
        for path in paths:
            with contextlib.suppress(OSError), opened(root, path) as node:
                yield node
    finally:
        os.close(root)


def _restrict(access: int, nodes: Iterable[int]) -> None:
    with _ruleset(access) as ruleset:
        for node in nodes:
            is_file = access & ~_OF_A_FILE and not stat.S_ISDIR(os.fstat(node).st_mode)
            _allow(ruleset, access & _OF_A_FILE if is_file else access, node)


def _allow(ruleset: int, access: int, node: int) -> None:
    rule = struct.pack("=Qi", access, node)
    syscall("landlock_add_rule", 445, ruleset, _RULE_PATH_BENEATH, rule, 0)


@contextlib.contextmanager
def _ruleset(access: int) -> Iterator[int]:
    """Takes effect on leaving."""
    handled = struct.pack("Q", access)
    ruleset = syscall("landlock_create_ruleset", 444, handled, len(handled), 0)
    try:
        yield ruleset
        syscall("landlock_restrict_self", 446, ruleset, 0)
    finally:
        os.close(ruleset)
