"""Puts the gateway under its syscall filter, after which it can load nothing from a disk."""

import codecs
import importlib
import os
import resource
from collections.abc import Coroutine
from functools import cache

import uvloop

from enforcer.integrations.registry import LOADED_ON_FIRST_USE, all_schemas
from enforcer.kernel.files import reopening_path
from enforcer.kernel.seccomp import load_filter
from enforcer.preload import shelve
from enforcer.seccomp import filters
from enforcer.seccomp.gateway_policy import ALLOWED, CERTIFICATE_DESCRIPTOR, RULES
from enforcer.user.gateway.certificates import CertificateAuthority

_STDOUT, _STDERR = 1, 2
# Python imports a codec on first use. `json` picks among the UTF ones by a document's first bytes.
_CODECS = """
    ascii idna latin-1 punycode raw-unicode-escape unicode-escape
    utf-8-sig utf-16 utf-16-be utf-16-le utf-32 utf-32-be utf-32-le
""".split()  # noqa: SIM905


@cache
def prepare() -> filters.Filters:
    """Load all that the gateway would otherwise load late, and compile its filter."""
    for name in _CODECS:
        codecs.lookup(name)
    importlib.import_module("array")  # native code, which idna's tables need
    shelve("idna.uts46data", *LOADED_ON_FIRST_USE)
    all_schemas()
    # This authority is thrown away. OpenSSL reseeds after a fork, so each run's key is its own.
    CertificateAuthority().issue(("localhost", "127.0.0.1"))
    return filters.compile_policy(ALLOWED, RULES)


def run(work: Coroutine[object, object, None]) -> None:
    """Confine this process for good, then do the work. Needs no_new_privs and a single thread."""
    names, exceptions = prepare()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _replace_standard_streams()
    # In two steps. The loop must find io_uring gone when it is made, but needs fstat to start.
    load_filter(exceptions)

    async def confined() -> None:
        load_filter(names)
        await work

    uvloop.new_event_loop().run_until_complete(confined())


def _replace_standard_streams() -> None:
    """A terminal would yield keystrokes, and the log's datagram socket could send to any path."""
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), CERTIFICATE_DESCRIPTOR)
        os.dup2(nothing.fileno(), _STDOUT)  # read-only, so that the log falls back on stderr
    if os.isatty(_STDERR):
        try:
            write_only = os.open(reopening_path(_STDERR), os.O_WRONLY | os.O_NOCTTY)
        except OSError:  # another user's terminal
            write_only = os.open(os.devnull, os.O_WRONLY)
        os.dup2(write_only, _STDERR)
        os.close(write_only)
