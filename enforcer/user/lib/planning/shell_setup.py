"""Gives a run's shells what they can have of the user's start-up files, which often hold tokens.

The files are read as data. All that the run gets of them is names, and aliases of a plain shape.
"""

import os
import re
import shlex
from collections.abc import Iterator

from enforcer.config.files import peek
from enforcer.errors import EnforcerError
from enforcer.protocol.plan import Plan
from enforcer.user.lib.planning import run_sight
from enforcer.user.lib.planning.offers import PATH, patterns_of
from enforcer.user.lib.planning.provenance import trusted_file
from enforcer.user.lib.planning.shell_words import one_assignment_per_line

MAX_BYTES = 256 * 1024  # of one file
_START_UP_FILES = (".bashrc", ".zshrc")
# These count where a start-up file mentions them.
_INCLUDED_FILES = (".bash_aliases", ".zsh_aliases", ".aliases", ".bash_functions", ".functions")
_LOGIN_FILES = (".bash_profile", ".bash_login", ".profile")
# Debian's /etc/profile resets PATH, and counts on the user's own files to build it up again.
_KEEP_PATH = rb"""_path=$(tr '\0' '\n' </proc/$$/environ | sed -n 's/^PATH=//p')
PATH=${_path:+$_path:}$PATH
unset _path
"""
_ALIAS = re.compile(
    r"""^alias ([\w.][\w.-]*)=(?:(?:'([^'\n]*)'|"([^"\n]*)")(?![^\s;])|(\S*))""", re.M | re.A
)
_FUNCTION = re.compile(r"^(?:function +([A-Za-z][\w-]*)|([A-Za-z][\w-]*) *\(\))", re.M | re.A)
# A program, its subcommands, then options. No option has a value, which might be a password.
_PLAIN_COMMAND = re.compile(
    r"[\w./+-]{1,64}(?: -m)?(?: [a-z][a-z-]{0,15}){0,2}"
    r"(?: -[A-Za-z]{1,4}| --[a-z-]{1,32}(?:=(?:auto|always|never))?)*",
    re.ASCII,
)
_SOURCED = re.compile(r"""^[^#\n]*(?:\.|source) +["']?([^\s"';]+)""", re.MULTILINE)
_VARIABLE = re.compile(r"^~|\$\{?(\w+)\}?")
# Version managers that are shell functions. PATH has the user's version already.
_LOADERS = {"nvm.sh": " --no-use", "conda.sh": "", "chruby.sh": ""}


def apply(plan: Plan) -> Plan:
    files = {"/etc/profile.d/zz-enforcer.sh": _KEEP_PATH} if os.path.isdir("/etc/profile.d") else {}
    for name in _START_UP_FILES:
        if _is_free(plan, path := f"{plan.home}/{name}") and (text := _script(plan, name)):
            files[path] = os.fsencode(text)
    bashrc, profile = f"{plan.home}/.bashrc", f"{plan.home}/.profile"
    login = next(filter(None, (_read(plan, name) for name in _LOGIN_FILES)), "")
    is_wanted = ".bashrc" in login and (bashrc in files or _can_load(plan, bashrc))
    if is_wanted and _is_free(plan, profile):
        files[profile] = b'[ -z "${BASH_VERSION-}" ] || shopt -qo posix || . ~/.bashrc\n'
    return run_sight.extended(plan, files, {}, [])


def _script(plan: Plan, start_up_file: str) -> str:
    main = _read(plan, start_up_file)
    texts = {name: _read(plan, name) for name in _INCLUDED_FILES if name in main}
    lines: list[str] = []
    aliases: dict[str, str] = {}
    missing: dict[str, str] = {}  # a command -> the file that defines it
    for name, text in {start_up_file: main, **texts}.items():
        if not text:
            continue
        if _can_load(plan, path := f"{plan.home}/{name}"):
            lines.append(f". {shlex.quote(path)}")
            continue
        lines += _loaders(plan, text)
        missing |= {keyword or plain: name for keyword, plain in _FUNCTION.findall(text)}
        for alias, *spellings in _ALIAS.findall(one_assignment_per_line(text)):
            if _PLAIN_COMMAND.fullmatch(command := "".join(spellings)):
                aliases[alias] = command
            else:
                aliases.pop(alias, None)
                missing[alias] = name
    lines += (_explanation(command, name) for command, name in missing.items())
    lines += (f"alias {alias}='{command}'" for alias, command in aliases.items())
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))


def _explanation(command: str, name: str) -> str:
    """A function that fails and says why. It shadows no program."""
    text = (
        f"enforcer: {command} is defined in ~/{name}, which this run does not see; "
        f"to show that file and any token in it, add --grant 'read ~/{name}'"
    )
    body = f'echo "{text}" >&2; return 127'
    return f"command -v {command} >/dev/null || function {command} {{ {body}; }}"


def _loaders(plan: Plan, text: str) -> Iterator[str]:
    for word in _SOURCED.findall(text):
        if (options := _LOADERS.get(os.path.basename(word))) is not None:
            path = _VARIABLE.sub(lambda found: plan.environment.get(found[1] or "HOME", ""), word)
            if os.path.isabs(path) and os.path.isfile(path) and _can_load(plan, path):
                yield f". {shlex.quote(path)}{options}"


def _read(plan: Plan, name: str) -> str:
    path = f"{plan.home}/{name}"
    if not os.path.isfile(path) or run_sight.is_hidden(plan, path) or not _is_users_own(path):
        return ""
    return peek(path, MAX_BYTES).removeprefix("\ufeff")


def _can_load(plan: Plan, path: str) -> bool:
    """An MCP server's shell reads our files too, so they load nothing that a run can write."""
    is_writable = _is_writable(plan, os.path.realpath(path))
    return run_sight.can_read(plan, path) and _is_users_own(path) and not is_writable


def _is_users_own(path: str) -> bool:
    try:
        return bool(trusted_file(path))
    except EnforcerError:
        return False


def _is_writable(plan: Plan, path: str) -> bool:
    return any(PATH.covers(pattern, path) for pattern in patterns_of(plan.offers, "write"))


def _is_free(plan: Plan, path: str) -> bool:
    is_taken = path in plan.view.files or run_sight.shows_name(plan, path)
    return not is_taken and not _is_writable(plan, path)
