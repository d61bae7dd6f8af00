"""openat2 gives what the kernel gives, and no more than a plain open would."""

import errno
import os
import subprocess
import textwrap
from pathlib import Path

import pyseccomp
import pytest

from enforcer.kernel import landlock
from tests.files.support import PYTHON, bare_and_confined, names

SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "10")))
needs_landlock = pytest.mark.skipif(not landlock.can_forbid_writing(), reason="before Linux 6.2")


@pytest.fixture(autouse=True)
def calls(user):
    return user.write("calls.py", Path(__file__).with_name("openat2_calls.py").read_text())


def program(script):
    return [PYTHON, "-B", "-c", "from calls import *\n" + textwrap.dedent(script)]


def lines(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def without_landlock():
    """As in a container whose filter does not know the call."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
    rules.load()


def test_random_calls_match_the_kernel(user, calls):
    result = bare_and_confined(user, [PYTHON, calls, 500, *SEEDS], start_new_session=True)
    met = {"ok", "EXDEV", "ELOOP", "ENOENT", "ENOTDIR", "EISDIR", "EEXIST", "EACCES", "E2BIG"}
    assert met <= set(result.stdout.split())


def test_random_calls_match_without_landlock_too(rootless_user, calls):
    copy = rootless_user.write("calls.py", calls.read_text())
    options = {"start_new_session": True, "preexec_fn": without_landlock}
    bare_and_confined(rootless_user, [PYTHON, copy, 500, *SEEDS[::5]], **options)


def test_only_the_hosts_mounts_count_for_no_xdev(user):
    """A hidden file is a mount in the run, and so is a held one."""
    user.write(".env", "CANARY")
    mounted = user.mkdir("disk")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", mounted], check=True)
    script = """
        os.makedirs(".vscode", exist_ok=True)
        for flags, mode in ((os.O_WRONLY | os.O_CREAT, 0o644), (os.O_WRONLY, 0), (0, 0)):
            print(outcome(openat2, ".vscode/tasks.json", flags, NO_XDEV, mode=mode).split()[0])
        for path in (".env", "..", "disk", "disk/..", "disk/missing"):
            print(outcome(openat2, path, 0, NO_XDEV).split()[0])
        print(os.read(openat2(".env", 0, NO_XDEV), 9) == b"CANARY")
    """
    try:
        expected = ["ok"] * 5 + ["EXDEV"] * 3
        assert lines(user.run(program(script), "write ./")) == [*expected, "False"]
        assert not (user.project / ".vscode/tasks.json").exists()
        assert lines(user.bare(program(script))) == [*expected, "True"]
    finally:
        subprocess.run(["umount", "--lazy", mounted], check=True)


def test_a_directory_opened_as_a_path_serves_as_tar_uses_it(user):
    user.mkdir("out/a")
    script = """
        top = openat2("out", os.O_PATH | os.O_DIRECTORY)
        below = openat2("a", os.O_PATH | os.O_DIRECTORY, BENEATH, top)
        os.mkdir("b", dir_fd=below)
        os.close(os.open("b/file", os.O_WRONLY | os.O_CREAT, dir_fd=below))
        os.symlink("../..", "link", dir_fd=below)
        print(outcome(openat2, "a/link", os.O_PATH | os.O_DIRECTORY, BENEATH, top))
        os.fchdir(below)
        print(os.listdir("b"))
    """
    assert lines(bare_and_confined(user, program(script))) == ["EXDEV", "['file']"]


def test_writing_needs_a_grant_and_hidden_files_stay_hidden(user):
    user.write(".env", "CANARY")
    user.write("kept", "old")
    outside = user.write(user.outside / "file", "CANARY")
    os.mkfifo(user.project / "fifo")
    os.chown(user.project / "fifo", user.uid, user.uid)
    script = f"""
        for path in ("granted", "granted", "other", "kept", ".env", "fifo", "{outside}"):
            print(outcome(openat2, path, os.O_RDWR | os.O_CREAT, mode=0o644).split()[0])
        print(outcome(openat2, "kept", os.O_RDONLY | os.O_TRUNC))
        for root in ("", "/../..", "/proc/self/root", "/proc/self/root/.."):
            print(outcome(openat2, root + "{outside}"))
        print(outcome(openat2, "/proc/1/root{outside}"))
        print(os.read(openat2(".env"), 99) == open(".env", "rb").read() != b"CANARY")
    """
    found = lines(user.run(program(script), "write granted"))
    assert found == ["ok", *["EACCES"] * 7, *["ENOENT"] * 4, "EACCES", "True"]
    assert names(user.project) == [".env", "calls.py", "fifo", "granted", "kept"]
    contents = [(user.project / name).read_text() for name in ("granted", "kept", ".env", outside)]
    assert contents == ["+", "old", "CANARY", "CANARY"]


ONLY_THE_CALLER_CAN_OPEN = """
        for path in ("calls.py", "."):
            print(outcome(openat2, path, os.O_PATH).split()[0])
        os.mkdir("/tmp/unlisted", 0o300)
        print(outcome(openat2, "/tmp/unlisted", os.O_PATH | os.O_DIRECTORY).split()[0])
        os.rmdir("/tmp/unlisted")
        for path in ("self/mem", "thread-self/mem", "sysvipc/shm", "sys/kernel/shmmax"):
            print(outcome(openat2, "/proc/" + path).split()[0])
"""


@needs_landlock
def test_the_kernel_opens_what_only_the_caller_can(user):
    script = f"""{ONLY_THE_CALLER_CAN_OPEN}
        # These two open for writing with no call that is trapped.
        terminal = os.open("/dev/ptmx", os.O_RDWR)
        assert libc.unlockpt(terminal) == 0
        print(outcome(fcntl.ioctl, terminal, 0x5441, os.O_RDWR | os.O_NOCTTY)[:2])  # TIOCGPTPEER
        queue = libc.mq_open(b"/queue", os.O_RDWR | os.O_CREAT, 0o600, None)
        print("ok" if libc.mq_send(queue, b"", 0, 0) == 0 else ctypes.get_errno())
    """
    assert lines(user.run(program(script), "write ./")) == ["ok"] * 9


def test_without_landlock_that_is_left_to_the_programs_fallback(rootless_user, calls):
    """The broker's own entries stay out of reach, though the project holds the host's /proc."""
    rootless_user.write("calls.py", calls.read_text())
    mounted = rootless_user.mkdir("chroot/proc")
    subprocess.run(["mount", "-t", "proc", "proc", mounted], check=True)
    script = f"""{ONLY_THE_CALLER_CAN_OPEN}
        assert os.path.exists("chroot/proc/cpuinfo")
        for path in ("self/environ", "self/fd/0", "self/root/etc"):
            print(outcome(openat2, "chroot/proc/" + path))
    """
    try:
        result = rootless_user.run(program(script), "write ./", preexec_fn=without_landlock)
    finally:
        subprocess.run(["umount", "--lazy", mounted], check=True)
    assert lines(result) == ["ENOSYS"] * 10


def test_a_programs_own_landlock_rules_are_not_got_round(user):
    script = """
        if not os.fork():
            no_reading = struct.pack("Q", 4)
            ruleset = libc.syscall(444, no_reading, ctypes.c_size_t(8), 0)
            assert libc.syscall(446, ruleset, 0) == 0
            if os.fork():
                os.wait()
            print(outcome(os.open, "calls.py", 0), outcome(openat2, "calls.py"), flush=True)
            os._exit(0)
        os.wait()
        print(outcome(openat2, "calls.py").split()[0])
    """
    refused = "EACCES EACCES" if landlock.can_forbid_writing() else "EACCES ENOSYS"
    assert lines(user.run(program(script))) == [refused, refused, "ok"]


def test_a_fifo_waits_for_its_writer_and_the_broker_does_not(user):
    script = """
        import signal, subprocess
        os.mkfifo("fifo")
        os.close(openat2("fifo", os.O_NONBLOCK))
        for writer in ("echo late >fifo", ": >fifo", "exec 3>fifo; read; echo silent >&3"):
            command = ["bash", "-c", "sleep .1; : >other; " + writer]
            with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
                with open(openat2("fifo")) as fifo:
                    child.stdin.close()
                    print(repr(fifo.read()))
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        print(outcome(openat2, "fifo"))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(outcome(openat2, "fifo", os.O_WRONLY | os.O_NONBLOCK))
    """
    found = lines(bare_and_confined(user, program(script)))
    assert found == [r"'late\n'", "''", r"'silent\n'", "EINTR", "ENXIO"]


def test_flags_that_change_during_the_call_gain_nothing(user):
    """A resumed call would open the host's FIFO for writing, which a read-only mount allows."""
    os.mkfifo(user.project / "fifo")
    os.chown(user.project / "fifo", user.uid, user.uid)
    script = """
        import mmap
        flags = ctypes.c_uint64.from_buffer(mmap.mmap(-1, 24))
        flags.value = os.O_NONBLOCK
        if not (child := os.fork()):
            while True:
                for each in (os.O_PATH | os.O_DIRECTORY, os.O_PATH, os.O_NONBLOCK, os.O_RDWR):
                    flags.value = each
        seen = []
        while len(seen) < 500 or len(set(seen)) < 4:
            seen.append(outcome(raw, CWD, b"fifo", ctypes.byref(flags), 24))
        os.kill(child, 9)
        print(*{int(each.split()[3]) & os.O_ACCMODE for each in seen if each.startswith("ok")})
    """
    assert lines(user.run(program(script), "write ./")) == [str(os.O_RDONLY)]


@needs_landlock
def test_flags_that_change_neither_touch_a_saved_file_nor_make_a_set_id_program(user):
    """The kept descriptor is on a writable mount of the host's, and so is a cache."""
    script = """
        import mmap
        how = (ctypes.c_uint64 * 3).from_buffer(mmap.mmap(-1, 24))
        def race(path, flags, mode, is_done):
            if not (child := os.fork()):
                while True:
                    how[:2] = flags, mode
                    how[:2] = 0, 0
            count = 0
            while not is_done(count := count + 1):
                outcome(raw, CWD, path.encode(), how, 24)
            os.kill(child, 9)
        with open("saved", "w") as file:
            file.write("kept")
            kept = os.open(f"/proc/self/fd/{file.fileno()}", os.O_PATH)
        for flags in (os.O_TRUNC, os.O_WRONLY):
            race(f"/proc/self/fd/{kept}", flags, 0, lambda count: count > 300)
        def is_set_id(_):
            if os.path.exists("/tmp/made") and not os.stat("/tmp/made").st_mode & stat.S_ISUID:
                os.unlink("/tmp/made")
            return os.path.exists("/tmp/made")
        race("/tmp/made", os.O_CREAT, 0o4755, is_set_id)
        print(outcome(os.open, "/tmp/made", os.O_RDONLY).split()[2])
        print(stat.filemode(os.fstat(os.open("/tmp/made", os.O_RDWR)).st_mode))
    """
    assert lines(user.run(program(script), "write saved")) == ["-rwsr-xr-x", "-rwxr-xr-x"]
    assert (user.project / "saved").read_text() == "kept"


def test_proc_self_and_the_terminal_are_the_callers_in_a_delegate_too(user):
    script = """
        import pty, threading
        def own(path):
            print(os.read(openat2(path), 12).split()[0] == str(threading.get_native_id()).encode())
        own("/proc/self/stat")
        (thread := threading.Thread(target=own, args=["/proc/thread-self/stat"])).start()
        thread.join()
        child, terminal = pty.fork()
        if not child:
            os._exit(os.read(openat2("/dev/tty"), 9) != b"typed\\n")
        os.write(terminal, b"typed\\n")
        print(os.wait()[1], outcome(openat2, "made", os.O_CREAT | os.O_WRONLY, mode=0o644)[:2])
        print(outcome(openat2, "other", os.O_CREAT | os.O_WRONLY, mode=0o644))
    """
    command = ["enforcer", "delegate", "--grant", "write made", "--", *program(script)]
    assert lines(user.run(command, "write ./")) == ["True", "True", "0 ok", "EACCES"]
    assert names(user.project) == ["calls.py", "made"]
