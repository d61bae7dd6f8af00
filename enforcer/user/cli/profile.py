"""`enforcer profile`: list, show, check and trust profiles. It needs no daemon."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from enforcer import locations
from enforcer.authority.kinds.base import Malformed
from enforcer.config.profile import merge
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import credential_scopes
from enforcer.protocol.plan import Launch
from enforcer.text import printable
from enforcer.user.lib.planning import catalogue, trust
from enforcer.user.lib.planning import launch as planner
from enforcer.user.lib.planning.agent_setup import Housing
from enforcer.user.lib.planning.catalogue import Entry, Loaded
from enforcer.user.lib.planning.mcp_servers import offers_of
from enforcer.user.lib.planning.places import Places, locate


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="enforcer profile", description="Work with profiles.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("list", help="list the profiles that can be named from here")
    for action, summary, count in (
        ("show", "print a profile", 1),
        ("check", "check profiles together, as a run from here would", "+"),
        ("trust", "let a profile in the project count, until its content changes", 1),
    ):
        command = actions.add_parser(action, help=summary, description=summary)
        command.add_argument("profiles", nargs=count, metavar="NAME|FILE")
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        places = locate(os.getcwd(), os.environ)
    except FileNotFoundError as error:
        raise EnforcerError("the working directory is gone") from error
    if options.action == "list":
        _list(places)
    else:
        {"show": _show, "check": _check, "trust": _trust}[options.action](options.profiles, places)
    return 0


def _list(places: Places) -> None:
    entries = catalogue.everything(places)
    rows = [("NAME", "FROM", "STATE", "DESCRIPTION")]
    for entry in sorted(entries, key=lambda entry: entry.name):
        used = catalogue.in_use([other for other in entries if other.name == entry.name])
        state, description = _describe(entry, places)
        rows.append((entry.name, entry.shelf, state if entry in used else "shadowed", description))
    width = max(len(printable(row[0])) for row in rows)
    for name, shelf, state, description in rows:
        print(f"{printable(name):{width}}  {shelf:7}  {state:9}  {printable(description)}".rstrip())


def _describe(entry: Entry, places: Places) -> tuple[str, str]:
    try:
        loaded = catalogue.load(entry)
    except EnforcerError as error:
        return "invalid", str(error).partition("\n")[0]
    return _state(loaded, places), loaded.profile.description


def _state(loaded: Loaded, places: Places) -> str:
    return trust.status(loaded, places.home) if trust.is_needed(loaded, places) else "ready"


def _show(words: Sequence[str], places: Places) -> None:
    for loaded in _named(words, places):
        print(
            f"enforcer: {printable(loaded.entry.path)}: {_state(loaded, places)}", file=sys.stderr
        )
        _print_content(loaded)


def _check(words: Sequence[str], places: Places) -> None:
    for loaded in _checked(words, places):
        state = _state(loaded, places)
        pending = f"; before use, run: {trust.remedy(loaded)}"
        note = "" if state in ("ready", "trusted") else pending
        print(f"{printable(loaded.entry.path)}: valid{note}")


def _trust(words: Sequence[str], places: Places) -> None:
    for loaded in _named(words, places):
        if loaded.entry.shelf == "shipped":
            print(f"enforcer: {printable(loaded.entry.path)} needs no trust", file=sys.stderr)
            continue
        _print_content(loaded)
        trust.record(loaded, places.home)
        print(f"enforcer: trusted {printable(loaded.entry.path)} as shown", file=sys.stderr)


def _named(words: Sequence[str], places: Places) -> list[Loaded]:
    found = (catalogue.in_use(catalogue.candidates(word, places)) for word in words)
    return [catalogue.load(entry) for entries in found for entry in entries]


def _checked(words: Sequence[str], places: Places) -> list[Loaded]:
    entries, notices = catalogue.select(words, places)
    for notice in notices:
        print("enforcer:", notice, file=sys.stderr)
    files = [catalogue.load(entry) for entry in entries]
    schemas, operations = planner.described(files)
    forbidden = locations.own_paths()
    planner.profile_offers(files, operations, places, forbidden)
    for loaded in files:
        try:
            for name, server in loaded.profile.mcp.items():
                offers_of(name, server, operations, places, forbidden, os.environ)
        except Malformed as error:
            raise Malformed(f"{printable(loaded.entry.path)}: {error}") from error
    planner.workflows(files, operations, [], places.cwd)
    launch = Launch(command=["true"], cwd=places.cwd, environment=dict(os.environ))
    housing = Housing(launch, files, merge(loaded.profile for loaded in files), places)
    housing.offers(operations, forbidden)
    scopes = credential_scopes(schemas)
    for account in housing.accounts:
        scopes.find(account.credential)
    return _named(words, places)


def _print_content(loaded: Loaded) -> None:
    """What a person reads before trusting it, so nothing in it may hide or redraw a line."""
    text = loaded.content.decode("utf-8-sig").replace("\r\n", "\n")
    for line in text.removesuffix("\n").split("\n"):
        print("\t".join(map(printable, line.split("\t"))))
