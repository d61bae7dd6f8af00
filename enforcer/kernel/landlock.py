"""Landlock, for calls and programs that have no way to refuse links."""

import os
import struct
from collections.abc import Iterable

from enforcer.kernel.libc import syscall

_ACCESS_FS_READ_FILE = 1 << 2
_ACCESS_FS_MAKE_SOCK = 1 << 9
_RULE_PATH_BENEATH = 1


def make_sockets_only_below(directory: int) -> None:
    """Restricts this thread for good. Raises OSError where the kernel has no Landlock."""
    _restrict(_ACCESS_FS_MAKE_SOCK, [directory])


def read_only_below(nodes: Iterable[int]) -> None:
    """Restricts this thread for good, so that it can open files for reading only there."""
    _restrict(_ACCESS_FS_READ_FILE, nodes)


def _restrict(access: int, nodes: Iterable[int]) -> None:
    handled = struct.pack("Q", access)
    ruleset = syscall("landlock_create_ruleset", 444, handled, len(handled), 0)
    try:
        for node in nodes:
            rule = struct.pack("=Qi", access, node)
            syscall("landlock_add_rule", 445, ruleset, _RULE_PATH_BENEATH, rule, 0)
        syscall("landlock_restrict_self", 446, ruleset, 0)
    finally:
        os.close(ruleset)
