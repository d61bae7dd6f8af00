"""Landlock, for calls and programs that have no way to refuse links."""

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
_OF_A_FILE = _ACCESS_FS_WRITE_FILE | _ACCESS_FS_READ_FILE
_RULE_PATH_BENEATH = 1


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
    handled = struct.pack("Q", access)
    ruleset = syscall("landlock_create_ruleset", 444, handled, len(handled), 0)
    try:
        for node in nodes:
            is_file = access & ~_OF_A_FILE and not stat.S_ISDIR(os.fstat(node).st_mode)
            rule = struct.pack("=Qi", access & _OF_A_FILE if is_file else access, node)
            syscall("landlock_add_rule", 445, ruleset, _RULE_PATH_BENEATH, rule, 0)
        syscall("landlock_restrict_self", 446, ruleset, 0)
    finally:
        os.close(ruleset)
