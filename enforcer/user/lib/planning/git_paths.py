"""Finds the files and programs that git's settings and hooks name."""

import contextlib
import os
import re
from collections.abc import Iterator

from enforcer.config.files import peek
from enforcer.user.lib.guard.gitfiles import HOOKS

DIRECTORY_KEYS = HOOKS_PATH, TEMPLATES = "core.hookspath", "init.templatedir"
IGNORE, ATTRIBUTES, SIGNING_KEY = "core.excludesfile", "core.attributesfile", "user.signingkey"
FILE_KEYS = (
    *(IGNORE, ATTRIBUTES, SIGNING_KEY, "gpg.ssh.allowedsignersfile", "gpg.ssh.revocationfile"),
    *("commit.template", "mailmap.file", "blame.ignorerevsfile", "diff.orderfile"),
    *("format.signaturefile", "fsck.skiplist", "fetch.fsck.skiplist", "receive.fsck.skiplist"),
)
MAX_SCRIPT_BYTES = 64 * 1024
MAX_ENTRIES = 500  # in a directory of hooks or templates, and of paths in one hook
_COMMENT = re.compile(r"(?m)^[ \t]*#(?!!).*")
_PATH_IN_SCRIPT = re.compile(r"""(?<![\w/.}):-])(~|\$HOME"?|\$\{HOME\}"?)?(/[\w.@+/-]+)""")
# As in `$(dirname "$0")/../lib/scan`.
_PATH_FROM_HOOK = re.compile(r"""(?:[)}]|\$\w+)"?/((?:\.\./)+\w[\w.@+/-]*)""")
_SCRIPT_NAME = re.compile(r".+\.(sh|bash|py|[cm]?js|pl|rb|awk|sed|jq|jar)")


def is_program(path: str) -> bool:
    """By its name or its start, since some file systems make every file executable."""
    is_script = _SCRIPT_NAME.fullmatch(path) is not None and os.path.isfile(path)
    return is_script or peek(path, 4).startswith(("#!", "\x7fELF"))


def script_text(path: str) -> str:
    return peek(path, MAX_SCRIPT_BYTES)


def hooks_in(directory: str) -> list[str]:
    """Those that git would run."""
    try:
        names = sorted(set(HOOKS).intersection(os.listdir(directory)))
    except OSError:
        return []
    return [path for name in names if os.access(path := f"{directory}/{name}", os.X_OK)]


def named_in_hook(hook: str, home: str) -> list[str]:
    """What exists at the paths that a script spells out. It may skip one that is missing."""
    text = _COMMENT.sub("", script_text(hook))
    found = _PATH_IN_SCRIPT.findall(text)
    paths = list(dict.fromkeys(home * bool(start) + rest for start, rest in found))
    starts = dict.fromkeys(os.path.dirname(each) for each in (hook, os.path.realpath(hook)))
    near = [
        os.path.normpath(f"{os.path.realpath(start)}/{rest}")
        for rest in _PATH_FROM_HOOK.findall(text)[:MAX_ENTRIES]
        for start in starts
    ]
    return [*filter(os.path.isfile, paths[:MAX_ENTRIES]), *filter(os.path.exists, near)]


def links_below(directory: str) -> Iterator[str]:
    pending, left = [directory], MAX_ENTRIES
    while pending and left > 0:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                left -= 1
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir() and entry.name != ".git":
                    pending.append(entry.path)


def first_closed(own: str, shared: str) -> str | None:
    """A place of a repository's settings or hooks that the user owns and cannot read."""
    for path in (own, shared, f"{shared}/config", f"{shared}/hooks"):
        needed = os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK
        if os.path.exists(path) and not os.access(path, needed):
            return path if os.stat(path).st_uid == os.geteuid() else None
    return None
