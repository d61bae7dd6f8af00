"""Calls openat2 and prints what came of it. Runs bare and in a run; tests import it there too."""

import ctypes
import errno
import fcntl
import os
import random
import stat
import struct
import sys

NO_XDEV, NO_MAGICLINKS, NO_SYMLINKS, BENEATH, IN_ROOT, CACHED = (1 << bit for bit in range(6))
CWD = -100
ONLY_REGULAR = 1 << 32  # older kernels give EINVAL
libc = ctypes.CDLL(None, use_errno=True)

LINKS = {
    "to-file": "dir/file",
    "to-dir": "dir",
    "slashed": "dir/",
    "dangling": "dir/new",
    "loop": "loop",
    "rooted": "/dir",
    "dir/up": "..",
    "dir/out": "../..",
    "dir/sub/back": "../../file",
}
NAMES = [
    *("dir", "dir", "dir", "sub", "file", "file", "new", "closed", "secret", "..", "..", "."),
    *(os.path.basename(name) for name in LINKS),
]
READS = [0, 0, os.O_DIRECTORY, os.O_NONBLOCK, os.O_PATH | os.O_DIRECTORY]
WRITES = [
    os.O_WRONLY | os.O_APPEND,
    os.O_RDWR | os.O_TRUNC,
    os.O_RDONLY | os.O_CREAT,
    os.O_WRONLY | os.O_CREAT,
    os.O_WRONLY | os.O_CREAT | os.O_EXCL,
    os.O_RDWR | os.O_TMPFILE,
]


def raw(directory, path, how, size):
    descriptor = libc.syscall(437, directory, path, how, ctypes.c_size_t(size))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "openat2")
    return descriptor


def openat2(path, flags=0, resolve=0, directory=CWD, mode=0):
    for _ in range(10_000):
        try:
            return raw(directory, os.fsencode(path), struct.pack("QQQ", flags, mode, resolve), 24)
        except BlockingIOError as error:
            # A rename or a mount anywhere on the machine makes a scoped `..` ask for a retry.
            if not resolve & (BENEATH | IN_ROOT):
                raise
            last = error
    raise last


def outcome(function, *arguments, **options):
    try:
        descriptor = function(*arguments, **options)
    except OSError as error:
        return errno.errorcode.get(error.errno, str(error.errno))
    status = os.fstat(descriptor)
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK)
    name = os.readlink(f"/proc/self/fd/{descriptor}").replace(f"/{os.getpid()}/", "/PID/")
    name = name.partition(":[")[0] if status.st_nlink else "nameless"
    described = f"ok {name} {stat.filemode(status.st_mode)} {flags}"
    described += f" {os.get_inheritable(descriptor)}"
    if stat.S_ISREG(status.st_mode) and flags & os.O_ACCMODE:
        os.write(descriptor, b"+")
    os.close(descriptor)
    return described


def random_paths(seed, calls, reads):
    """The tree lies so deep that no path climbs out of the project."""
    chance = random.Random(seed)
    top = f"seed{seed}" + "/down" * 8
    os.makedirs(f"{top}/dir/sub")
    os.mkdir(f"{top}/closed", 0o600)
    for name, mode in (("file", 0o644), ("dir/file", 0o444), ("secret", 0o200)):
        os.close(os.open(f"{top}/{name}", os.O_CREAT, mode))
    for name, target in LINKS.items():
        os.symlink(target, f"{top}/{name}")
    starts = [os.open(f"{top}/{name}", os.O_PATH) for name in (".", ".", ".", "dir", "file")]
    for _ in range(calls):
        path = "/".join(chance.choices(NAMES, k=chance.choice((1, 1, 2, 2, 3, 4))))
        path += chance.choice(("", "", "", "", "/"))
        flags = chance.choice(chance.choice((reads, WRITES)))
        flags |= chance.choice((0, 0, os.O_NOFOLLOW)) | chance.choice((0, os.O_CLOEXEC))
        flags |= ONLY_REGULAR if chance.random() < 0.1 else 0
        resolve = chance.choice((0, BENEATH, IN_ROOT))
        resolve |= chance.choice((0, 0, 0, NO_SYMLINKS, NO_MAGICLINKS, NO_XDEV))
        if resolve & (BENEATH | IN_ROOT):
            path = chance.choice(("", "", "", "/")) + path
        elif "rooted" in path:
            continue  # the real root is not the same in a run
        mode = chance.choice((0o666, 0o700)) if flags & (os.O_CREAT | 0o20000000) else 0
        start = chance.choice(starts)
        print(path, oct(flags), resolve, outcome(openat2, path, flags, resolve, start, mode))


