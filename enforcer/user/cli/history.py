"""`enforcer history`: the conversations that agents had in this project's runs."""

import argparse
import io
import json
import os
import pwd
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enforcer import locations, rootless
from enforcer.config.agents import Agent
from enforcer.errors import EnforcerError
from enforcer.integrations.common.conversations import ConversationFormat, Message
from enforcer.paths import is_within
from enforcer.protocol.caches import Request
from enforcer.protocol.wire import ChannelClosed
from enforcer.text import counted, printable, quoted
from enforcer.user.cli import sudo
from enforcer.user.cli.connection import Connection
from enforcer.user.lib.history import exporting
from enforcer.user.lib.history.catalogue import Conversation, Scope, conversations
from enforcer.user.lib.history.tree import Tree
from enforcer.user.lib.planning import agent_history, profile_files
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, locate
from enforcer.user.lib.planning.provenance import trusted_path
from enforcer.user.lib.terminal.grant_rows import age

_ID_SHOWN = 13  # one agent's ids begin with the time
_TITLE_SHOWN = 60
_LISTED = 20


class _Owner(NamedTuple):
    name: str
    agent: Agent
    form: ConversationFormat


class _Entry(NamedTuple):
    owner: _Owner
    conversation: Conversation

    @property
    def id(self) -> str:
        return self.conversation.header.id

    def messages(self) -> list[Message]:
        try:
            return exporting.messages_of(self.owner.form, self.conversation)
        except OSError as error:
            raise EnforcerError(f"cannot read {self.id}: {error.strerror}") from None


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.path.exists(locations.RUN_SOCKET):
        raise EnforcerError("only the user can do this, from outside the run")
    try:
        cwd = os.getcwd()
    except FileNotFoundError as error:
        raise EnforcerError("the working directory is gone") from error
    owners = _owners()
    opened = _open_histories(list(owners), cwd)
    dirs = locate(cwd, os.environ)
    scope = Scope(dirs.cwd, dirs.project)
    entries = [
        _Entry(owners[path], conversation)
        for path, project, tree in opened
        if project == scope.base
        for conversation in conversations(owners[path].form, tree, scope)
    ]
    latest: dict[str, _Entry] = {}
    for entry in sorted(entries, key=lambda entry: -entry.conversation.modified):
        latest.setdefault(entry.id, entry)
    options.act(options, list(latest.values()), dirs)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="enforcer history",
        description="The conversations that agents had in this project's runs.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary, act in (
        ("list", "list them, latest first", _list),
        ("show", "print one, as it would be exported", _show),
        ("export", "take one out, to continue it with no sandbox", _export),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(act=act)
        if act is _list:
            command.add_argument("--all", action="store_true", help=f"not only {_LISTED}")
            command.add_argument("--json", action="store_true", help="one object a line")
        else:
            command.add_argument("id", metavar="ID", help="or a unique prefix, or `last`")
    return parser


def _list(options: argparse.Namespace, entries: Sequence[_Entry], dirs: LaunchDirs) -> None:
    shown = entries if options.all else entries[:_LISTED]
    if not options.json:
        none = f"No run in {quoted(dirs.base)} has left a conversation."
        print(f"{'ID':{_ID_SHOWN}}  AGENT   CHANGED   FIRST PROMPT" if shown else none)
    for entry in shown:
        try:
            prompt = " ".join("".join(each.text for each in entry.messages()[:1]).split())
        except EnforcerError as error:
            prompt = f"({error})"
        name, changed = entry.owner.name, entry.conversation.modified / 1e9
        if options.json:
            print(json.dumps({"id": entry.id, "agent": name, "changed": changed, "prompt": prompt}))
        else:
            when, title = (
                f"{age(max(time.time() - changed, 0))} ago",
                printable(prompt[:_TITLE_SHOWN]),
            )
            print(f"{entry.id[:_ID_SHOWN]}  {name:6}  {when:8}  {title}".rstrip())
    if len(shown) < len(entries):
        print(f"enforcer: --all lists {len(entries) - len(shown):,} more", file=sys.stderr)


