"""`enforcer lease request|list|why`, inside a run."""

import argparse
import json
import os
import sys

from enforcer.inside import monitor_client
from enforcer.text import printable
from enforcer.user.lib.terminal.grant_rows import one_selection, row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from enforcer.protocol import sandbox


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="enforcer lease", description="Use inside a run.")
    commands = parser.add_subparsers(required=True, metavar="request|list|why")
    for name, action, summary in (
        ("request", _request, "reserve a use ahead of time; an effect needs no request"),
        ("list", _list, "show this run's grants and open leases"),
        ("why", _why, "explain the latest refusals"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--json", action="store_true", help="one JSON object a line")
        command.set_defaults(action=action)
        if name == "request":
            command.add_argument("selection", nargs="+", help="such as 'write out/a.csv ttl=5s'")
    options = parser.parse_args(arguments)
    status: int = options.action(monitor_client.asker(monitor_client.connect()), options)
    return status


def _request(ask: "sandbox.Ask", options: argparse.Namespace) -> int:
    text = one_selection(options.selection)
    reply = ask({"type": "lease-request", "selection": text, "cwd": os.getcwd()})
    if options.json:
        print(json.dumps(reply.get("lease") or reply["denied"]))
    elif "lease" in reply:
        print(row(reply["lease"]))
    else:
        print(f"enforcer: {_explanation(reply['denied'])}", file=sys.stderr)
    return 0 if "lease" in reply else 1


def _list(ask: "sandbox.Ask", options: argparse.Namespace) -> int:
    held = _all_grants(ask, "grants") + _all_grants(ask, "leases")
    for each in held:
        print(json.dumps(each) if options.json else row(each))
    if not held and not options.json:
        print("This run has no grants.")
    return 0


def _why(ask: "sandbox.Ask", options: argparse.Namespace) -> int:
    distinct = {refusal["cause"]: refusal for refusal in reversed(_all_refusals(ask))}
    for refusal in reversed(list(distinct.values())[:10]):
        print(json.dumps(refusal) if options.json else _explanation(refusal))
    if not distinct and not options.json:
        print("Nothing has been refused.")
    return 0


def _all_grants(
    ask: "sandbox.Ask", kind: 'Literal["grants", "leases"]'
) -> list["sandbox.GrantInfo"]:
    items: list[sandbox.GrantInfo] = []
    while page := ask({"type": kind, "start": len(items)})["items"]:
        items += page
    return items


def _all_refusals(ask: "sandbox.Ask") -> list["sandbox.Refusal"]:
    items: list[sandbox.Refusal] = []
    while page := ask({"type": "refusals", "start": len(items)})["items"]:
        items += page
    return items


def _explanation(refusal: "sandbox.Explanation") -> str:
    cause, remedy = printable(refusal["cause"]), printable(refusal["remedy"])
    return f"{cause} [{refusal['code']}]\n  {remedy}"
