"""`enforcer lease request|list|why`, inside a run."""

import argparse
import json
import os
import sys

from enforcer.inside import monitor_client
from enforcer.protocol.wire import Channel, Message
from enforcer.text import printable
from enforcer.user.lib.terminal.grant_rows import one_selection, row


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
    status: int = options.action(monitor_client.connect(), options)
    return status


def _request(monitor: Channel, options: argparse.Namespace) -> int:
    text = one_selection(options.selection)
    reply = monitor_client.ask(
        monitor, {"type": "lease-request", "selection": text, "cwd": os.getcwd()}
    )
    if options.json:
        print(json.dumps(reply.get("lease") or reply["denied"]))
    elif "lease" in reply:
        print(row(reply["lease"]))
    else:
        print(f"enforcer: {_explanation(reply['denied'])}", file=sys.stderr)
    return 0 if "lease" in reply else 1


def _list(monitor: Channel, options: argparse.Namespace) -> int:
    held = _fetch(monitor, "grants") + _fetch(monitor, "leases")
    for each in held:
        print(json.dumps(each) if options.json else row(each))
    if not held and not options.json:
        print("This run has no grants.")
    return 0


def _why(monitor: Channel, options: argparse.Namespace) -> int:
    distinct = {refusal["cause"]: refusal for refusal in reversed(_fetch(monitor, "refusals"))}
    for refusal in reversed(list(distinct.values())[:10]):
        print(json.dumps(refusal) if options.json else _explanation(refusal))
    if not distinct and not options.json:
        print("Nothing has been refused.")
    return 0


def _fetch(monitor: Channel, kind: str) -> list[Message]:
    items: list[Message] = []
    while page := monitor_client.ask(monitor, {"type": kind, "start": len(items)})["items"]:
        items += page
    return items


def _explanation(refusal: Message) -> str:
    cause, remedy = printable(refusal["cause"]), printable(refusal["remedy"])
    return f"{cause} [{refusal['code']}]\n  {remedy}"
