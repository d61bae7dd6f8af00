"""Makes seeded random file calls below the current directory, and prints how each one ends.

usage: random_calls.py CALLS SEED...    Each seed works in the directory of that name.

It avoids the two differences that docs/writes.md lists: the broker finds files by name, so a
descriptor that has lost its name is only written to, and directories stay searchable.
"""

import ctypes
import errno
import fcntl
import os
import random
import stat
import sys

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, AT_SYMLINK_FOLLOW = -100, 0x400
NAMES = ["a", "b", "c", "old", "file", "link"]
OPEN_FLAGS = [os.O_CREAT] * 6 + [os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW]


def is_reachable(descriptor):
    """It has the name that it was opened by, or it is open for writing and has no name at all."""
    if not os.readlink(f"/proc/self/fd/{descriptor}").endswith(" (deleted)"):
        return True
    is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    status = os.fstat(descriptor)
    return is_writable and stat.S_ISREG(status.st_mode) and not status.st_nlink


class Walker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.top = os.getcwd()
        self.directories = [os.open(".", os.O_RDONLY)]
        self.files = []
        self.said = []

    def say(self, *words):
        self.said += words
        return words[0] if len(words) == 1 else words

    def place(self, existing=0.7):
        """A directory descriptor or None, and a path from there, spelled in one of many ways."""
        if not os.stat(".").st_nlink:
            os.chdir(self.top)
        at = self.pick([None, None, self.pick(list(filter(is_reachable, self.directories)))])
        steps = []
        while True:
            try:
                listed = os.open("/".join(steps) or ".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=at)
            except OSError:
                break
            present = sorted(os.listdir(listed))
            os.close(listed)
            steps.append(self.pick(present if present and self.chance(existing) else NAMES))
            if self.chance(0.45) or len(steps) == 4:
                break
        path = "/".join(steps) or "a"
        if self.chance(0.25):
            first = path.partition("/")[0]
            odd = [f"{path}/", f"./{path}", f"{path}/.", f"{path}/a", f"{first}/../{path}"]
            base = "/proc/self/cwd" if at is None else f"/proc/self/fd/{at}"
            path = self.pick([*odd, f"{self.top}/{path}", f"{base}/{path}", f"{first}//b"])
        return self.say(at, path)

    def chance(self, share):
        return self.random.random() < share

    def mode(self, *more):
        return self.say(self.pick([0o755] * 4 + [0o700, 0o777, 0o1777, 0o555, *more]))

    def spelled(self):
        at, path = self.place()
        return path if at is None else os.path.join(f"/proc/self/fd/{at}", path)

    def held(self):
        return self.say(self.pick(list(filter(is_reachable, self.files + self.directories))))

    def target(self):
        return self.held() if self.chance(0.4) else self.spelled()

    def keep(self, kept, descriptor):
        kept.append(descriptor)
        if len(kept) > 5:
            os.close(kept.pop(1))

    def do_open(self):
        at, path = self.place(0.5)
        flags = self.pick([os.O_WRONLY, os.O_WRONLY, os.O_RDWR, os.O_RDONLY]) | os.O_NONBLOCK
        for flag in self.random.sample(OPEN_FLAGS, self.pick([0, 1, 2, 3])):
            flags |= flag
        descriptor = os.open(path, self.say(flags), self.mode(0o644, 0o200), dir_fd=at)
        self.keep(self.files, descriptor)
        kept_flags = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK
        return descriptor, fcntl.fcntl(descriptor, fcntl.F_GETFL) & kept_flags

    def do_tmpfile(self):
        at, path = self.place(1)
        flags = os.O_TMPFILE | os.O_RDWR | self.pick([0, 0, os.O_EXCL])
        self.keep(self.files, os.open(os.path.dirname(path) or ".", flags, 0o640, dir_fd=at))

    def do_write(self):
        return os.write(self.pick(self.files or self.directories), self.random.randbytes(3))

    def do_hold(self):
        at, path = self.place(1)
        flags = self.say(self.pick([os.O_RDONLY, os.O_PATH])) | os.O_DIRECTORY
        self.keep(self.directories, os.open(path, flags, dir_fd=at))

    def do_chdir(self):
        os.chdir(self.pick([lambda: self.top, self.target, self.spelled])())

    def do_umask(self):
        os.umask(self.pick([0o022, 0o077, 0]))

    def do_mkdir(self):
        at, path = self.place(0.4)
        os.mkdir(path, self.mode(), dir_fd=at)

    def do_mkfifo(self):
        at, path = self.place(0.4)
        os.mkfifo(path, dir_fd=at)

    def do_rmdir(self):
        at, path = self.place(0.9)
        os.rmdir(path, dir_fd=at)

    def do_unlink(self):
        at, path = self.place(0.9)
        os.unlink(path, dir_fd=at)

    def do_symlink(self):
        at, path = self.place(0.4)
        # Only downwards from the link or the top, so that no path leads out of the directory.
        os.symlink(self.say(self.pick([*NAMES, "old/a", "a/", f"{self.top}/b"])), path, dir_fd=at)

    def do_rename(self):
        self.between(libc.renameat2, self.place(0.95), self.pick([0, 0, 0, 1, 2]))

    def do_link(self):
        self.between(libc.linkat, self.place(0.95), self.pick([0, AT_SYMLINK_FOLLOW]))

    def do_link_held(self):
        self.between(libc.linkat, (None, f"/proc/self/fd/{self.held()}"), AT_SYMLINK_FOLLOW)

    def between(self, function, source, flags):
        ends = [(at or AT_FDCWD, path.encode()) for at, path in (source, self.place(0.5))]
        if function(*ends[0], *ends[1], self.say(flags)):
            code = ctypes.get_errno()
            # Which of these two a trailing slash gives depends on the kernel's version.
            if code == errno.ENOTEMPTY and any(path.endswith(b"/") for _, path in ends):
                code = errno.ENOTDIR
            raise OSError(code, "")

    def do_chmod(self):
        target = self.target()
        os.chmod(target, self.mode(0o644, 0o200) if os.path.isfile(target) else self.mode())

    def do_chown(self):
        try:
            os.chown(self.target(), self.say(self.pick([-1, os.getuid(), 1])), os.getgid())
        except OSError as error:  # rootless, another user's id is invalid
            raise OSError(errno.EPERM, "") if error.errno == errno.EINVAL else error from None

    def do_truncate(self):
        os.truncate(self.target(), self.pick([0, 2, 50]))

    def do_utime(self):
        target, seconds = self.target(), self.random.randrange(10**9)
        follow = isinstance(target, int) or self.chance(0.7)
        os.utime(target, (1, seconds), follow_symlinks=follow)
        return os.stat(target, follow_symlinks=follow).st_mtime

    def do_setxattr(self):
        flags = self.pick([0, 0, os.XATTR_CREATE, os.XATTR_REPLACE])
        os.setxattr(self.target(), "user.note", self.random.randbytes(2), flags)

    def do_removexattr(self):
        os.removexattr(self.target(), "user.note")

    def do_access(self):
        at, path = self.place(0.9)
        return os.access(path, os.W_OK | self.pick([0, os.R_OK, os.X_OK]), dir_fd=at)

    def do_stat(self):
        status = os.stat(self.target())
        return stat.filemode(status.st_mode), status.st_nlink, status.st_size


CALLS = [name for name in vars(Walker) if name.startswith("do_")]
CALLS += ["do_open", "do_mkdir", "do_rename"] * 3


def main(count, *seeds):
    start = os.getcwd()
    for seed in seeds:
        os.umask(0o022)
        os.makedirs(f"{start}/{seed}", exist_ok=True)
        os.chdir(f"{start}/{seed}")
        walker = Walker(seed)
        for step in range(int(count)):
            call, walker.said = walker.pick(CALLS), []
            try:
                outcome = "ok", getattr(walker, call)()
            except OSError as error:
                outcome = (errno.errorcode[error.errno],)
            print(seed, step, call, walker.said, *outcome)
        for descriptor in walker.files + walker.directories:
            os.close(descriptor)


if __name__ == "__main__":
    main(*sys.argv[1:])
