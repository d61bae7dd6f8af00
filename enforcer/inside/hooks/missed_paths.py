"""Finds the paths that a tool call looked for and that are not there in the run.

Reading is not trapped, so these come from the call's arguments and error messages. Only the run's
own view is consulted. The monitor then says which of them lie outside it.
"""

import os
import re
import shlex
from collections.abc import Iterator

from enforcer.inside.hooks.agent_formats import ToolCall
from enforcer.paths import is_within

MAX_PATHS = 16  # of each kind
MAX_PATH = 512
_MAX_COMMAND = 16_384
_MAX_OUTPUT = 32_768  # from each end
_MAX_LINE = 2000
_MAX_LINES = 100

_ENOENT = r"[Nn]o such file|ENOENT"
_MISSING = rf"{_ENOENT}|not (?:be )?found|Not Found|n[o']t exist|an(?:no|')t (?:open|find|cd|stat)"
_QUOTED = r"""(?<!\w)(?:'((?:'\\''|[^'])+)'|"([^"]+)"|`([^`']+)[`']|\u2018([^\u2019]+)\u2019)"""
# Spaces count as part of a path only where it is plain where that ends.
_DELIMITED = rf"(?:^|: (?:\w+ )?)((?:~|[\w.-]*)/[^:]*?)(?:: | \()(?:{_ENOENT})"
_BARE = r"(?:^|[\s=])((?:~|\.\.)?/[^\s:,;)]*[^\s:,;).])"
# Elsewhere, a word that begins with a slash is more often a URL's path or a pattern.
_USUAL_ROOTS = ("/home", "/root", "/mnt", "/media", "/srv", "/data", "/var", "/workspace")
_TEMPORARY = ("/tmp", "/var/tmp", "/run", "/var/run")
_NOT_READERS = ("echo", "printf", "export", "rm", "rmdir", "mv", "mkdir", "touch")
_LISTERS = ("ls", "find", "fd", "tree", "du", "grep", "rg")


class MissedPaths:
    def __init__(self, call: ToolCall, output: str) -> None:
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._start = self._cwd = os.path.realpath(call.cwd)
        named, listed = [], []
        for program, *words in _simple_commands(call.command[:_MAX_COMMAND]):
            paths = [self._resolve(word) for word in (program, *words) if _is_path(word)]
            named += paths * (program not in _NOT_READERS)
            listed += paths * (program in _LISTERS)
            if program == "cd" and words and os.path.isdir(target := self._resolve(words[-1])):
                self._cwd = target
        targets = [self._resolve(call.reads)] if call.reads else []
        reported = [
            path
            for name, is_certain in (_names_in_errors(output) if call.command else ())
            if (path := self._resolve(name)) in named
            or self._is_usual(path)
            or (is_certain and not self._is_temporary(path))
        ]
        # Each of these made the call fail.
        self.failed = self._missing([*targets, *reported])
        # Only named, as by `test -f`, or a directory that looks emptier than it is.
        self.suspected = self._missing([path for path in named if self._is_usual(path)])
        self.listed = _first([path for path in (*targets, *listed) if self._is_above(path)])

    def _resolve(self, name: str) -> str:
        name = re.sub(r"\A(?:~|\$HOME|\$\{HOME\})(?=/|\Z)", lambda _: self._home, name)
        fixed, *rest = re.split(r"[*?$\0]|\{.*,", name[:_MAX_LINE], maxsplit=1)
        path = os.path.join(self._cwd, os.path.dirname(fixed) if rest else fixed)
        return os.path.realpath(path) if path.isprintable() else self._cwd

    def _is_temporary(self, path: str) -> bool:
        """What is missing there is most often the run's own."""
        return not is_within(path, self._home) and any(is_within(path, x) for x in _TEMPORARY)

    def _is_usual(self, path: str) -> bool:
        top = "/" + path.split("/")[1]
        return (top in _USUAL_ROOTS or os.path.isdir(top)) and not self._is_temporary(path)

    def _is_above(self, path: str) -> bool:
        return is_within(self._start, path) or is_within(self._home, path)

    def _missing(self, paths: list[str]) -> list[str]:
        # A socket needs `connect`, whose refusal says so.
        missing = [path for path in paths if not (os.path.lexists(path) or path.endswith(".sock"))]
        return _first(sorted(missing, key=lambda path: is_within(path, self._start)))


def _first(paths: list[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if len(path) <= MAX_PATH][:MAX_PATHS]


def _is_path(word: str) -> bool:
    return word in ("~", "..", "$HOME") or ("/" in word and "://" not in word and word[0] != "-")


def _simple_commands(script: str) -> Iterator[list[str]]:
    """Roughly as a shell splits it, as far as its first here-document or unclosed quote."""
    lexer = shlex.shlex(script.replace("\\\n", ""), posix=True, punctuation_chars="();|&<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    previous = ""
    try:
        while (word := lexer.get_token()) not in (None, "<<"):
            if word and word.strip("();|&<>\n"):
                value = re.sub(r"\A--[\w-]+=", "", word)
                words += [value] * (">" not in previous and bool(value))
                previous = ""
            elif not {"<", ">"} & set(previous := word or "") and word and words:
                yield words
                words = []
    except ValueError:
        pass
    if words:
        yield words


def _names_in_errors(output: str) -> Iterator[tuple[str, bool]]:
    """Each name, and whether its line is certainly about a file."""
    if len(output) > 2 * _MAX_OUTPUT:
        output = f"{output[:_MAX_OUTPUT]}\n{output[-_MAX_OUTPUT:]}"
    is_error = re.compile(_MISSING).search
    lines = (line for line in output.splitlines() if len(line) <= _MAX_LINE and is_error(line))
    for line in list(dict.fromkeys(lines))[:_MAX_LINES]:
        quoted = ("".join(groups).replace("'\\''", "'") for groups in re.findall(_QUOTED, line))
        names = list(filter(_is_path, quoted))
        names = names or re.findall(_DELIMITED, line) or re.findall(_BARE, line)
        yield from ((name, bool(re.search(_ENOENT, line))) for name in names[:MAX_PATHS])
