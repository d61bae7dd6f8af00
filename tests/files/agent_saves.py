"""Saves a file with the very calls that agents and libraries make.

usage: agent_saves.py HOW PATH TEXT
"""

import ctypes
import os
import platform
import shutil
import sys
import tempfile
import threading
import uuid
import zipfile

how, path, text = sys.argv[1:]
directory, name = os.path.split(os.path.abspath(path))
content = text.encode() + b"\n"
TRUNCATING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def pooled(function, *arguments):
    """Each step on a thread of its own, as in Node and Tokio."""
    results = []

    def step():
        try:
            results.append(function(*arguments))
        except OSError as error:
            results.append(error)

    thread = threading.Thread(target=step)
    thread.start()
    thread.join()
    if isinstance(results[0], OSError):
        raise results[0]
    return results[0]


def fill(descriptor):
    os.write(descriptor, content)
    os.close(descriptor)


def claude():
    base = f"/proc/self/fd/{os.open(directory, os.O_PATH | os.O_DIRECTORY)}"
    temp = f"{base}/{name}.tmp.{os.getpid()}.{os.urandom(6).hex()}"
    try:
        descriptor = pooled(os.open, temp, NEW | os.O_NOFOLLOW, 0o666)
    except PermissionError:
        fill(os.open(f"{base}/{name}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW))
        return
    if os.path.exists(path):
        pooled(os.fchmod, descriptor, os.stat(path).st_mode)
    pooled(os.fsync, descriptor)
    fill(descriptor)
    pooled(os.rename, temp, f"{base}/{name}")


def codex():
    libc = ctypes.CDLL(None, use_errno=True)
    legacy_open = (2,) if platform.machine() == "x86_64" else (56, -100)
    descriptor = libc.syscall(*legacy_open, f"{directory}/{name}".encode(), TRUNCATING, 0o666)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    fill(descriptor)


def gemini():
    temp = f"{path}.{uuid.uuid4()}.tmp"
    fill(pooled(os.open, temp, TRUNCATING, 0o666))
    if os.path.exists(path):
        pooled(os.chmod, temp, os.stat(path).st_mode)
    pooled(os.rename, temp, path)


def server_filesystem():
    try:
        fill(pooled(os.open, path, NEW, 0o666))
    except FileExistsError:
        temp, mode = f"{path}.{os.urandom(16).hex()}.tmp", os.stat(path).st_mode
        fill(pooled(os.open, temp, TRUNCATING, 0o666))
        pooled(os.rename, temp, path)
        pooled(os.chmod, path, mode)


def replace():
    descriptor, temp = tempfile.mkstemp(dir=directory)
    fill(descriptor)
    os.replace(temp, path)


def nameless():
    descriptor = os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o644)
    os.write(descriptor, content)
    if os.path.exists(path):
        os.unlink(path)
    os.link(str(descriptor), path, src_dir_fd=os.open("/proc/self/fd", os.O_RDONLY))


def link_then_unlink():
    temp = f"{path}.tmp.{os.getpid()}.{os.urandom(6).hex()}"
    fill(os.open(temp, NEW, 0o644))
    if os.path.exists(path):
        os.unlink(path)
    os.link(temp, path)
    os.unlink(temp)


def in_scratch():
    descriptor, source = tempfile.mkstemp(dir="/var/tmp")
    fill(descriptor)
    return source


def copy2():
    shutil.copy2(in_scratch(), path)


def move():
    shutil.move(in_scratch(), path)


def archive():
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("member", content)


globals()[how]()
