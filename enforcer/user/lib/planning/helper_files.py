"""Finds the files that a credential helper's command may use, without running it.

A script can put a path together in any way, so its words are tried as names in directories.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from urllib.parse import unquote

from enforcer.config.files import peek
from enforcer.protocol.gateway import SHORTEST_SECRET
from enforcer.protocol.view_paths import KERNEL_TREES, within_any

MAX_BYTES = 64 * 1024
MAX_SCRIPTS = 32
MAX_DIRECTORIES = 64  # for each script
MAX_ENTRIES = 4096  # of each directory
MAX_UNNAMED = 1000
SHORTEST_UNNAMED = 16

_ELF = "\x7fELF"
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_WITH_DEFAULT = re.compile(r"\$\{(\w+):?[-=]((?:\$\{\w+\}|[^{}])*)\}")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_WORD = re.compile(r"(?<![\w$.{-])[\w.][\w.-]*")
_PATH = re.compile(r"""(?:~|\$\w+|\$\{\w+\})?"?/[^\s"'`;|&()<>]+""")
_QUOTED_PATH = re.compile(r"""(?<![^\s=<(])(["'])((?:~|\$\w+|\$\{\w+\})?/[^"'\n]+)\1""")


class HelperFiles:
    def __init__(
        self, line: str, variables: Mapping[str, str], projects: Iterable[str | None]
    ) -> None:
        self._variables = variables
        # A helper cannot read a project, whose names and links must not steer the search.
        self._closed = [*KERNEL_TREES, *filter(None, projects)]
        self._searched = set(map(os.path.realpath, variables.get("PATH", "").split(":")))
        self._listings: dict[str, list[str]] = {}
        self._named = {each for each in named_files(line, variables) if not _is_kernels(each)}
        self._near = self._named | self._used_by(line)
        for script in sorted(self._named):
            self._near |= self._used_by_script(script)

    def private(self, *, is_secret_known: bool) -> set[str]:
        """The user's own files that the command names, less the programs that a run may need too.

        With no secret to look for, as when the command has failed, also those that its scripts do.
        """
        files = self._named if is_secret_known else self._near
        return {each for each in files if _is_own(each) and not self._is_program(each)}

    def holding(self, secrets: Collection[str]) -> set[str]:
        """The shorter a secret is, the likelier it is a word that any file could hold."""
        found: set[str] = set()
        for shortest, files in (
            (1, self._less_system_programs),
            (SHORTEST_SECRET, self._named_in_turn),
            (SHORTEST_UNNAMED, self._beside),
        ):
            if sought := [each for each in secrets if len(each) >= shortest]:
                found.update(each for each in files() if holds(each, sought))
        return found

    def own_directories(self, files: Collection[str]) -> set[str]:
        """Those that hold one of these files as a script's data, and only the helper's files.

        A helper may save its key by replacing the file, which would take that file's own mask off.
        """
        known = set(map(os.path.realpath, (*self._near, *files)))
        data = (each for each in files if each not in self._named and not os.access(each, os.X_OK))
        found = set()
        for directory in {os.path.dirname(os.path.realpath(each)) for each in data}:
            if directory in self._searched or within_any(directory, self._closed):
                continue
            with contextlib.suppress(OSError), os.scandir(directory) as entries:
                if _is_own(directory) and all(entry.path in known for entry in entries):
                    found.add(directory)
        return found

    def _less_system_programs(self) -> set[str]:
        return {each for each in self._near if _is_own(each) or not os.access(each, os.X_OK)}

    def _named_in_turn(self) -> set[str]:
        """Also what the user's files among those name, such as a script that is sourced."""
        found, pending = set(self._near), deque(sorted(self._near - self._named))
        for _ in range(MAX_SCRIPTS):
            while pending and not (_is_own(pending[0]) and _script_text(pending[0])):
                pending.popleft()
            if pending:
                pending += sorted(new := self._used_by_script(pending.popleft()) - found)
                found |= new
        return found

    def _beside(self) -> set[str]:
        """The files of the user's directories that were searched, for a name like `$host.key`."""
        # The smallest first, so that a crowded directory does not use up the limit.
        listings = sorted(self._listings.items(), key=lambda each: len(each[1]))
        beside = (f"{top}/{name}" for top, names in listings if _is_own(top) for name in names)
        return set(islice(filter(self._is_open_file, beside), MAX_UNNAMED))

    def _used_by_script(self, script: str) -> set[str]:
        text = _script_text(script)
        places = os.path.dirname(script), os.path.dirname(os.path.realpath(script))
        return self._used_by(text, places) if text else set()

    def _used_by(self, text: str, places: Iterable[str] = ()) -> set[str]:
        """Its words are tried in these places, in the home, and in each directory that it names."""
        code = _COMMENT.sub("", text)
        words = set(_WORD.findall(code))
        values = (self._variables.get(name, "") for name in sorted({*re.findall(r"\w+", code)}))
        paths = [*paths_in(text, self._variables), *filter(os.path.isabs, values)]
        found = {each for each in paths if os.path.isfile(each) and not _is_kernels(each)}
        # A path may end in a part that is not known, as `~/tokens/$host.key` does.
        above = (os.path.dirname(each) for each in paths if not os.path.exists(each))
        parents = [os.path.dirname(each) for each in places if ".." in words]
        pending = deque([*places, self._variables.get("HOME", "/"), *paths, *above, *parents])
        visited: set[str] = set()
        while pending and len(visited) < MAX_DIRECTORIES:
            if not os.path.isdir(top := pending.popleft()):
                continue
            top = os.path.realpath(top)
            if top == "/" or top in visited or within_any(top, self._closed):
                continue
            visited.add(top)
            names = self._listing(top)
            for name in names if len(names) < MAX_ENTRIES else sorted(words - {".", ".."}):
                if name in words or (name in code and not _WORD.fullmatch(name)):
                    pending.append(path := f"{top}/{name}")
                    found.update(filter(self._is_open_file, [path]))
        return found

    def _listing(self, directory: str) -> list[str]:
        if directory not in self._listings:
            self._listings[directory] = names = []
            with contextlib.suppress(OSError), os.scandir(directory) as entries:
                names += sorted(entry.name for entry in islice(entries, MAX_ENTRIES))
        return self._listings[directory]

    def _is_open_file(self, path: str) -> bool:
        real = os.path.realpath(path) if os.path.islink(path) else path
        return os.path.isfile(real) and not within_any(real, self._closed)

    def _is_program(self, path: str) -> bool:
        is_on_path = os.path.realpath(os.path.dirname(path)) in self._searched
        return (is_on_path and os.access(path, os.X_OK)) or peek(path, len(_ELF)) == _ELF


