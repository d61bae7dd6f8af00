"""Keeps what a run sees in place of a hidden file out of git's commits."""

import hashlib

from enforcer.protocol.mounts import NOTICE
from enforcer.user.lib.guard.refusal import Refusal


def object_ids(content: bytes) -> list[str]:
    """Of git's blob, in either object format."""
    blob = b"blob %d\0%b" % (len(content), content)
    return [hashlib.new(name, blob).hexdigest() for name in ("sha1", "sha256")]


_NOTICE_OBJECTS = tuple(f"/objects/{each[:2]}/{each[2:]}" for each in object_ids(NOTICE))


def refuse_storing(path: str) -> None:
    """An untracked file can come to be tracked during a run, as by `git reset`."""
    if path.endswith(_NOTICE_OBJECTS):
        cause = "git would store the notice that stands in for a hidden file"
        remedy = "leave that file out with `git rm --cached`, or have the user commit it"
        raise Refusal(path, "protected", cause, remedy)