def _show(options: argparse.Namespace, entries: Sequence[_Entry], dirs: LaunchDirs) -> None:
    for role, text in _find(options.id, entries).messages():
        print(
            f"{role}:",
            *(f"  {printable(line.expandtabs())}" for line in text.split("\n")),
            sep="\n",
        )


def _export(options: argparse.Namespace, entries: Sequence[_Entry], dirs: LaunchDirs) -> None:
    entry = _find(options.id, entries)
    name, agent, form = entry.owner
    if not (messages := entry.messages()):
        raise EnforcerError(f"nothing was said in {entry.id}")
    own = InstalledAgent(name, agent, dirs, os.environ).directory
    directory = trusted_path(f"{own}/{form.directory}")
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        host = Tree(os.open(directory, os.O_PATH | os.O_DIRECTORY))
        exported = exporting.export(form, messages, host, dirs.cwd)
    except OSError as error:
        raise EnforcerError(f"cannot write in {quoted(directory)}: {error.strerror}") from None
    path = quoted(f"{directory}/{exported.path}")
    if exported.is_new:
        print(
            f"Wrote the text of {counted(len(messages), 'message')} to a new conversation, {path}."
        )
        print("No setting, permission or memory came with it, and none of your files changed.")
    else:
        print(f"It was taken out before, so nothing changed: {path}.")
    print("A run could have made up any of it, your own words too. The model will believe them.")
    print(f"To read it:     enforcer history show {entry.id}")
    print(f"To continue it: {form.resume_command} {exported.id}")


def _find(prefix: str, entries: Sequence[_Entry]) -> _Entry:
    matching = [entry for entry in entries if prefix and entry.id.startswith(prefix.lower())]
    matching = list(entries[:1]) if prefix == "last" else matching
    if len(matching) != 1:
        problem = "begins several conversations" if matching else "is no conversation"
        raise EnforcerError(
            f"{quoted(prefix)} {problem} of this project; see `enforcer history list`"
        )
    return matching[0]


def _owners() -> dict[str, _Owner]:
    """The shipped agents, by each path that the label of their conversations may give."""
    return {
        path: _Owner(name, agent, form)
        for profile in profile_files.shipped()
        for name, agent in profile.agents.items()
        if (form := agent_history.format_of(name, agent))
        for path in agent_history.labelled_paths(name, agent, form.directory)
    }


def _open_histories(paths: list[str], cwd: str) -> list[tuple[str, str, Tree]]:
    """The path, project and directory of each that could be for here. It also drops sudo's root."""
    uid = sudo.caller()
    opened = list(_receive(uid, paths, cwd, is_rootless=None))
    has_both = uid is None and os.getuid() != 0 and not rootless.applies()
    if has_both and os.path.isdir(f"{rootless.state_directory()}/caches"):
        opened += _receive(None, paths, cwd, is_rootless=True)
    return opened


def _receive(
    uid: int | None, paths: list[str], cwd: str, *, is_rootless: bool | None
) -> Iterator[tuple[str, str, Tree]]:
    with Connection(may_start=True, is_rootless=is_rootless) as daemon:
        try:
            daemon.send(Request(type="caches", version=1, uid=uid, open=paths))
            if uid is not None:
                os.environ["HOME"] = _home_of(uid)
                sudo.drop_root(uid, [daemon])
            while (reply := daemon.receive())["type"] == "opened":
                directory = daemon.take_descriptor()
                if is_within(cwd, reply["project"]):
                    yield reply["path"], reply["project"], Tree(directory)
                else:
                    os.close(directory)
        except ChannelClosed:
            raise EnforcerError("the daemon did not answer; see its log") from None
    if reply["type"] == "failed":
        raise EnforcerError(reply["message"])


def _home_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_dir
    except KeyError:
        raise EnforcerError(f"SUDO_UID is {uid}, but no user has that id") from None