def holds(file: str, secrets: Collection[str], size: int = MAX_BYTES) -> bool:
    """Also as a URL spells it, which git's store does."""
    text = peek(file, size)
    spellings = (text, unquote(text)) if "://" in text else (text,)
    return any(secret in each for each in spellings for secret in secrets if secret)


def named_files(line: str, variables: Mapping[str, str]) -> Iterator[str]:
    """The words of a command that name a file by its full path, or a program on PATH."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with contextlib.suppress(ValueError):  # the shell will complain
        for word in lexer:
            path = _expanded(re.sub(r"^[\w-]+=", "", word), variables)
            if "/" not in path:
                path = shutil.which(path, path=variables.get("PATH", "")) or ""
            if os.path.isabs(path) and os.path.isfile(path):
                yield path


def spelled_paths(line: str, variables: Mapping[str, str]) -> list[str]:
    """The full paths in a command and in the files that it names."""
    texts = (*map(_script_text, named_files(line, variables)), line)
    return [path for text in texts for path in paths_in(text, variables)]


def paths_in(script: str, variables: Mapping[str, str]) -> list[str]:
    script = _WITH_DEFAULT.sub(lambda use: variables.get(use[1]) or use[2], script)
    words = [word.replace('"', "") for word in _PATH.findall(script)]
    words += (path for _, path in _QUOTED_PATH.findall(script))
    return [*filter(os.path.isabs, (_expanded(word, variables) for word in words))]


def _script_text(path: str) -> str:
    text = peek(path, MAX_BYTES)
    return "" if text.startswith(_ELF) else text


def _is_kernels(path: str) -> bool:
    return within_any(os.path.realpath(path), KERNEL_TREES)


def _is_own(path: str) -> bool:
    try:
        return os.stat(path).st_uid == os.getuid()
    except OSError:
        return False


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    word = re.sub(r"^~(?=/)", "$HOME", word)
    return _VARIABLE.sub(lambda name: variables.get(name[1] or name[2], ""), word)
