"""Finds the files that an agent's set-up refers to: imported instructions, hooks' scripts."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from enforcer.authority.kinds.base import escape
from enforcer.authority.selections import as_flag
from enforcer.config import agent_settings
from enforcer.config.files import Resolution, read_start, resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.plan import Plan
from enforcer.protocol.view_paths import OWN_TREES, shows, within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.agent_accounts import InstalledAgent
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.provenance import planted_file

_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")
_NO_FILES = ("/", "/tmp", "/var/tmp")
_MAX_FILES = 64
_MAX_BYTES = 256 << 10
_MAX_NOTICES = 4


class References:
    def __init__(self, installed: InstalledAgent, dirs: LaunchDirs) -> None:
        self._installed = installed
        self._home = dirs.home
        self._project = dirs.untrusted_root
        self._needed: dict[str, str] = {}  # path -> the file that names it
        # The model reads these anyway. A file that a command names could be a secret of its own.
        self.imported: list[str] = []
        self._follow_imports()
        self._read_settings()

    def notices(self, plan: Plan) -> list[str]:
        """For what the agent would have outside, and in this run has not."""
        view, notices = plan.view, []
        shown = {*view.visible, *view.layers, "/etc", *OWN_TREES}
        for path, source in self._needed.items():
            real = os.path.realpath(path)
            if shows(shown, real, plan.home) and not within_any(real, set(view.hidden)):
                continue
            grant = f"read {shlex.quote(escape(path))}{'/' * os.path.isdir(path)}"
            notices.append(
                f"{quoted(source)} refers to {quoted(path)}, which this run cannot see; "
                f"to show it, add {printable(as_flag(grant))}"
            )
        rest = len(notices) - _MAX_NOTICES
        return notices[:_MAX_NOTICES] + [f"and {rest:,} more like that"] * (rest > 0)

    def _follow_imports(self) -> None:
        pending = [
            f"{self._installed.directory}/{name}" for name in self._installed.agent.instructions
        ]
        for source in pending:
            with contextlib.suppress(OSError):
                resolved = resolve_links(source)
                names = _IMPORT.findall(os.fsdecode(read_start(resolved.real, _MAX_BYTES)))
                is_trusted = bool(names) and self._is_users_own(resolved)
                for name in names[:_MAX_FILES]:
                    name = self._expanded(name.replace("\\ ", " "))
                    path = os.path.normpath(os.path.join(os.path.dirname(source), name))
                    if path in pending or not os.path.isfile(path):
                        continue
                    is_plain = os.path.realpath(path).endswith(".md")
                    if is_plain or is_trusted:  # or a clone could prompt the user to show a key
                        self._needed[path] = source
                    if is_plain and is_trusted and len(pending) < _MAX_FILES:
                        pending.append(path)
                        self.imported.append(path)

    def _is_users_own(self, file: Resolution) -> bool:
        steps, project = (*file.links, file.real), self._project
        is_projects = project is not None and any(is_within(step, project) for step in steps)
        return not (is_projects or planted_file(file))

    def _read_settings(self) -> None:
        for name, file in self._installed.agent.files.items():
            if not (file.paths and (source := self._installed.source(name))):
                continue
            # Where the agent cannot parse it either, it is for the agent to say so.
            with contextlib.suppress(EnforcerError):
                keys = [key.split(".") for key in file.paths]
                document = agent_settings.only_keys(self._installed.document(source), keys)
                for word in (word for text in _strings(document) for word in _words(text)):
                    path = self._expanded(word)
                    if os.path.isabs(path) and path not in _NO_FILES and os.path.exists(path):
                        self._needed.setdefault(os.path.normpath(path), source)

    def _expanded(self, path: str) -> str:
        return _HOME.sub(lambda _: self._home, path)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _words(text: str) -> list[str]:
    """The text is a path or a command. Where a command sends its output does not count."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = []
    return [
        text,
        *(word for before, word in zip(["", *words], words, strict=False) if ">" not in before),
    ]
