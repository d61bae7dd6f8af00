"""Warns at launch about held files that git has already recorded.

Until they are accepted, git takes the old files for edits, and `git commit -a` would undo them.
"""

import contextlib
import hashlib
import itertools
import mmap
import os
from pathlib import Path

from enforcer import user_state
from enforcer.kernel.files import opened, reopening_path
from enforcer.paths import lineage
from enforcer.text import quoted
from enforcer.user.lib.guard import gitfiles, waiting
from enforcer.user.lib.guard.content import Content
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.waiting import HeldFile
from enforcer.user.lib.undo import store
from enforcer.user.lib.writelog import store as writelog

_MAX_RUNS = 8
_MAX_FILES = 64
_MAX_INDEX_BYTES = 64 << 20


def add(run: Path, project: str) -> None:
    marks = _markers()
    marks.mkdir(0o700, exist_ok=True)
    (marks / run.name).touch(0o600)
    (marks / run.name).write_bytes(os.fsencode(project))


def notices(project: str | None) -> list[str]:
    """Warns about the project's latest such run. It is only advice, so errors are ignored."""
    found: list[str] = []
    root = os.open("/", os.O_PATH)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        marks = [mark for state in writelog.kept_logs() for mark in _markers(state).glob("*")]
        marks.sort(key=lambda mark: -mark.stat().st_mtime_ns)
        own = (mark for mark in marks if os.fsdecode(mark.read_bytes()) in ("", project))
        for mark in itertools.islice(own, _MAX_RUNS):
            if project and not found and (path := _recorded(root, mark, project)):
                found.append(
                    f"{quoted(path.removeprefix(project + '/'))} still waits from run {mark.name}, "
                    "so git takes the old file for an edit and `git commit -a` would revert it; "
                    f"first run: enforcer accept {mark.name}"
                )
    os.close(root)
    return found


def _recorded(root: int, mark: Path, project: str) -> str | None:
    run = store.location(mark.parents[3], os.geteuid(), mark.name)  # STATE/users/UID/waiting/RUN
    directory, host = run / waiting.DIRECTORY, Host(root)
    if not host.is_directory(str(directory)):
        mark.unlink(missing_ok=True)
        return None
    with opened(root, str(directory)) as held:
        listed = waiting.load(held)
    for file in listed.files[:_MAX_FILES] if listed and listed.project == project else ():
        with contextlib.suppress(OSError, ValueError):
            content = host.content(f"{directory}/{file.item}")
            if content and _is_as_found(host, file) and _is_in_index(root, file.path, content):
                return file.path
    return None


def _is_as_found(host: Host, file: HeldFile) -> bool:
    there = host.content(file.path)
    return (there.fingerprint if there else None) == file.found


def _is_in_index(root: int, path: str, content: Content) -> bool:
    """The index holds each blob's id as it is, so git need not be run."""
    host = Host(root)
    checkout = next((step for step in lineage(path) if host.status(f"{step}/.git")), None)
    if checkout is None:
        return False
    pointer = host.content(f"{checkout}/.git")
    own = gitfiles.pointed_to(pointer.data) if pointer and pointer.data else ".git"
    blob = b"blob %d\0" % len(content.data) + content.data
    with opened(root, host.follow(checkout, f"{own}/index").real) as node:
        descriptor = os.open(reopening_path(node), os.O_RDONLY | os.O_NONBLOCK)
    with open(descriptor, "rb"), mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as index:
        ids = (hashlib.new(kind, blob).digest() for kind in ("sha1", "sha256"))
        return any(index.find(each, 0, _MAX_INDEX_BYTES) >= 0 for each in ids)


def _markers(state: str | None = None) -> Path:
    return Path(user_state.directory(os.geteuid(), state)) / "waiting"
