"""A profile that a repository or an agent could have written applies only once it is trusted."""

import hashlib
import json
import os
import shlex
import tempfile
from collections.abc import Sequence

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import escape
from enforcer.config.files import peek
from enforcer.errors import EnforcerError
from enforcer.protocol.view_paths import within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.profile_files import LoadedProfile, user_config_directory
from enforcer.user.lib.planning.provenance import planted_file, reporting_os_errors


def is_needed(loaded: LoadedProfile, dirs: LaunchDirs, writable: Sequence[str] = ()) -> bool:
    """`writable` holds the patterns of the launch's write grants."""
    entry, resolved = loaded.entry, loaded.resolved
    if entry.source == "shipped":
        return False  # whoever can change these can change our code
    steps = [entry.path, *resolved.links, resolved.real]
    bases = (dirs.base, *dirs.other_bases)
    exposed = [*(escape(base).rstrip("/") + "/" for base in bases), *writable]
    if entry.source in ("user", "system"):
        # These directories are trusted, but a link in one may lead into the project.
        directory = os.path.dirname(entry.path)
        steps = [] if os.path.dirname(resolved.real) == os.path.realpath(directory) else steps
        steps = [step for step in steps if not within_any(step, [directory])]
        exposed = exposed if dirs.project else list(writable)
    if any(KINDS["path"].covers(pattern, step) for pattern in exposed for step in steps):
        return True
    with reporting_os_errors():
        return bool(steps and planted_file(resolved))


def status(loaded: LoadedProfile, home: str) -> str:
    """One of "trusted", "changed" and "untrusted"."""
    try:
        stored = json.loads(peek(_record_path(loaded, home), 65536))
    except ValueError:
        return "untrusted"
    return "trusted" if stored == _record(loaded) else "changed"


def require(loaded: LoadedProfile, dirs: LaunchDirs, writable: Sequence[str] = ()) -> None:
    if not is_needed(loaded, dirs, writable):
        return
    if (found := status(loaded, dirs.home)) != "trusted":
        cause = {
            "changed": "has changed since you trusted it",
            "untrusted": "is not trusted, and lies where a repository or an agent can write",
        }[found]
        raise EnforcerError(
            f"the profile {quoted(loaded.entry.path)} {cause}\nread it, then run: {remedy(loaded)}"
        )


def remedy(loaded: LoadedProfile) -> str:
    return printable(f"enforcer profile trust {shlex.quote(loaded.entry.path)}")


def record(loaded: LoadedProfile, home: str) -> None:
    """Trust this content at this path, in place of any earlier content there."""
    path = _record_path(loaded, home)
    directory = os.path.dirname(path)
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
            file.write(json.dumps(_record(loaded)) + "\n")
        os.replace(file.name, path)
    except OSError as error:
        raise EnforcerError(f"cannot write in {quoted(directory)}: {error.strerror}") from error


def _record(loaded: LoadedProfile) -> dict[str, object]:
    digest = hashlib.sha256(loaded.content).hexdigest()
    return {"version": 1, "path": loaded.entry.path, "sha256": digest}


def _record_path(loaded: LoadedProfile, home: str) -> str:
    # By path as well as content: the same relative grants mean something else in another project.
    name = hashlib.sha256(os.fsencode(loaded.entry.path)).hexdigest()
    return f"{user_config_directory(home)}/trusted/{name}.json"
