"""Runs one of the user's programs outside the sandbox, where no file of a run's can take part.

What a program loads cannot be listed in full: a wrapper starts another, a setting names a module.
So the kernel lets it read nothing where a run could ever write, except what has been checked.
"""

import contextlib
import glob
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from enforcer.kernel import landlock, process
from enforcer.paths import lineage, overlaps
from enforcer.seccomp import filters
from enforcer.user.lib.writelog import lookup, store

TIMEOUT_SECONDS = 20
HELPER_SECONDS = 5
_MAX_ANSWER = 64 * 1024


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    checked: Collection[str],
    projects: Collection[str],
) -> str:
    """Its standard output. It has no network, and can write only in TMPDIR."""
    readable = _readable(checked, projects, lookup.current().places())

    def in_thread(scratch: str) -> str:
        process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
        landlock.confine(readable, writable=[scratch, os.devnull])
        filters.confine(filters.without_network())
        return subprocess.run(
            command,
            cwd="/",
            env={**environment, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout

    # The restrictions stay with the thread, which ends here.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        return thread.submit(in_thread, environment.get("TMPDIR", scratch)).result()


def run_helper(
    command: Sequence[str],
    environment: Mapping[str, str],
    checked: Collection[str],
    projects: Collection[str],
    given: bytes = b"",
    seconds: float = HELPER_SECONDS,
) -> bytes:
    """Like `run`, for a credential helper. That may call a keyring, and renew and save a token.

    It has no terminal to prompt at. Raises SubprocessError, with nothing that the helper printed.
    """
    log, closed = lookup.current(), [*projects, *store.states()]
    trusted = [path for path in log.trusted_paths() if not overlaps(path, closed)]
    readable = [*_readable(checked, projects, log.untrusted_places()), *trusted]
    # A link there could lead to a run's command line. Not always, since .NET needs /proc/self.
    if "/proc" in readable and reached_settings(environment.get("HOME", "/")):
        readable.remove("/proc")
        readable += glob.glob("/proc/[a-z]*")

    def start() -> subprocess.Popen[bytes]:
        process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
        landlock.read_only_below(readable)
        return subprocess.Popen(
            command,
            cwd="/",
            env=environment,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    with ThreadPoolExecutor(1) as thread, thread.submit(start).result() as child:
        assert child.stdin and child.stdout
        with contextlib.suppress(BrokenPipeError), child.stdin:
            child.stdin.write(given)
        try:
            if status := child.wait(seconds):
                raise subprocess.CalledProcessError(status, command)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        # Not to the pipe's end, which an agent that the helper has started may hold open.
        os.set_blocking(child.stdout.fileno(), False)
        return child.stdout.read(_MAX_ANSWER) or b""


def reached_settings(home: str) -> list[str]:
    """Where a run could write, and programs look for settings and modules unasked."""
    patterns = (f"{glob.escape(home)}/{names}" for names in (".*", ".config/*"))
    settings = [os.path.realpath(path) for each in patterns for path in glob.glob(each)]
    hidden = f"{os.path.realpath(home)}/."
    log = lookup.current()
    return sorted(
        place
        for place in log.untrusted_places()
        if place.startswith(hidden) or overlaps(place, (*settings, hidden))
        if os.path.lexists(place) or log.is_open(place)
    )


def _readable(
    checked: Collection[str], projects: Collection[str], places: Collection[str]
) -> list[str]:
    # The state holds runs' caches, histories and journals, to which a run's link could lead.
    exposed = {*places, *projects, *store.states()}
    return [*_all_but(exposed), sys.prefix, sys.base_prefix, *map(os.path.realpath, checked)]


def _all_but(places: Collection[str]) -> Iterator[str]:
    """Like `hiding.all_except` from the top, but a directory that cannot be listed is left out."""
    on_the_way = {"/", *(step for place in places for step in lineage(place))}
    for directory in on_the_way - {step for step in on_the_way if _is_in(step, places)}:
        with contextlib.suppress(OSError), os.scandir(directory) as entries:
            yield from (e.path for e in entries if e.path not in on_the_way and not e.is_symlink())


def _is_in(path: str, places: Collection[str]) -> bool:
    return any(step in places for step in (*lineage(path), "/"))
