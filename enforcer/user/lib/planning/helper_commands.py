"""Runs a shell command from the user's own settings that prints a credential.

What the command names is checked here. The kernel keeps it from all else that a run could have
written, and from the project.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping

from enforcer.config.files import peek
from enforcer.errors import EnforcerError
from enforcer.protocol.gateway import SHORTEST_SECRET
from enforcer.text import quoted
from enforcer.user.lib.planning.provenance import reporting_os_errors
from enforcer.user.lib.planning.user_system import HelperSystem, require_closed

TIMEOUT_SECONDS = 45
_MAX_SCRIPT_BYTES = 64 * 1024
_NOT_FOUND = 127
_ELF = "\x7fELF"
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_WITH_DEFAULT = re.compile(r"\$\{(\w+):?[-=]((?:\$\{\w+\}|[^{}])*)\}")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_RELATIVE_PATH = re.compile(r"(?<![\w$.{-])[\w.][\w./-]*")
_PATH_IN_SCRIPT = re.compile(r"""(?:~|\$\w+|\$\{\w+\})?"?/[^\s"'`;|&()<>]+""")


def run(
    label: str,
    line: str,
    settings: Iterable[str],
    variables: Mapping[str, str],
    projects: Iterable[str | None],
    starts: Iterable[str] = (),
) -> str:
    """Its output, which is not empty. No error quotes that, or the line.

    `starts` has the commands that it will find in its settings.
    """
    system = HelperSystem(variables, projects)
    try:
        # It could not read a new file in /tmp, once a run has written somewhere below that.
        with reporting_os_errors(), tempfile.TemporaryDirectory() as scratch:
            for path in settings:
                _check_file(system, path)
            for each in (line, *starts):
                _check_command(system, each)
            command = [system.system_program("sh"), "-c", line]
            environment = system.environment | {"TMPDIR": scratch}
            output = system.run(command, environment, seconds=TIMEOUT_SECONDS)
    except EnforcerError as error:
        raise EnforcerError(f"{label} was not run: {error}") from None
    except ValueError:
        raise EnforcerError(f"{label} is not a shell command; correct it") from None
    except subprocess.TimeoutExpired:
        raise EnforcerError(
            f"{label} gave no answer in {TIMEOUT_SECONDS} s, and cannot prompt; run it first"
        ) from None
    except subprocess.CalledProcessError as error:
        check = (
            "name it by its full path" if error.returncode == _NOT_FOUND else "run it to see why"
        )
        raise EnforcerError(
            f"{label} ended with status {error.returncode}; {check} (it starts in /, and "
            f"{system.reading_limit()})"
        ) from None
    if not output.strip():
        raise EnforcerError(
            f"{label} printed nothing; run it to see why ({system.reading_limit()})"
        )
    return output


def has_program(name: str, variables: Mapping[str, str], projects: Iterable[str | None]) -> bool:
    return bool(shutil.which(name, path=HelperSystem(variables, projects).environment["PATH"]))


def secret_files(
    line: str, variables: Mapping[str, str], secrets: Collection[str] | None
) -> set[str]:
    """The user's own files that the command names, less the programs that a run may need too.

    Any file that holds a secret counts, also if only a script among those names it. With None
    for `secrets`, as when the command has failed, any file of the user's may hold one.
    """
    searched = _searched(variables)
    known = [secret for secret in secrets or () if len(secret) >= SHORTEST_SECRET]
    found = set()
    for path in _named_files(line, variables):
        for each in _files_of(path, variables, searched):
            text = peek(each, _MAX_SCRIPT_BYTES)
            is_program = os.path.realpath(os.path.dirname(each)) in searched or text[:4] == _ELF
            is_suspect = (each == path or secrets is None) and not is_program and _is_own(each)
            if is_suspect or any(secret in text for secret in known):
                found.add(each)
    return found


def own_directories(line: str, variables: Mapping[str, str], files: Iterable[str]) -> set[str]:
    """Those that hold one of these files as a script's data, and only what the command names.

    A helper may save its key by replacing the file, which would take that file's own mask off.
    """
    searched, scripts = _searched(variables), set(_named_files(line, variables))
    named = {os.path.realpath(each) for s in scripts for each in _files_of(s, variables, searched)}
    data = (file for file in files if file not in scripts and not os.access(file, os.X_OK))
    found = set()
    for directory in {os.path.dirname(os.path.realpath(file)) for file in data} - searched:
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            if all(entry.path in named and entry.is_file() for entry in entries):
                found.add(directory)
    return found


def _files_of(script: str, variables: Mapping[str, str], searched: Collection[str]) -> set[str]:
    """It, and what it names. A relative name, as in `$(dirname $0)/key` or `$DIR/key`, is tried
    beside it, in the home, and in each directory that it names."""
    text = peek(script, _MAX_SCRIPT_BYTES)
    paths = _paths_in(text, variables)
    starts = {os.path.dirname(os.path.realpath(script)), variables.get("HOME", "/"), *paths}
    starts = set(map(os.path.realpath, filter(os.path.isdir, starts))) - {"/", *searched}
    names = set(_RELATIVE_PATH.findall(_COMMENT.sub("", text)))
    guessed = (f"{start}/{name}" for start in starts for name in names)
    return {script, *paths, *filter(_is_own, guessed)}


def _searched(variables: Mapping[str, str]) -> set[str]:
    return {os.path.realpath(entry) for entry in variables.get("PATH", "").split(":")}


def _check_command(system: HelperSystem, line: str) -> None:
    for path in _named_files(line, system.environment):
        _check_file(system, path)
        if (text := peek(path, _MAX_SCRIPT_BYTES))[:4] != _ELF:
            system.require_no_planted_link(_paths_in(text, system.environment))
    system.require_no_planted_link(_paths_in(line, system.environment))


def _check_file(system: HelperSystem, path: str) -> None:
    if system.is_the_projects(path):
        raise EnforcerError(f"{quoted(path)} is in the project; move it out")
    require_closed(path)
    if os.path.isfile(path) and os.access(path, os.X_OK):
        system.program(path)
    elif os.path.lexists(path):
        system.require_trusted([path])


def _is_own(path: str) -> bool:
    try:
        return os.path.isfile(path) and os.stat(path).st_uid == os.getuid()
    except OSError:
        return False


def _paths_in(script: str, variables: Mapping[str, str]) -> list[str]:
    script = _WITH_DEFAULT.sub(lambda use: variables.get(use[1]) or use[2], script)
    words = (word.replace('"', "") for word in _PATH_IN_SCRIPT.findall(script))
    return [*filter(os.path.isabs, (_expanded(word, variables) for word in words))]


def _named_files(line: str, variables: Mapping[str, str]) -> Iterator[str]:
    """By a full path, or as a program on PATH."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with contextlib.suppress(ValueError):  # the shell will complain
        for word in lexer:
            path = _expanded(re.sub(r"^[\w-]+=", "", word), variables)
            if "/" not in path:
                path = shutil.which(path, path=variables.get("PATH", "")) or ""
            if os.path.isabs(path) and os.path.isfile(path):
                yield path


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    word = re.sub(r"^~(?=/)", "$HOME", word)
    return _VARIABLE.sub(lambda name: variables.get(name[1] or name[2], ""), word)
