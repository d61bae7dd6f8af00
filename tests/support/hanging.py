"""Real file systems that stop answering when a test says so."""

import errno
import os
import select
import stat
import struct
import subprocess
import threading

from enforcer.kernel.libc import call

LOOKUP, FORGET, GETATTR, SETATTR, OPEN, WRITE, STATFS, RELEASE = 1, 2, 3, 4, 14, 16, 17, 18
FLUSH, INIT, OPENDIR, READDIR, RELEASEDIR, CREATE, INTERRUPT = 25, 26, 27, 28, 29, 35, 36
_BATCH_FORGET = 42
_HEADER = struct.Struct("IIQQ16x")
_ROOT = 1
_DIRECT_IO = 1
_MNT_DETACH = 2


class Fuse:
    """One directory of files that can be made and appended to. The kernel caches none of it.

    Once the server has read a request, not even SIGKILL ends the caller's wait for the answer.
    """

    def __init__(self, path, uid):
        self.path, self.uid = path, uid
        self.files = {}
        self.withheld = []
        self._hangs = lambda _: False
        self._lock = threading.Lock()
        self._device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
        self._stopped, self._stop = os.pipe()
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other"
        call("mount", b"test", bytes(path), b"fuse", 0, options.encode())
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def hang(self, *only):
        self._hangs = lambda operation: not only or operation in only

    def recover(self):
        with self._lock:
            self._hangs = lambda _: False
            while self.withheld:
                self._answer(self.withheld.pop(0))

    def names(self):
        return sorted(self.files)

    def close(self):
        os.close(self._stop)
        self._thread.join()
        os.close(self._stopped)
        os.close(self._device)
        call("umount2", bytes(self.path), _MNT_DETACH)

    def _serve(self):
        while self._stopped not in select.select([self._device, self._stopped], [], [])[0]:
            try:
                request = os.read(self._device, 2**20 + 4096)
            except (BlockingIOError, FileNotFoundError):
                continue
            operation = _HEADER.unpack_from(request)[1]
            with self._lock:
                if operation in (FORGET, _BATCH_FORGET, INTERRUPT):
                    continue
                self.withheld.append(request) if self._hangs(operation) else self._answer(request)

    def _answer(self, request):
        _, operation, unique, node = _HEADER.unpack_from(request)
        reply = self._reply(operation, node, request[_HEADER.size :])
        error, body = (-reply, b"") if isinstance(reply, int) else (0, reply)
        os.write(self._device, struct.pack("IiQ", 16 + len(body), error, unique) + body)

    def _reply(self, operation, node, body):
        opened = struct.pack("QI4x", 0, _DIRECT_IO)
        if operation == INIT:
            return struct.pack("4I2HI40x", 7, 31, 0, 0, 0, 0, 65536)
        if operation == LOOKUP:
            name = body.rstrip(b"\0").decode()
            return self._entry(name) if name in self.files else errno.ENOENT
        if operation == CREATE:
            name = body[16:].rstrip(b"\0").decode()
            self.files[name] = b""
            return self._entry(name) + opened
        if operation == WRITE:
            self.files[list(self.files)[node - _ROOT - 1]] += body[40:]
            return struct.pack("I4x", len(body) - 40)
        if operation in (GETATTR, SETATTR):
            return bytes(16) + self._attributes(node)
        fixed = {OPEN: opened, OPENDIR: bytes(16), STATFS: bytes(80)}
        fixed |= dict.fromkeys((READDIR, FLUSH, RELEASE, RELEASEDIR), b"")
        return fixed.get(operation, errno.ENOSYS)

    def _entry(self, name):
        node = _ROOT + 1 + list(self.files).index(name)
        return struct.pack("Q32x", node) + self._attributes(node)

    def _attributes(self, node):
        mode = stat.S_IFDIR | 0o755 if node == _ROOT else stat.S_IFREG | 0o644
        size = 0 if node == _ROOT else len(list(self.files.values())[node - _ROOT - 1])
        return struct.pack("2Q44x4I12x", node, size, mode, 1, self.uid, self.uid)


class Freezable:
    """An ext4 of its own. Frozen, it can be read, and a change waits even through a SIGKILL."""

    def __init__(self, path, uid, image):
        self.path = path
        subprocess.run(["truncate", "-s", "8M", image], check=True)
        subprocess.run(["mkfs.ext4", "-q", "-E", f"root_owner={uid}:{uid}", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, path], check=True)
        (path / "lost+found").rmdir()

    def hang(self):
        subprocess.run(["fsfreeze", "--freeze", self.path], check=True)

    def recover(self):
        subprocess.run(["fsfreeze", "--unfreeze", self.path], stderr=subprocess.DEVNULL)

    def names(self):
        return sorted(os.listdir(self.path))

    def close(self):
        self.recover()
        call("umount2", bytes(self.path), _MNT_DETACH)
