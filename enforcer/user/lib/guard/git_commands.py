"""Guesses which files a command in git's settings runs."""

import os
import re
from collections.abc import Iterator
from itertools import accumulate

_COMMAND_KEY = re.compile(
    r"""core\.(fsmonitor|pager|editor|askpass|gitproxy)|sequence\.editor|pager\..+
    |interactive\.difffilter|diff\.(external|.+\.textconv)|filter\..+\.(clean|smudge|process)
    |merge\..+\.driver|((diff|merge)tool|browser|man)\..+\.path|remote\..+\.(upload|receive)pack
    |lfs\.(customtransfer\..+\.path|extension\..+\.(clean|smudge))|instaweb\.httpd
    |.+(cmd|command|program|helper|hook|tunnel|smtpserver)""",
    re.VERBOSE,
)
_HOME = re.compile(r"\$HOME\b|\$\{HOME\}")
# A shell expansion before a slash usually gives the checkout's top, where git runs the command.
_EXPANSION = re.compile(r"""(\$\([^)]*\)|`[^`]*`|\$\{[^}]*\}|\$\w+)(?=["']*/)""")
_QUOTED = re.compile(r"""(?<![^\s!=])(["'])(.+?)\1""")
_ESCAPED = re.compile(r"[^\s\\!]*(?:\\.[^\s\\]*)+")
_PREFIX = r"\w+=\S*|exec|env|command|time|nice|nohup|xargs|if|then|else|elif|while|until|do"
_COMMAND_WORD = re.compile(rf"""[!;&|{{(\n][\s"']*(?:(?:{_PREFIX})\s+)*([^\s"';&|<>()]+)""")
_OPERAND = r"[\s<]+[\w.~/][^\s;&|)]*"
_WITH_VALUE = r"[-+][a-z]*[oO]|-[IWXr]|--(?:rcfile|init-file|require|import|loader)"
# What follows `-c` is no file.
_INTERPRETED = re.compile(
    r"(?<![\w.-])(?:(?:ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|source)"
    rf"((?:\s+(?:(?:{_WITH_VALUE}){_OPERAND}|(?!-[a-z]*c\b)[-+][^\s;&|)]*))*(?:{_OPERAND})?)"
)
_MODULE = re.compile(r"(?<![\w.-])python[\d.]*(?:\s+-\w+)*?\s+-m\s*([\w.]+)")
_ENTERED = re.compile(r"(?<![\w./-])(?:cd|pushd)\s+([\w.~/][^\s;&|)]*)")
_WORD = re.compile(r"[^\s!;&|<>()=`]+")
_SCRIPT = re.compile(r"[^-%$][^%$]*(/[^%$]*|\.(sh|py|[cm]?js|pl|rb|awk|sed))|/[^%$]+")
# An alias also holds refs and pathspecs, so there a slash alone says too little.
_PLAIN_SCRIPT = re.compile(r"(\.\.?|~)?/[^%$]+|[^-%$][^%$]*\.(sh|py|[cm]?js|pl|rb)")


def is_command(key: str) -> bool:
    return _COMMAND_KEY.fullmatch(key) is not None


def programs(key: str, value: str) -> Iterator[str]:
    """The words of a command that could be files which it runs."""
    is_alias = key.startswith("alias.") or (key.endswith(".update") and value.startswith("!"))
    if is_alias or is_command(key):
        text = _EXPANSION.sub(".", _HOME.sub("~", value))
        words = [inner for _, inner in _QUOTED.findall(text)]
        words += [word.replace("\\", "") for word in _ESCAPED.findall(text)]
        unquoted = re.sub("[\"']", "", text)
        first, *rest = _WORD.findall(unquoted) or [""]
        words += [first, *rest] if "/" in first else rest  # otherwise PATH finds the first
        scripts = [*filter((_PLAIN_SCRIPT if is_alias else _SCRIPT).fullmatch, words)]
        given = " ".join(_INTERPRETED.findall(unquoted)).replace("<", " ").split()
        given = [word for word in given if not word.startswith(("-", "+"))]
        scripts += given
        if "python" in unquoted:
            scripts += [f"{word}/__main__.py" for word in given if not word.endswith(".py")]
            scripts += [file for name in _MODULE.findall(unquoted) for file in _imported(name)]
        if key.endswith((".program", ".path", ".askpass")) and "/" in value:
            scripts.append(value)  # no shell splits these
        if is_alias:
            scripts += filter(_SCRIPT.fullmatch, _COMMAND_WORD.findall(text))
        entered = _ENTERED.findall(unquoted)
        for directory in dict.fromkeys(["", *entered, *accumulate(entered, _joined)]):
            yield from (_joined(directory, script) for script in scripts)


def in_command(command: str) -> Iterator[str]:
    """The same for any shell command."""
    return programs("alias.any", f"!{command}")


def _imported(module: str) -> Iterator[str]:
    """Python looks in the working directory first."""
    for step in accumulate(module.split("."), os.path.join):
        yield from (f"{step}.py", f"{step}/__init__.py", f"{step}/__main__.py")


def _joined(directory: str, path: str) -> str:
    return path if path.startswith("~") else os.path.join(directory, path)
