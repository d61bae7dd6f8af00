"""Moves one kept history into another. Both are hostile, and both stay inside runs."""

import contextlib
import os

from enforcer.kernel.file_calls import RENAME_NOREPLACE, renameat2
from enforcer.kernel.files import opened
from enforcer.user.lib.history.tree import Tree

_MAX_DEPTH = 16


def merge(earlier: Tree, into: Tree, directory: str = "") -> bool:
    """Returns whether there was anything to move. Raises OSError."""
    entries = earlier.entries(directory)
    for name, is_directory in entries.items():
        path = os.path.join(directory, name)
        with (
            opened(earlier.descriptor, directory) as old,
            opened(into.descriptor, directory) as new,
        ):
            with contextlib.suppress(FileExistsError):
                renameat2(old, name, new, name, RENAME_NOREPLACE)
                continue
            is_same_kind = into.entries(directory).get(name) == is_directory
            if is_same_kind and is_directory and path.count("/") < _MAX_DEPTH:
                merge(earlier, into, path)
                with contextlib.suppress(OSError):  # a link is left behind
                    os.rmdir(name, dir_fd=old)
            elif is_same_kind and not is_directory and _join(earlier, into, path):
                earlier.remove(path)
            else:
                renameat2(old, name, new, f"{name[:64]}.{os.urandom(4).hex()}", RENAME_NOREPLACE)
    return bool(entries)


def _join(earlier: Tree, into: Tree, path: str) -> bool:
    """Adds the lines that are missing, if the file is a list, as of prompts or of notes."""
    old, new = earlier.read(path) or b"", into.read(path) or b""
    if old != new and not path.endswith((".jsonl", ".md")):
        return False
    present = set(new.splitlines())
    if missing := [line + b"\n" for line in old.splitlines() if line not in present]:
        into.append(path, b"\n" * (new[-1:] not in b"\n") + b"".join(missing))
    return True
