"""`enforcer profile`: list, show, check and trust profiles. It needs no daemon."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from enforcer.authority.kinds.base import Malformed
from enforcer.config import mcp
from enforcer.config.profile import merge
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import credential_scopes
from enforcer.protocol.plan import Launch
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import launch as planner
from enforcer.user.lib.planning import own_files, profile_files, profile_trust
from enforcer.user.lib.planning.agent_setup import AgentSetup
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, locate
from enforcer.user.lib.planning.mcp_roster import Roster
from enforcer.user.lib.planning.mcp_servers import offers_of
from enforcer.user.lib.planning.profile_files import LoadedProfile, ProfileFile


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
        dirs = locate(os.getcwd(), os.environ)
    except FileNotFoundError as error:
        raise EnforcerError("the working directory is gone") from error
    if options.action == "list":
        _list(dirs)
    else:
        {"show": _show, "check": _check, "trust": _trust}[options.action](options.profiles, dirs)
    return 0


def _list(dirs: LaunchDirs) -> None:
    entries = profile_files.list_all(dirs)
    rows = [("NAME", "FROM", "STATE", "DESCRIPTION")]
    for entry in sorted(entries, key=lambda entry: entry.name):
        used = profile_files.in_use([other for other in entries if other.name == entry.name])
        state, description = _describe(entry, dirs)
        rows.append((entry.name, entry.source, state if entry in used else "shadowed", description))
    width = max(len(printable(row[0])) for row in rows)
    for name, source, state, description in rows:
        row = f"{printable(name):{width}}  {source:7}  {state:9}  {printable(description)}"
        print(row.rstrip())


def _describe(entry: ProfileFile, dirs: LaunchDirs) -> tuple[str, str]:
    try:
        loaded = profile_files.load(entry)
    except EnforcerError as error:
        return "invalid", str(error).partition("\n")[0]
    return _state(loaded, dirs), loaded.profile.description


def _state(loaded: LoadedProfile, dirs: LaunchDirs) -> str:
    if not profile_trust.is_needed(loaded, dirs):
        return "ready"
    return profile_trust.status(loaded, dirs.home)


def _show(words: Sequence[str], dirs: LaunchDirs) -> None:
    for loaded in _named(words, dirs):
        print(f"enforcer: {printable(loaded.entry.path)}: {_state(loaded, dirs)}", file=sys.stderr)
        _print_content(loaded)


def _check(words: Sequence[str], dirs: LaunchDirs) -> None:
    for loaded in _checked(words, dirs):
        state = _state(loaded, dirs)
        pending = f"; before use, run: {profile_trust.remedy(loaded)}"
        note = "" if state in ("ready", "trusted") else pending
        print(f"{printable(loaded.entry.path)}: valid{note}")


def _trust(words: Sequence[str], dirs: LaunchDirs) -> None:
    for loaded in _named(words, dirs):
        if loaded.entry.source == "shipped":
            print(f"enforcer: {printable(loaded.entry.path)} needs no trust", file=sys.stderr)
            continue
        _print_content(loaded)
        profile_trust.record(loaded, dirs.home)
        for name, source in loaded.profile.credentials.items():
            given = f"the credential {quoted(name)}: {printable(source)}"
            print(f"enforcer: it sets {given}", file=sys.stderr)
        print(f"enforcer: trusted {printable(loaded.entry.path)} as shown", file=sys.stderr)


def _named(words: Sequence[str], dirs: LaunchDirs) -> list[LoadedProfile]:
    found = (profile_files.in_use(profile_files.candidates(word, dirs)) for word in words)
    return [profile_files.load(entry) for entries in found for entry in entries]


def _checked(words: Sequence[str], dirs: LaunchDirs) -> list[LoadedProfile]:
    entries, notices = profile_files.select(words, dirs)
    for notice in notices:
        print("enforcer:", notice, file=sys.stderr)
    files = [profile_files.load(entry) for entry in entries]
    profile = merge(loaded.profile for loaded in files)
    launch = Launch(command=["true"], cwd=dirs.cwd, environment=dict(os.environ))
    agents = AgentSetup(launch, files, profile, dirs)
    roster = Roster(profile.mcp, agents.installed, dirs)
    schemas, operations = planner.load_operations(files, roster)
    forbidden = own_files.forbidden(os.environ)
    planner.profile_offers(files, operations, dirs, forbidden)
    for loaded in files:
        try:
            for name, server in loaded.profile.mcp.items():
                offers_of(name, server, operations, dirs, forbidden, os.environ)
        except Malformed as error:
            raise Malformed(f"{printable(loaded.entry.path)}: {error}") from error
    planner.workflows(files, operations, [], dirs.cwd)
    agents.offers(operations, forbidden)
    scopes = credential_scopes(schemas)
    for account in agents.accounts:
        scopes.find(account.credential)
    of_servers = {each.name for each in mcp.credentials(roster.servers)}
    for name in sorted(profile.credentials.keys() - of_servers):
        scopes.find(name)
    return _named(words, dirs)


def _print_content(loaded: LoadedProfile) -> None:
    """What a person reads before trusting it, so nothing in it may hide or redraw a line."""
    text = loaded.content.decode("utf-8-sig").replace("\r\n", "\n")
    for line in text.removesuffix("\n").split("\n"):
        print("\t".join(map(printable, line.split("\t"))))
