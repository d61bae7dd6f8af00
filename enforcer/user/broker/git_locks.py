"""What git is after when it takes a lock, going by its command line.

The caller can fake that. It decides only which refusal is reported, and what the user is asked.
"""

from enforcer.user.broker.trapped_call import Call

# These save what they have learnt about files in the index, if they can.
_ONLY_LOOKING = (b"status", b"diff", b"describe")
_CHANGING_FILES = b"""
    am apply checkout cherry-pick merge mv pull rebase reset restore revert rm stash switch
""".split()
_OPTIONS_WITH_A_VALUE = (b"-C", b"-c", b"--git-dir", b"--work-tree", b"--namespace")


def is_optional(call: Call, lock: str) -> bool:
    return lock.endswith("/index.lock") and _subcommand(call) in _ONLY_LOOKING


def trees_needed(call: Call, lock: str) -> list[str]:
    """Git renames or removes its locks, which only a tree allows. With that one alone, a checkout
    would be left half done."""
    top = lock.rpartition("/.git/")[0]
    changes_files = "/.git/worktrees/" not in lock and _subcommand(call) in _CHANGING_FILES
    return [f"{top}/"] * bool(top and changes_files) + [f"{top}/.git/"]


def _subcommand(call: Call) -> bytes | None:
    words = iter(call.read_proc("cmdline").split(b"\0")[1:])
    for word in words:
        if word in _OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif not word.startswith(b"-"):
            return word
    return None
