"""The syscall policies of a monitor and of a journal, as data. Any other call gets ENOSYS.

All monitors share one account, and so do all journals. So whatever reaches another process is left
out: signals, ptrace, pidfd_getfd, prlimit and the scheduler's calls. So are exec, fork, and every
way to make a socket, which leaves each with the connections that it was given. Under systemd one of
those is a datagram socket for its log, which can also send to any other that all users may.
"""

import fcntl
import mmap
import os
import termios
from errno import EACCES, ENOTTY, EPERM

from enforcer.seccomp.rules import any_bit, only

_BOTH = """
    brk clock_getres clock_gettime clock_nanosleep close exit exit_group fstat futex getcwd
    getdents64 geteuid getpid getrandom gettid gettimeofday getuid lseek lstat madvise mremap
    munmap newfstatat poll ppoll pread64 read readlink readlinkat recvmsg restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sched_yield sendto stat statx time uname write
"""
_FCNTL = fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC
_IOCTLS = termios.FIONBIO, termios.FIOCLEX, termios.TIOCOUTQ
_LOCKS = fcntl.F_OFD_GETLK, fcntl.F_OFD_SETLK
_RULES = [
    *only("ioctl", ENOTTY, "stderr may be a terminal", 1, *_IOCTLS),
    *only("fcntl", EPERM, "F_SETOWN would signal another process", 1, *_FCNTL, *_LOCKS),
    *any_bit("mmap mprotect", EPERM, "all code is loaded already", 2, mmap.PROT_EXEC),
]
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# unlink is for the reserve of disk space, the only files that the account owns.
MONITOR_ALLOWED = f"""{_BOTH}
    accept4 dup epoll_create1 epoll_ctl epoll_pwait epoll_wait flock fstatfs getpeername getpgid
    getsockname getsockopt memfd_create pidfd_open pipe2 pwrite64 sendmsg setsockopt
    shutdown statfs unlink unlinkat
""".split()
MONITOR_RULES = [
    *_RULES,
    *any_bit("openat", EACCES, "the launcher opens what a monitor may write", 2, _WRITING),
]

# Its account can enter no directory above its own run's, so it can open no other journal.
JOURNAL_ALLOWED = f"""{_BOTH}
    fallocate fchmod fdatasync fsync ftruncate openat renameat renameat2
""".split()
JOURNAL_RULES = _RULES
