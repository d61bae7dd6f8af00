"""`enforcer trust`: mark files that a run or another user may have left as the user's own."""

import argparse
import os
import sys

from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.user.lib.planning.provenance import is_present
from enforcer.user.lib.writelog import lookup, store


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer trust",
        description="Count a link, a file, or all in a directory as your own, as it is now.",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH")
    paths = [_without_following(path) for path in parser.parse_args(arguments).paths]
    if not store.kept_logs():
        raise EnforcerError("found no runs of yours; use this outside a run, and without sudo")
    log = lookup.current()
    for path in paths:
        if not (is_present(path) or log.removed(path) or log.may_have_removed(path)):
            raise EnforcerError(f"there is no {quoted(path)}")
    store.vouch(paths)
    for path in paths:
        print(f"enforcer: trusted {quoted(path)} as it is now", file=sys.stderr)
    return 0


def _without_following(path: str) -> str:
    """Resolves every link but the last name, unless a slash follows that."""
    directory, name = os.path.split(path)
    if not path:
        raise EnforcerError("a path is empty")
    return os.path.normpath(os.path.join(os.path.realpath(directory), name))
