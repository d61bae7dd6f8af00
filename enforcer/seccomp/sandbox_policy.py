"""A sandbox's syscall policy, as data. A call that is named nowhere here gets ENOSYS.

Left out on purpose, so that programs take their fallback for an old kernel: io_uring (it acts with
no syscall), clone3 (its flags lie behind a pointer), the `*xattrat` family and file_setattr,
keyrings, userfaultfd (it could stall the broker), bpf, perf events and fanotify.
"""

import fcntl
import os
import socket
import termios
from errno import EACCES, EAFNOSUPPORT, EINVAL, EOPNOTSUPP, EPERM, EPROTONOSUPPORT

from enforcer.kernel import process, seccomp
from enforcer.seccomp.rules import Rule, Test, any_bit, equals

# These cannot change a file through a read-only mount, or reach past the run's namespaces.
ALLOWED = """
    accept accept4 adjtimex alarm arch_prctl brk capget capset chdir clock_getres clock_gettime
    clock_nanosleep close close_range copy_file_range dup dup2 dup3 epoll_create epoll_create1
    epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit exit_group
    fadvise64 fchdir fcntl fdatasync fgetxattr flistxattr flock fork fstat fstatfs fsync
    futex futex_waitv get_mempolicy get_robust_list getcpu getcwd getdents getdents64
    getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid
    getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt
    gettid gettimeofday getuid getxattr inotify_add_watch inotify_init inotify_init1
    inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit ioprio_get
    ioprio_set kcmp kill landlock_add_rule landlock_create_ruleset lgetxattr
    listen listxattr llistxattr lseek lstat madvise mbind membarrier memfd_create mincore mlock
    mlock2 mlockall mmap mprotect mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend
    mq_unlink mremap msgctl msgget msgrcv msgsnd msync munlock munlockall munmap nanosleep
    newfstatat pause personality pidfd_getfd pidfd_open pidfd_send_signal pipe pipe2 pkey_alloc
    pkey_free pkey_mprotect poll ppoll pread64 preadv preadv2 prlimit64 process_vm_readv
    process_vm_writev pselect6 ptrace pwrite64 pwritev read readahead readlink readlinkat
    readv recvfrom recvmmsg recvmsg restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask
    rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo
    sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam
    sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam
    sched_setscheduler sched_yield select semctl semget semop semtimedop sendfile set_mempolicy
    set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setitimer setpgid
    setpriority setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid shmat
    shmctl shmdt shmget shutdown sigaltstack signalfd signalfd4 splice stat statfs statx sync
    sync_file_range syncfs sysinfo tee tgkill time timer_create timer_delete timer_getoverrun
    timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill
    uname vfork vmsplice wait4 waitid write writev
""".split()  # noqa: SIM905

# Calls that Debian's libseccomp cannot name. New calls share a number on every architecture.
NUMBERS = {"fchmodat2": 452}
_CLONE_NEWTIME, _CLONE_NEWCGROUP = 0x00000080, 0x02000000