def proc_and_devices():
    held = os.open("held", os.O_RDWR | os.O_CREAT, 0o644)
    pipe, into_pipe = os.pipe()
    own = ("status", "cwd", "cwd/held", "exe", "ns/net", f"fd/{held}", f"fd/{pipe}", "fd/999")
    paths = [f"proc/self/{name}" for name in own]
    paths += [f"proc/self/root{os.getcwd()}/held", "proc/thread-self/comm", "proc/mounts"]
    paths += ["proc/cpuinfo", "dev/null", "dev/tty", f"dev/fd/{held}", "../../usr/bin/env"]
    root = os.open("/", os.O_PATH)
    for path in paths:
        for resolve in (0, NO_MAGICLINKS, NO_SYMLINKS, BENEATH, IN_ROOT):
            print(path, resolve, outcome(openat2, path, 0, resolve, root))
        print(path, outcome(openat2, "/" + path, os.O_NOFOLLOW))
    for path in (f"/dev/fd/{held}", "/proc/self/cwd/made", "/dev/null", f"/dev/fd/{into_pipe}"):
        for resolve in (0, NO_MAGICLINKS, NO_XDEV):
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            print(path, resolve, outcome(openat2, path, flags, resolve, mode=0o644))
    for path in ("dev", "dev/null", "proc", "usr/bin/env", "etc/passwd", "tmp", os.getcwd()[1:]):
        print(path, outcome(openat2, path, 0, NO_XDEV, root).split()[0])
    os.symlink(os.path.abspath("held"), "absolute")
    for path in ("absolute", "../project/absolute", os.path.abspath("absolute")):
        print(path, outcome(openat2, path, 0, NO_XDEV))
    process = os.open("/proc/self", os.O_PATH)
    for path in ("status", "cwd", "../self/status", "../.."):
        print(path, outcome(openat2, path, 0, NO_XDEV, process))


def bad_arguments():
    plain = struct.pack("QQQ", 0, 0, 0)
    for how, size in (
        (plain, 23),
        (None, 24),
        (plain + bytes(8), 32),
        (plain + b"\1", 25),
        (plain, 1 << 20),
        (struct.pack("QQQ", 1 << 60, 0, 0), 24),
        (struct.pack("QQQ", 0, 0o644, 0), 24),
        (struct.pack("QQQ", os.O_CREAT, 0o10000, 0), 24),
        (struct.pack("QQQ", os.O_PATH | os.O_RDWR, 0, 0), 24),
        (struct.pack("QQQ", os.O_TMPFILE, 0, 0), 24),
        (struct.pack("QQQ", 0, 0, 1 << 30), 24),
        (struct.pack("QQQ", 0, 0, BENEATH | IN_ROOT), 24),
        (struct.pack("QQQ", os.O_CREAT, 0, CACHED), 24),
    ):
        print(how, size, outcome(raw, CWD, b".", how, size))
    for directory, path in ((CWD, None), (CWD, b""), (999, b"a"), (-1, b"/usr"), (CWD, b"a" * 256)):
        print(directory, path, outcome(raw, directory, path, plain, 24))
    for count in range(42):
        os.symlink(f"chain{count - 1}" if count else ".", f"chain{count}")
    print([outcome(openat2, f"chain{count}") for count in (38, 39, 40)])
    os.mkdir("gone")
    gone = os.open("gone", os.O_PATH)
    os.rmdir("gone")
    print([outcome(openat2, path, os.O_CREAT, 0, gone, 0o644) for path in ("a", "../beside")])


if __name__ == "__main__":
    bad_arguments()
    proc_and_devices()
    has_landlock = libc.syscall(444, None, ctypes.c_size_t(0), 1) >= 3
    for seed in sys.argv[2:]:
        random_paths(int(seed), int(sys.argv[1]), READS + [os.O_PATH] * has_landlock)
