"""Whether root alone can change the code that the service would run."""

import json
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator

from enforcer.config.files import resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import lineage
from enforcer.text import quoted

_WHERE = """
import json, sys, enforcer.privileged.startup.command
print(json.dumps([*sys.path, *enforcer.__path__]))
"""


def code_places() -> list[str]:
    """All that the service's interpreter, which ignores the environment, can load."""
    asked = subprocess.run([sys.executable, "-I", "-c", _WHERE], capture_output=True, text=True)
    if asked.returncode:
        cause = asked.stderr.strip().rpartition("\n")[2]
        raise EnforcerError(
            f"without your environment and home, {quoted(sys.executable)} "
            f"cannot load the daemon: {cause}"
        )
    in_environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
    return [sys.executable, *in_environment, *json.loads(asked.stdout)]


def weak_spot(places: Iterable[str]) -> str | None:
    """The first thing in, above or linked from these places that another user can change."""
    pending = list(places)
    seen: set[str] = set()
    while pending:
        route = resolve_links(pending.pop(0))
        holders = [os.path.dirname(path) for path in (*route.links, route.real)]
        above = [step for holder in holders for step in ("/", *reversed([*lineage(holder)]))]
        for path in (*above, *_tree(route.real, seen)):
            try:
                status = os.lstat(path)
            except FileNotFoundError:
                continue  # only whoever can change the directory above could make it
            if stat.S_ISLNK(status.st_mode):
                pending.append(path)
            elif status.st_uid != 0:
                return f"{quoted(path)} belongs to uid {status.st_uid}"
            elif status.st_mode & 0o022:
                # A sticky directory too: once /tmp is cleared, anybody can take the name.
                return f"{quoted(path)} is writable by others than its owner"
    return None


def _tree(top: str, seen: set[str]) -> Iterator[str]:
    if top in seen:
        return
    seen.add(top)
    yield top
    if os.path.isdir(top) and not os.path.islink(top):
        for name in os.listdir(top):
            yield from _tree(os.path.join(top, name), seen)
