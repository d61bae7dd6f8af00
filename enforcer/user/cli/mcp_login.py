"""`enforcer mcp login NAME` and `enforcer mcp logout NAME`, outside a run."""

import argparse
import os
import sys
from typing import NamedTuple

from enforcer.config.mcp_oauth import OAuthError
from enforcer.config.mcp_settings import Definition
from enforcer.config.profile import merge
from enforcer.errors import EnforcerError
from enforcer.locations import RUN_SOCKET
from enforcer.text import printable, quoted
from enforcer.user.cli import oauth_flow
from enforcer.user.lib.planning import profile_files, profile_trust
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, locate
from enforcer.user.lib.planning.mcp_logins import OwnLogins
from enforcer.user.lib.planning.mcp_roster import Roster


class _Remote(NamedTuple):
    profile: str
    definition: Definition


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if os.path.exists(RUN_SOCKET):
        raise EnforcerError("a login is made outside the sandbox; ask the user to run this")
    try:
        dirs = locate(os.getcwd(), os.environ)
        url, definition = _find(options.name, options.profile, dirs)
        logins = OwnLogins.of(dirs.home)
        if options.action == "login":
            logins.add(url, *oauth_flow.log_in(url, _wishes(options, definition)))
            print(f"enforcer: logged in to {quoted(options.name)}", file=sys.stderr)
        elif logins.find(options.name, url):
            logins.remove(url)
            print(f"enforcer: logged out of {quoted(options.name)}", file=sys.stderr)
        else:
            raise EnforcerError("enforcer keeps no login there; an agent removes its own")
    except OAuthError as error:
        raise EnforcerError(f"cannot log in to {quoted(options.name)}: {error}") from None
    except OSError as error:
        raise EnforcerError(f"{quoted(str(error.filename or '.'))}: {error.strerror}") from None
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="enforcer mcp")
    actions = parser.add_subparsers(dest="action", required=True)
    login = actions.add_parser("login", description="Log in to a remote MCP server with OAuth.")
    logout = actions.add_parser("logout", description="Forget what `enforcer mcp login` keeps.")
    for action in (login, logout):
        action.add_argument("name", metavar="NAME", help="in your agent's settings or a profile")
        action.add_argument(
            "--profile", action="append", default=[], help="look only in this profile or agent"
        )
    login.add_argument("--scope", default="", help="ask for these too, separated by spaces")
    login.add_argument("--client-id", help="of a client that you have registered yourself")
    login.add_argument("--client-secret-variable", metavar="VARIABLE", help="holds its secret")
    login.add_argument("--port", type=int, help="of its redirect, http://localhost:PORT/callback")
    login.add_argument("--no-browser", action="store_true", help="only print the address")
    return parser


def _wishes(options: argparse.Namespace, definition: Definition) -> oauth_flow.Wishes:
    client = definition.client
    secret = "" if options.client_id else client.client_secret
    if (variable := options.client_secret_variable) and not (
        secret := os.environ.get(variable, "")
    ):
        raise EnforcerError("the variable that --client-secret-variable names is not set")
    return oauth_flow.Wishes(
        client_id=options.client_id or client.client_id,
        client_secret=secret,
        port=options.port or client.port,
        scopes=client.scopes,
        more_scopes=options.scope,
        opens_browser=not options.no_browser,
    )


def _find(name: str, profiles: list[str], dirs: LaunchDirs) -> tuple[str, Definition]:
    every = (entry.name for entry in profile_files.list_all(dirs) if entry.source != "project")
    found: dict[str, _Remote] = {}
    known: set[str] = set()
    for words in [profiles] if profiles else [[each] for each in dict.fromkeys(every)]:
        try:
            remotes = _remotes(words, dirs)
        except EnforcerError:
            if profiles:
                raise
            continue
        known |= remotes.keys()
        if definition := remotes.get(name):
            found.setdefault(definition.server.url or "", _Remote(words[-1], definition))
    if not found:
        there = f"there are {printable(', '.join(sorted(known)))}" if known else "there is none"
        raise EnforcerError(
            f"found no remote MCP server {quoted(name)}; {there}, and --profile looks elsewhere"
        )
    if len(found) > 1:
        choices = printable(" or ".join(f"--profile {each.profile}" for each in found.values()))
        raise EnforcerError(f"{quoted(name)} has several addresses; add {choices}")
    url, remote = found.popitem()
    return url, remote.definition


def _remotes(words: list[str], dirs: LaunchDirs) -> dict[str, Definition]:
    files = [profile_files.load(entry) for entry in profile_files.select(words, dirs)[0]]
    for loaded in files:
        profile_trust.require(loaded, dirs)
    profile = merge(loaded.profile for loaded in files)
    agents = [InstalledAgent(name, each, dirs, os.environ) for name, each in profile.agents.items()]
    roster = Roster(profile.mcp, agents, dirs)
    return {
        name: roster.imported[name].definition if name in roster.imported else Definition(server)
        for name, server in roster.servers.items()
        if server.url
    }
