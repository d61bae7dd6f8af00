"""Refuses a build of Python that lacks what the daemon's processes need, before any is started.

A build has only what the C library and the kernel headers had where it was compiled. For what
common builds leave out, `kernel/` has wrappers of its own, and ruff bans the standard names.
"""

import sys
from importlib import import_module
from importlib.util import find_spec

from enforcer.errors import EnforcerError
from enforcer.text import quoted

# Each is left out of a build for which its library's headers were not installed.
_MODULES = ("_ctypes", "_ssl", "zlib")
_NAMES = {
    "os": (
        "O_PATH",
        "O_TMPFILE",
        "SEEK_DATA",
        "eventfd",
        "getxattr",
        "sched_setaffinity",
        "splice",
    ),
    "fcntl": ("F_OFD_SETLK", "F_SETPIPE_SZ"),
    "resource": ("prlimit",),
    "time": ("CLOCK_BOOTTIME",),
}


def require_usable() -> None:
    if fault := _fault():
        raise EnforcerError(
            f"{quoted(sys.executable)} {fault}\n"
            "install enforcer with another Python, such as your system's or a recent conda build"
        )


def _fault() -> str | None:
    if sys.implementation.name != "cpython":
        return "is not CPython"
    if "t" in sys.abiflags:
        return "is a free-threaded build, and the broker's threads rely on the interpreter's lock"
    missing = [module for module in _MODULES if not find_spec(module)]
    for module, names in _NAMES.items():
        missing += [
            f"{module}.{name}" for name in names if not hasattr(import_module(module), name)
        ]
    if missing:
        return f"was built without {', '.join(missing)}"
    try:
        import_module("enforcer.kernel.libc")
    except (ImportError, OSError, AttributeError) as error:
        return f"cannot call the C library, as a static build cannot ({error})"
    return None
