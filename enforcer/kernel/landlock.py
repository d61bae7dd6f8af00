"""Landlock, for the one call that has no way to refuse links."""

import os
import struct

from enforcer.kernel.libc import syscall

_ACCESS_FS_MAKE_SOCK = 1 << 9
_RULE_PATH_BENEATH = 1


def make_sockets_only_below(directory: int) -> None:
    """Binds the calling thread for good. Raises OSError where the kernel has no Landlock."""
    handled = struct.pack("Q", _ACCESS_FS_MAKE_SOCK)
    ruleset = syscall("landlock_create_ruleset", 444, handled, len(handled), 0)
    try:
        rule = struct.pack("=Qi", _ACCESS_FS_MAKE_SOCK, directory)
        syscall("landlock_add_rule", 445, ruleset, _RULE_PATH_BENEATH, rule, 0)
        syscall("landlock_restrict_self", 446, ruleset, 0)
    finally:
        os.close(ruleset)
