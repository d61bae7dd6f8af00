"""The gateway's syscall policy, as data. A call that is named nowhere here gets ENOSYS.

No file can be opened, so this needs no Landlock, namespace or privilege. Also left out on purpose:
exec and fork; signals, ptrace and pidfds; bind, which can make a socket file; every stat,
since fstatat takes a path even with AT_EMPTY_PATH; and lseek, in case stderr is a file.

Seccomp cannot read the address that `connect` is given. Instead, the only Unix sockets that the
gateway can have are connected streams, and the kernel never connects one of those again.
"""

import fcntl
import mmap
import os
import socket
import termios
from errno import EACCES, EAFNOSUPPORT, ENOSYS, ENOTTY, EPERM, EPROTONOSUPPORT

from enforcer.seccomp.rules import Rule, Test, any_bit, equals, only

# These act only on the process itself, or on descriptors that it holds.
ALLOWED = """
    accept accept4 brk clock_getres clock_gettime clock_nanosleep connect dup dup2 dup3
    epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd2 exit exit_group futex
    getpeername getpid getrandom getsockname getsockopt gettid gettimeofday madvise mremap munmap
    pipe2 poll ppoll read readv recvfrom recvmsg restart_syscall rseq rt_sigaction
    rt_sigprocmask rt_sigreturn sched_yield sendmsg sendto set_robust_list setsockopt shutdown
    splice time write writev
""".split()  # noqa: SIM905

# Python's `ssl` loads a certificate only with fopen(). So an open without O_CLOEXEC, which Python
# itself never makes, is a no-op that returns 0. The gateway puts the certificate there first.
CERTIFICATE_DESCRIPTOR = 0

_CLONE_THREAD = 0x10000
_SOCKET_TYPE = 0xF  # the other bits are flags
_FCNTL_COMMANDS = (
    fcntl.F_GETFD,
    fcntl.F_SETFD,
    fcntl.F_GETFL,
    fcntl.F_SETFL,
    fcntl.F_DUPFD_CLOEXEC,
    fcntl.F_SETPIPE_SZ,
)


def _open_rules(call: str, flags: int) -> list[Rule]:
    return [
        *any_bit(call, EACCES, "the planner opens the user's files", flags, os.O_CLOEXEC),
        Rule(call, 0, "see CERTIFICATE_DESCRIPTOR", (Test(flags, "masked", 0, os.O_CLOEXEC),)),
    ]


RULES = [
    Rule("io_uring_setup", ENOSYS, "a ring acts with no syscall, and libuv would make one"),
    # clone3 is unlisted. libc falls back to clone, whose flags seccomp can read.
    Rule("clone", EPERM, "only threads are needed", (Test(0, "masked", 0, _CLONE_THREAD),)),
    *_open_rules("open", 1),
    *_open_rules("openat", 2),
    Rule("close", 0, "OpenSSL opens and closes it twice", (equals(0, CERTIFICATE_DESCRIPTOR),)),
    *only(
        "socket",
        EAFNOSUPPORT,
        "a Unix socket leads to D-Bus, Docker and other ways to start a program",
        0,
        socket.AF_INET,
        socket.AF_INET6,
    ),
    *only("socket", EPROTONOSUPPORT, "only TCP is needed", 2, 0, socket.IPPROTO_TCP),
    *only("socketpair", EAFNOSUPPORT, "only Unix pairs are needed", 0, socket.AF_UNIX),
    *(
        Rule(call, EPROTONOSUPPORT, reason, (Test(1, "masked", kind, _SOCKET_TYPE),))
        for call, reason, kinds in (
            ("socket", "only TCP is needed", [socket.SOCK_STREAM]),
            (
                "socketpair",
                "one of a datagram pair can still send to any path",
                [socket.SOCK_STREAM, socket.SOCK_SEQPACKET],
            ),
        )
        for kind in range(_SOCKET_TYPE + 1)
        if kind not in kinds
    ),
    *only("sched_getaffinity", EPERM, "a thread pool counts its own processors", 0, 0),
    *only("ioctl", ENOTTY, "stderr may be a terminal, which can be typed on", 1, termios.FIONBIO),
    *only("fcntl", EPERM, "F_SETOWN would signal another process", 1, *_FCNTL_COMMANDS),
    *any_bit("mmap mprotect", EPERM, "all code is loaded already", 2, mmap.PROT_EXEC),
]
