"""`enforcer credential RUN NAME=SOURCE`."""

import argparse
import os
import sys

from enforcer.errors import EnforcerError
from enforcer.protocol import control
from enforcer.text import printable
from enforcer.user.cli import live_runs, sudo
from enforcer.user.cli.run import process_context


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer credential",
        description="Give a running run a credential, or replace one. It is added to allowed "
        "requests from when this returns, and never enters the run.",
    )
    parser.add_argument("run", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument(
        "credential",
        metavar="NAME=login|env:VAR|file:PATH",
        help="as for `enforcer run --credential`, with this shell's variables and directory",
    )
    options = parser.parse_args(arguments)
    context = process_context(sudo.caller())
    source = control.CredentialSource(
        credential=options.credential, cwd=context["cwd"], environment=context["environment"]
    )
    with live_runs.find(options.run) as run:
        # Root may reach any run, but the owner's helpers would be given root's variables.
        if run.ask_and_drop_root({"type": "status"})["uid"] != os.getuid():
            raise EnforcerError(f"only the user who started run {run.id} can give it a credential")
        reply = run.add_credential(source)
    print(printable(f"added {reply['name']}, from {reply['origin']}"))
    for notice in reply["notices"]:
        print("enforcer:", printable(notice), file=sys.stderr)
    return 0
