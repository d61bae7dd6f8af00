"""Small file systems, for tests that fill one."""

import contextlib
import os
import subprocess

from tests.support.people import Daemon


@contextlib.contextmanager
def small_disk(path, options):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@contextlib.contextmanager
def daemon_on_small_disk(directory, size):
    daemon = Daemon(directory)
    with small_disk(daemon.state, f"size={size},mode=755"):
        daemon.start()
        try:
            yield daemon
        finally:
            daemon.stop()


def free_bytes(directory):
    space = os.statvfs(directory)
    return space.f_bavail * space.f_frsize


def fill(directory):
    with contextlib.suppress(OSError), open(directory / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))
    return directory / "filler"
