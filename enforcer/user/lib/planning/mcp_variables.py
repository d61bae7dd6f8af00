"""The variables of an MCP server that has secrets or grants, which could lead it to a run's code.

Any tool may have a variable that names code, so they are judged by their values' shapes.
"""

import os
import re
from collections.abc import Callable, Iterator

# Where programs and interpreters look for code.
SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")
# A directory that one of these names is code, and not a place to work in.
NAMING_CODE = (
    *("NODE_OPTIONS", "RUBYOPT", "RUBYLIB", "GEM_HOME", "GEM_PATH", "BUNDLE_GEMFILE", "PERL5LIB"),
    *("CLASSPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT"),
)
# Git fails if one of its numbered settings is missing.
_ALWAYS_KEPT = re.compile(r"HOME|PWD|TMPDIR|GIT_CONFIG_(?:COUNT|KEY_\d+|VALUE_\d+)")
_OWN_JAVA_OPTION = re.compile(r"-Djavax\.net\.ssl\.trustStore=\S+$")
_WORD_OR_URL = re.compile(r"\w[\w.@+:'-]*|(?:[\w-]+=)?https?://\S+")
_PLAIN_PATHS = re.compile(r"[\w./:@+-]+")
_PATH_AMONG_WORDS = re.compile(
    r"""(?:^|[\s=:,;]|file://|(?<!\S)-[A-Za-z])(/(?!/)[^\s=:,;"']+)|["'](/[^"']+)["']"""
)


def inherited(name: str, value: str, is_safe: Callable[[str], bool]) -> str | None:
    """What it gets of one of the run's variables. `is_safe` judges a list of absolute paths."""
    if _ALWAYS_KEPT.fullmatch(name):
        return value
    if name == "JAVA_TOOL_OPTIONS":
        return own[0] if (own := _OWN_JAVA_OPTION.search(value)) else None
    if os.path.isabs(value):
        is_path = _PLAIN_PATHS.fullmatch(value) or os.path.exists(value)  # and not a command
        return value if is_path and is_safe(value) else None
    is_plain = all(map(_WORD_OR_URL.fullmatch, value.replace(",", " ").split()))
    return value if is_plain and name not in NAMING_CODE else None


def paths_in(text: str) -> Iterator[str]:
    """What may be an absolute path: all of it, an option's value, or an item of a list."""
    if os.path.isabs(text):
        yield text
    yield from (bare or in_quotes for bare, in_quotes in _PATH_AMONG_WORDS.findall(text))
