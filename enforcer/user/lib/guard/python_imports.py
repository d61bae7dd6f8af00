"""The files that would replace a hook's own program.

`python -m NAME` looks in the working directory first, for NAME and for all that it imports. Git
runs a hook at the top of the checkout, and pre-commit's hook starts that way.
"""

import re
import sys

from enforcer.user.lib.guard.gitfiles import HOOKS, MAX_BYTES

# The hook's Python may be older or newer than ours.
_OTHER_VERSIONS = """
    annotationlib compression distutils imp tomllib sre_compile sre_constants sre_parse
    _ast_unparse _blake2 _bootlocale _colorize _hmac _interpreters _opcode_metadata _py_warnings
    _pydatetime _pylong _pyrepl _sha2 _sha256 _sha512 _suggestions _sysconfig _types _typing _wmi
    _zstd _math_integer
"""
# Python up to 3.11 tries to import this from Jython, and its parents need no `__init__.py`.
_JYTHON = ("org", "org/python", "org/python/core")
STANDARD = frozenset(
    map(str.casefold, (*sys.stdlib_module_names, *_OTHER_VERSIONS.split(), *_JYTHON))
)
MAX_DEPTH = 3
_DEPENDENCIES = {"pre_commit": ("cfgv", "identify", "ukkonen", "yaml", "_yaml", "cython")}
_STARTED = re.compile(
    r"""(?i:python)[\w.]{0,20}["'},\s]{1,20}(?:-\w+\s+){0,5}?-(?:m["',\s]*(\w+)|c\b)"""
)
_MODULE_FILE = re.compile(r"(/__init__)?\.(pyc?|([\w-]+\.)?so)\Z")


def is_hook(path: str) -> bool:
    """pre-commit keeps the hook that it replaced, and runs it too."""
    return path.rpartition("/")[2].removesuffix(".legacy") in HOOKS


def started_by(script: bytes) -> set[str]:
    """The modules that it has Python look for there. Any one stands for the standard ones too."""
    names = {name or "os" for name in _STARTED.findall(script[:MAX_BYTES].decode("latin-1"))}
    return names.union(*(_DEPENDENCIES.get(name, ()) for name in names))


def module_of(path: str) -> str:
    """The path less its ending and any `__init__`. Empty if Python would not import it."""
    return path[: found.start()] if (found := _MODULE_FILE.search(path)) else ""
