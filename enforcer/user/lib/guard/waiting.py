"""The files that wait for `enforcer accept` once a run has ended.

They lie in `held/`, in the run's undo directory, beside a list of them.
"""

import json
import os
from typing import NamedTuple

DIRECTORY = "held"
_LIST = "waiting.v1.json"


class HeldFile(NamedTuple):
    path: str
    item: str  # the name in `held/` of the file or link that the run left at the path
    reason: str  # why the path is protected, or its content is not harmless
    found: str | None  # the fingerprint of what the run found there; None for nothing


class Waiting(NamedTuple):
    project: str  # accepted files are added to this project's known content
    files: list[HeldFile]


def save(directory: int, waiting: Waiting) -> None:
    document = {"project": waiting.project, "files": [file._asdict() for file in waiting.files]}
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with open(os.open(_LIST + ".new", flags, 0o600, dir_fd=directory), "w") as file:
        os.fchmod(file.fileno(), 0o600)  # whatever the umask
        json.dump(document, file)
    os.rename(_LIST + ".new", _LIST, src_dir_fd=directory, dst_dir_fd=directory)


def load(directory: int) -> Waiting | None:
    """Returns None if the run has not been closed yet."""
    try:
        with open(os.open(_LIST, os.O_RDONLY, dir_fd=directory), "rb") as file:
            document = json.load(file)
    except FileNotFoundError:
        return None
    return Waiting(document["project"], [HeldFile(**each) for each in document["files"]])
