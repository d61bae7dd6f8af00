"""A profile that a repository or an agent could have written counts only on the user's word."""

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
from enforcer.user.lib.planning.catalogue import Loaded, own_directory
from enforcer.user.lib.planning.places import Places
from enforcer.user.lib.planning.provenance import looking, planted_file


def is_needed(loaded: Loaded, places: Places, writable: Sequence[str] = ()) -> bool:
    """`writable` holds the patterns of the launch's write grants."""
    entry, route = loaded.entry, loaded.route
    if entry.shelf == "shipped":
        return False  # whoever can change these can change our code
    steps = [entry.path, *route.links, route.real]
    bases = (places.base, *places.other_bases)
    exposed = [*(escape(base).rstrip("/") + "/" for base in bases), *writable]
    if entry.shelf in ("user", "system"):
        # The shelf is the user's word, but a link on it may lead into the project.
        shelf = os.path.dirname(entry.path)
        steps = [] if os.path.dirname(route.real) == os.path.realpath(shelf) else steps
        steps = [step for step in steps if not within_any(step, [shelf])]
        exposed = exposed if places.project else list(writable)
    if any(KINDS["path"].covers(pattern, step) for pattern in exposed for step in steps):
        return True
    with looking():
        return bool(steps and planted_file(route))


def status(loaded: Loaded, home: str) -> str:
    """One of "trusted", "changed" and "untrusted"."""
    try:
        stored = json.loads(peek(_record_path(loaded, home), 65536))
    except ValueError:
        return "untrusted"
    return "trusted" if stored == _record(loaded) else "changed"


def require(loaded: Loaded, places: Places, writable: Sequence[str] = ()) -> None:
    if not is_needed(loaded, places, writable):
        return
    if (found := status(loaded, places.home)) != "trusted":
        cause = {
            "changed": "has changed since you trusted it",
            "untrusted": "is not trusted, and lies where a repository or an agent can write",
        }[found]
        raise EnforcerError(
            f"the profile {quoted(loaded.entry.path)} {cause}\nread it, then run: {remedy(loaded)}"
        )


def remedy(loaded: Loaded) -> str:
    return printable(f"enforcer profile trust {shlex.quote(loaded.entry.path)}")


def record(loaded: Loaded, home: str) -> None:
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


def _record(loaded: Loaded) -> dict[str, object]:
    digest = hashlib.sha256(loaded.content).hexdigest()
    return {"version": 1, "path": loaded.entry.path, "sha256": digest}


def _record_path(loaded: Loaded, home: str) -> str:
    # By path as well as content: the same relative grants mean something else in another project.
    name = hashlib.sha256(os.fsencode(loaded.entry.path)).hexdigest()
    return f"{own_directory(home)}/trusted/{name}.json"
