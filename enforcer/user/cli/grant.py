"""`enforcer grant RUN SELECTION`."""

import argparse
import os
import sys

from enforcer.errors import EnforcerError
from enforcer.text import printable
from enforcer.user.cli import live_runs
from enforcer.user.lib.terminal.grant_rows import one_selection, row


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer grant",
        description="Allow a running run one more thing. It is in force when this returns.",
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument(
        "selection",
        metavar="SELECTION",
        nargs="+",
        help="such as 'write out.csv'; a relative path starts from your current directory",
    )
    options = parser.parse_args(arguments)
    try:
        cwd = os.getcwd()
    except OSError as error:
        raise EnforcerError(f"cannot find the current directory: {error.strerror}") from error
    with live_runs.find(options.run) as run:
        selection = one_selection(options.selection)
        reply = run.ask_and_drop_root({"type": "grant", "selection": selection, "cwd": cwd})
    for grant in reply["grants"]:
        print("granted", row(grant))
    for notice in reply["notices"]:
        print("enforcer:", printable(notice), file=sys.stderr)
    return 0