def _socket_rules() -> list[Rule]:
    def refuse(errno: int, reason: str, *tests: Test) -> Rule:
        return Rule("socket socketpair", errno, reason, tests)

    def other_types(*allowed: int) -> list[Test]:
        return [Test(1, "masked", kind, 0xF) for kind in range(16) if kind not in allowed]

    families = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
    unlisted = [equals(0, family) for family in range(max(families)) if family not in families]
    rules = [
        refuse(EAFNOSUPPORT, "some families, such as vsock, ignore namespaces", test)
        for test in (*unlisted, Test(0, "above", max(families)))
    ]
    rules += [
        refuse(
            EACCES, "Unix datagrams reach a path with no connect", equals(0, socket.AF_UNIX), test
        )
        for test in other_types(socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    ]
    rules += [
        refuse(EPROTONOSUPPORT, "only TCP and UDP are understood", equals(0, family), test)
        for family in (socket.AF_INET, socket.AF_INET6)
        for test in (
            *other_types(socket.SOCK_STREAM, socket.SOCK_DGRAM),
            Test(2, "above", socket.IPPROTO_UDP),
        )
    ]
    only_route = (equals(0, socket.AF_NETLINK), Test(2, "above", socket.NETLINK_ROUTE))
    return [*rules, refuse(EPROTONOSUPPORT, "getifaddrs needs only NETLINK_ROUTE", *only_route)]


_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NAMESPACES = (
    process.CLONE_NEWNS
    | _CLONE_NEWCGROUP
    | process.CLONE_NEWUTS
    | process.CLONE_NEWIPC
    | process.CLONE_NEWUSER
    | process.CLONE_NEWPID
    | process.CLONE_NEWNET
)
_NO_NAMESPACES = "a new namespace would bring capabilities"
_FAST_OPEN = "TCP Fast Open connects with no connect"
_F_SETDELEG = 1040
_PAST_APPENDING = "it can destroy what O_APPEND would spare, so that is kept first"
_FALLOC_DESTROYING = 0xBA  # PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE, INSERT_RANGE, WRITE_ZEROES
_RWF_NOAPPEND = 0x20
# The two ways in which programs clear O_APPEND. A trapped call can fail with EINTR, so those that
# set O_NONBLOCK are left alone.
_CLEARING_APPEND = (
    Test(2, "masked", os.O_WRONLY, os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK),
    equals(2, 0),
)
# By type and number, whatever the size of the argument.
_BTRFS_SNAPSHOTS = (0x9401, 0x9417)
_FSCRYPT_KEYS = (0x6617, 0x6618)
_VERSION_AND_VERITY = (0x7602, 0x6604, 0x6685)
# FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR, each with the bytes that the kernel reads.
CHATTR_REQUESTS = {0x40086602: 4, 0x401C5820: 28}

RULES = [
    *any_bit("open", None, "it opens for writing", 1, _WRITING),
    *any_bit("openat", None, "it opens for writing", 2, _WRITING),
    Rule("openat2", None, "its flags lie behind a pointer"),
    Rule("landlock_restrict_self", None, "the broker must stop reading files for this caller"),
    Rule(
        """creat truncate mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat
        symlink symlinkat mknod mknodat chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat
        utime utimes futimesat utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr
        fremovexattr""",
        None,
        "it changes a file",
    ),
    Rule("ftruncate", None, _PAST_APPENDING),
    *any_bit("fallocate", None, _PAST_APPENDING, 1, _FALLOC_DESTROYING),
    *any_bit("pwritev2", None, _PAST_APPENDING, 5, _RWF_NOAPPEND),
    *(
        Rule("fcntl", None, _PAST_APPENDING, (equals(1, fcntl.F_SETFL), t))
        for t in _CLEARING_APPEND
    ),
    *any_bit("access", None, "a read-only mount would always say no", 1, os.W_OK),
    *any_bit("faccessat faccessat2", None, "a read-only mount would always say no", 2, os.W_OK),
    Rule("umask", None, "the broker makes files for the caller, and remembers its umask"),
    Rule("connect", None, "the destination decides the verdict"),
    Rule("bind", None, "it can create a socket file"),
    *_socket_rules(),
    *any_bit("sendto sendmmsg", EOPNOTSUPP, _FAST_OPEN, 3, socket.MSG_FASTOPEN),
    *any_bit("sendmsg", EOPNOTSUPP, _FAST_OPEN, 2, socket.MSG_FASTOPEN),
    *any_bit("clone", EPERM, _NO_NAMESPACES, 0, _NAMESPACES),
    *any_bit("unshare", EPERM, _NO_NAMESPACES, 0, _NAMESPACES | _CLONE_NEWTIME),
    Rule("setns mount umount2 pivot_root chroot", EPERM, "the view is fixed"),
    *any_bit(
        "seccomp",
        EPERM,
        "a second listener would answer before ours",
        1,
        seccomp.SECCOMP_FILTER_FLAG_NEW_LISTENER,
    ),
    Rule("ioctl", EPERM, "it fakes typing", (equals(1, termios.TIOCSTI),)),
    Rule("ioctl", EPERM, "it fakes typing", (equals(1, termios.TIOCLINUX),)),
    *(
        Rule("ioctl", EPERM, reason, (Test(1, "masked", request, 0xFFFF),))
        for reason, requests in (
            ("a snapshot, made in a cache, would show hidden files", _BTRFS_SNAPSHOTS),
            ("it locks or unlocks directories, even through a read-only mount", _FSCRYPT_KEYS),
            ("it changes a file through a read descriptor kept from a save", _VERSION_AND_VERITY),
        )
        for request in requests
    ),
    *(
        Rule("ioctl", None, "it changes a file", (equals(1, request),))
        for request in CHATTR_REQUESTS
    ),
    *(
        Rule(
            "fcntl",
            EINVAL,
            "a file lease makes the broker and the host wait",
            (equals(1, command),),
        )
        for command in (fcntl.F_SETLEASE, _F_SETDELEG)
    ),
    Rule(
        "prctl",
        0,
        "a successful no-op, so that the broker needs no capability to read its callers",
        (equals(0, process.PR_SET_DUMPABLE),),
    ),
]
