"""`enforcer revoke RUN [ID]`."""

import argparse

from enforcer.text import printable
from enforcer.user.cli import live_runs


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer revoke",
        description="Take grants back from a running run, and cut off what goes on under them.",
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument(
        "id",
        metavar="ID",
        nargs="?",
        help="a grant (g2), lease (l7) or delegate (d1), as in `enforcer ps RUN`; default: all",
    )
    options = parser.parse_args(arguments)
    with live_runs.find(options.run) as run:
        reply = run.ask_and_drop_root({"type": "revoke", "id": options.id})
    lines = [f"revoked {grant['id']:<4} {grant['selection']}" for grant in reply["grants"]]
    if more := reply["count"] - len(lines):
        lines.append(f"and {more:,} more")
    for line in [*lines, *reply["notices"]] or ["There was nothing left to revoke."]:
        print(printable(line))
    return 0
