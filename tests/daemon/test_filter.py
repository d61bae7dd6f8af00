"""Calls that would get round the broker are refused."""

import signal

import pytest

from tests.files.support import PYTHON

PROBES = """
import ctypes, errno, fcntl, os, platform, termios
from socket import *
libc = ctypes.CDLL(None, use_errno=True)
KEYCTL = {"x86_64": 250, "aarch64": 219}[platform.machine()]

def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")

def fast_open():
    server = create_server(("127.0.0.1", 0))
    socket().sendto(b"x", MSG_FASTOPEN, server.getsockname())

def fake_typing():
    fcntl.ioctl(os.openpty()[1], termios.TIOCSTI, b"x")

for name, probe in {
    "io_uring": lambda: checked(libc.syscall(425, 0, None)),
    "clone3": lambda: checked(libc.syscall(435, None, 0)),
    "keyctl": lambda: checked(libc.syscall(KEYCTL, -1)),
    "unix-datagram": lambda: socket(AF_UNIX, SOCK_DGRAM),
    "unix-raw": lambda: socket(AF_UNIX, SOCK_RAW),
    "datagram-pair": lambda: socketpair(AF_UNIX, SOCK_DGRAM),
    "packet": lambda: socket(AF_PACKET, SOCK_RAW),
    "uevents": lambda: socket(AF_NETLINK, SOCK_RAW, 15),
    "fast-open": fast_open,
    "typing": fake_typing,
    "lease": lambda: fcntl.fcntl(os.memfd_create("f"), fcntl.F_SETLEASE, fcntl.F_WRLCK),
    "snapshot": lambda: fcntl.ioctl(os.memfd_create("f"), 0x50009417),
    "fscrypt": lambda: fcntl.ioctl(os.memfd_create("f"), 0xC0406618),
    "setns": lambda: checked(libc.setns(-1, 0)),
    "chroot": lambda: os.chroot("/"),
    "mount-namespace": lambda: checked(libc.unshare(0x20000)),
    "user-namespace": lambda: checked(libc.unshare(0x10000000)),
    "stream-pair": socketpair,
    "interfaces": if_nameindex,
}.items():
    try:
        probe()
        print(name, "ok")
    except OSError as error:
        print(name, errno.errorcode[error.errno])
"""
REFUSED = {
    **dict.fromkeys(("io_uring", "clone3", "keyctl"), "ENOSYS"),
    **dict.fromkeys(("unix-datagram", "unix-raw", "datagram-pair"), "EACCES"),
    **dict.fromkeys(("typing", "setns", "chroot", "mount-namespace", "user-namespace"), "EPERM"),
    **dict.fromkeys(("snapshot", "fscrypt"), "EPERM"),
    "lease": "EINVAL",
    "packet": "EAFNOSUPPORT",
    "uevents": "EPROTONOSUPPORT",
    "fast-open": "ENOTSUP",
}


def outcomes(result):
    assert result.returncode == 0, result.stderr
    return dict(line.split() for line in result.stdout.splitlines())


@pytest.mark.both_modes
def test_calls_that_bypass_the_broker_are_refused(user, root):
    for person in (user, root):
        found = outcomes(person.run([PYTHON, "-c", PROBES]))
        assert found == {**REFUSED, "stream-pair": "ok", "interfaces": "ok"}
    outside = outcomes(root.bare([PYTHON, "-c", PROBES]))
    assert all(outside[name] == "ok" for name in ("unix-datagram", "chroot", "mount-namespace"))
    assert all(outside[name] != REFUSED[name] for name in ("lease", "snapshot", "fscrypt"))


FOREIGN_MKDIR = r"""
#include <unistd.h>
static const char name[] = "/var/tmp/foreign";
int main(void) {
    long result;
#ifdef __x86_64__
    /* mkdir as a 32-bit program makes it, then as an x32 one */
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(39), "b"(name), "c"(0755) : "memory");
#endif
    result = syscall(0x40000000 | 83, name, 0755);
    return result == 0 || access(name, F_OK) == 0;
}
"""


def test_a_foreign_abi_does_nothing(user):
    user.write("foreign.c", FOREIGN_MKDIR)
    assert user.bare("gcc -no-pie -o foreign foreign.c").returncode == 0
    result = user.run("./foreign; echo $?; ls /var/tmp; mkdir /var/tmp/native; ls /var/tmp")
    status, *made = result.stdout.split()
    assert int(status) in (0, 128 + signal.SIGSYS)
    assert made == ["native"]
