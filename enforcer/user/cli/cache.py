"""`enforcer cache`: list and clear the directories that are kept between a user's runs."""

import argparse
import io
import json
import os
import sys
import time
from typing import cast

from enforcer import locations, rootless
from enforcer.errors import EnforcerError
from enforcer.protocol.caches import Cache, Reply, Request
from enforcer.protocol.wire import ChannelClosed
from enforcer.text import printable, quoted
from enforcer.user.cli import sudo
from enforcer.user.cli.connection import Connection
from enforcer.user.lib.terminal.grant_rows import age

_ID_SHOWN = 10
# Any other may hold what cannot be fetched again, such as an agent's history.
_DISPOSABLE = ("~/.cache", "~/.npm")


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.path.exists(locations.RUN_SOCKET):
        raise EnforcerError("only the user can do this, from outside the run")
    uid = sudo.caller() if options.uid is None else options.uid
    status: int = options.act(options, uid)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="enforcer cache",
        description="List and clear the directories that are kept between your runs.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    listing = commands.add_parser("list", help="show them, largest first", allow_abbrev=False)
    listing.add_argument("--json", action="store_true", help="one object a line")
    summary = f"remove each {' and '.join(_DISPOSABLE)}, or those that you name"
    clear = commands.add_parser("clear", help=summary, description=summary, allow_abbrev=False)
    which = clear.add_mutually_exclusive_group()
    which.add_argument("ids", metavar="ID", nargs="*", default=[], help="or a unique prefix")
    which.add_argument("--all", action="store_true", help="agents' histories and all others too")
    for command, act in ((listing, _list), (clear, _clear)):
        command.add_argument("--uid", type=_uid, help="for root: another user's")
        command.set_defaults(act=act)
    return parser


def _list(options: argparse.Namespace, uid: int | None) -> int:
    reply = _ask(uid, [])
    caches = sorted(reply["caches"], key=lambda cache: -cache["size"])
    if options.json:
        for cache in caches:
            print(json.dumps(cache))
        return 0
    rows = [["ID", "SIZE", "USED", "DIRECTORY", "PROFILES", "PROJECT"], *map(_row, caches)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if caches else ():
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(_usage(reply))
    return 0


def _clear(options: argparse.Namespace, uid: int | None) -> int:
    listed = _ask(uid, [])["caches"]
    caches = {cache["id"]: cache for cache in listed}
    wanted = {_find(prefix, list(caches)) for prefix in options.ids} or {
        name for name, cache in caches.items() if options.all or _is_disposable(cache)
    }
    reply = _ask(uid, sorted(wanted))
    for name in sorted(reply["busy"]):
        what = f"{name[:_ID_SHOWN]} ({caches[name]['path']} of {caches[name]['project']})"
        print("enforcer:", printable(f"a run is using {what}, so it stays"), file=sys.stderr)
    cleared = [each["size"] for each in listed if each["id"] in wanted.difference(reply["busy"])]
    print(f"Cleared {len(cleared):,} cache(s), which took {_in_words(sum(cleared))}.")
    print(_usage(reply))
    if not options.ids and (others := len(caches) - len(wanted)):
        print(f"{others:,} may hold an agent's history, and go only by their ID or with --all.")
    return int(bool(reply["busy"]))


def _is_disposable(cache: Cache) -> bool:
    return cache.get("disposable", False) or cache["path"] in _DISPOSABLE


def _find(prefix: str, names: list[str]) -> str:
    matching = [name for name in names if prefix and name.startswith(prefix.lower())]
    if len(matching) != 1:
        problem = "begins several caches" if matching else "is no cache of yours"
        raise EnforcerError(f"{quoted(prefix)} {problem}; see `enforcer cache list`")
    return matching[0]


def _ask(uid: int | None, clear: list[str]) -> Reply:
    """With a service, the caches of earlier rootless runs count too."""
    reply = _ask_launcher(uid, clear, is_rootless=None)
    has_both = os.getuid() != 0 and not rootless.applies()
    if has_both and os.path.isdir(f"{rootless.state_directory()}/caches"):
        earlier = _ask_launcher(uid, clear, is_rootless=True)
        reply["caches"] += earlier["caches"]
        reply["busy"] += earlier["busy"]
    return reply


def _ask_launcher(uid: int | None, clear: list[str], *, is_rootless: bool | None) -> Reply:
    with Connection(may_start=True, is_rootless=is_rootless) as daemon:
        try:
            daemon.send(Request(type="caches", version=1, uid=uid, clear=clear))
            reply = daemon.receive()
        except ChannelClosed:
            raise EnforcerError("the daemon did not answer; see its log") from None
    if reply["type"] == "failed":
        raise EnforcerError(reply["message"])
    return cast(Reply, reply)


def _row(cache: Cache) -> list[str]:
    used = "now" if cache["in_use"] else f"{age(time.time() - cache['used'])} ago"
    cells = [cache["id"][:_ID_SHOWN], _in_words(cache["size"]), used, cache["path"]]
    profiles = f"({cache['history']})" if "history" in cache else ",".join(cache["profiles"] or ())
    cells += [profiles, cache["project"]]
    return [printable(cell or "-") for cell in cells]


def _usage(reply: Reply) -> str:
    total = sum(cache["size"] for cache in reply["caches"])
    return f"Caches take {_in_words(total)} of a quota of {_in_words(reply['quota'])}."


def _uid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**32 - 1):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a user id")
    return int(text)


def _in_words(size: float) -> str:
    for unit, shift in (("T", 40), ("G", 30), ("M", 20)):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.1f}{unit}"
    return f"{size / 1024:.0f}K"
