"""Plans which directories keep an agent's history, and what comes into them from the host."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from enforcer.config.agents import Agent
from enforcer.errors import EnforcerError
from enforcer.integrations.common.conversations import ConversationFormat, Wanted
from enforcer.integrations.registry import CONVERSATION_FORMATS
from enforcer.protocol.histories import History
from enforcer.protocol.plan import Plan
from enforcer.protocol.view_paths import within_any
from enforcer.text import quoted
from enforcer.user.lib.history.catalogue import ID, Scope
from enforcer.user.lib.history.importing import Importer
from enforcer.user.lib.history.tree import Tree
from enforcer.user.lib.planning import git
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.provenance import trusted_path

# Used instead of the home when a grant such as `read ~/` shows the agent's real directory.
ALTERNATE_HOME = "/run/agents"
_FILES_DIRECTORY = ".history"
_SEPARATORS = ";&|()\n"


class Imports(NamedTuple):
    form: ConversationFormat
    directory: str  # the user's own
    scope: Scope
    repository: str  # its worktrees share one memory
    wanted: Wanted | None
    ids: list[str]
    reminder: str | None  # said if the user may yet look for a conversation that stays outside

    def copy_into(self, kept: Tree, blank: Callable[[bytes], bytes]) -> list[str]:
        """Returns notices for the user."""
        try:
            host = os.open(self.directory, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            return [f"cannot read {quoted(self.directory)}: {error.strerror}"]
        try:
            importer = Importer(self.form, Tree(host), kept, self.scope, blank)
            notices = importer.copy_memory(self.repository)
            if self.wanted:
                notices += importer.copy_conversations(self.wanted, self.ids)
            elif self.reminder and importer.has_newer():
                notices.append(self.reminder)
            return notices
        finally:
            os.close(host)


def format_of(name: str, agent: Agent) -> ConversationFormat | None:
    if agent.conversations is None:
        return None
    if agent.conversations not in CONVERSATION_FORMATS:
        known = " or ".join(map(quoted, CONVERSATION_FORMATS))
        raise EnforcerError(f"agents.{name}.conversations: the format is {known}")
    return CONVERSATION_FORMATS[agent.conversations]


def labelled_paths(name: str, agent: Agent, directory: str) -> list[str]:
    """What a cache's label calls one of the agent's kept directories, and what it used to."""
    path = f"{agent.directory or f'~/.{name}'}/{directory}".removeprefix("~")
    return [f"~{path}", f"~{ALTERNATE_HOME}{path}"]


def kept_directories(
    installed: InstalledAgent, directory: str
) -> tuple[dict[str, History], dict[str, str]]:
    """By their paths in the run, and links. Only directories can be kept, so a file is a link."""
    agent, names, links = installed.agent, set(), {}
    for name in agent.history:
        names.add(name[:-1] if name.endswith("/") else _FILES_DIRECTORY)
        if not name.endswith("/"):
            links[f"{directory}/{name}"] = (
                f"{directory}/{_FILES_DIRECTORY}/{name.replace('/', '%')}"
            )
    histories = {}
    for name in sorted(names):
        paths = labelled_paths(installed.name, agent, name)
        histories[f"{directory}/{name}"] = History(
            name=":".join(filter(None, [installed.name, agent.history_name])),
            path=paths[0],
            former_paths=[] if agent.history_name else paths,
        )
    return histories, links


def plan_imports(installed: InstalledAgent, form: ConversationFormat, plan: Plan) -> Imports | None:
    name, mode = installed.name, installed.agent.import_history
    own = f"{installed.directory}/{form.directory}"
    if mode == "never" or not os.path.isdir(own):
        return None
    if within_any(directory := trusted_path(own), set(plan.view.secrets)):
        return None
    arguments = _arguments_of(name, plan.command)
    wanted = form.wanted(arguments or [])
    words = (word.rpartition("=")[2].lower() for word in arguments or [])
    ids = list(filter(ID.fullmatch, words)) if wanted is Wanted.ALL else []
    reminder = None
    if arguments is None or plan.streams.stdin == "pty":
        reminder = (
            f"your latest conversation with {name} here was held outside, and is not in this run; "
            f"to bring it in, start the run with `{form.resume_command}`"
        )
    scope = Scope(plan.cwd, plan.project)
    repository = (plan.project and git.external_repository(plan.project, plan.home)) or ""
    main_worktree = os.path.dirname(repository) if repository.endswith("/.git") else scope.base
    wanted = Wanted.ALL if mode == "always" else wanted
    return Imports(form, directory, scope, main_worktree, wanted, ids, reminder)


def _arguments_of(name: str, command: Sequence[str]) -> list[str] | None:
    """The agent's own, though `npx` or `bash -c` starts it. None if the command names another."""
    named = re.compile(rf"{re.escape(name)}(?:-code|-cli)?(?:@.*|\.js)?")
    in_scripts = [words for word in command[1:] if name in word for words in _commands_in(word)]
    for words in (command, *in_scripts):
        for position, word in enumerate(words):
            if named.fullmatch(os.path.basename(word)):
                return list(words[position + 1 :])
    return None


def _commands_in(script: str) -> Iterator[list[str]]:
    """Each apart, since another program's `-r`, or a word in a prompt, asks for nothing."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    with contextlib.suppress(ValueError):
        for is_separator, words in groupby(lexer, lambda word: not word.strip(_SEPARATORS)):
            if not is_separator:
                yield list(words)
