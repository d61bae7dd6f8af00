"""A run cannot put off the end of a tree's grant, or keep anything past it."""

import subprocess

import psutil

from tests.daemon.test_lifetime import processes_of
from tests.files.support import PYTHON, hear, names, tell
from tests.support.people import ENFORCER, wait_until


def revoke_when_ready(user, script):
    run = user.start([PYTHON, "-c", script], "write ./")
    hear(run, "ready")
    revoked = user.enforcer("revoke", "last")
    assert revoked.returncode == 0, revoked.stderr
    return run


def test_waiting_calls_do_not_get_ahead_of_a_revocation(user):
    script = "mkdir early; echo ready; read; mkdir late; exit $?"
    run = user.start(script, "write ./")
    hear(run, "ready")
    broker = processes_of(user, run)["enforcer-broker"]
    broker.suspend()
    try:
        tell(run)
        wait_until(lambda: is_trapped(processes_of(user, run).get("mkdir")))
        revoking = subprocess.Popen([ENFORCER, "revoke", "last"], **user.options())
        wait_until(lambda: user.journal("revoked"))
        assert user.enforcer("ps").returncode == 0  # answered only once the broker has been told
    finally:
        broker.resume()
    assert "Permission denied" in run.communicate()[1]
    assert revoking.wait() == 0
    assert names(user.project) == ["early"]


def is_trapped(process):
    return process and process.status() == psutil.STATUS_SLEEPING


def test_a_holder_that_wakes_itself_and_moves_its_descriptor_is_ended(user):
    script = """
import ctypes, os, signal, socket, struct, time
held = os.open("held", os.O_WRONLY | os.O_CREAT)
for _ in range(390):
    socket.socket().detach()  # slow to search
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
for start in range(1, 40_000_000, 2_000_000):
    assert not libc.timer_create(1, struct.pack("8xi52x", signal.SIGCONT), ctypes.byref(timer))
    assert not libc.timer_settime(timer, 0, struct.pack("4q", 0, 40_000_000, 0, start), None)
os.set_blocking(0, False)
print("ready", flush=True)
tired = time.monotonic() + 1.5
while True:
    if time.monotonic() < tired:
        moved = os.dup2(held, 400 + (held + 1) % 500)
        os.close(held)
        held = moved
    try:
        os.read(0, 1)
        break
    except BlockingIOError:
        pass
os.write(held, b"late")
"""
    run = revoke_when_ready(user, script)
    run.communicate("go\n")
    assert run.returncode != 0
    assert (user.project / "held").read_text() == ""


def test_a_program_run_from_a_handed_descriptor_is_a_holder(user):
    script = """
import os, shutil
shutil.copy("/bin/sh", "sh")
handed = os.open("sh", os.O_WRONLY)
kept = os.open(f"/proc/self/fd/{handed}", os.O_RDONLY)
os.close(handed)
os.execve(kept, ["sh", "-c", "echo ready; read go; /bin/chmod 777 /proc/$$/exe"], {})
"""
    run = revoke_when_ready(user, script)
    run.communicate("go\n")
    assert (user.project / "sh").stat().st_mode & 0o777 == 0o755


def test_those_that_only_read_go_on(user):
    script = """
open("f", "w").write("text")
reading = open("f")
print("ready", flush=True)
input()
print(reading.read())
"""
    run = revoke_when_ready(user, script)
    tell(run)
    assert run.communicate()[0] == "text\n"


def test_a_tree_that_kept_a_file_open_ends_its_holder_though_never_used(user):
    user.mkdir("out")
    script = "exec 3>out/f; echo ready; read; echo allowed >&3; echo kept; read; echo late >&3"
    run = user.start(script, "write out/")
    hear(run, "ready")
    assert user.enforcer("grant", "last", "write ./").returncode == 0
    assert user.enforcer("revoke", "last", "g1").returncode == 0
    tell(run)
    hear(run, "kept")
    assert user.enforcer("revoke", "last").returncode == 0
    run.communicate("go\n")
    assert (user.project / "out/f").read_text() == "allowed\n"


def test_a_delegate_is_ended_for_a_file_that_its_parent_moved(user):
    user.mkdir("out")
    script = """
mkfifo /tmp/in /tmp/out
child='exec 3>out/f; echo allowed >&3; echo; read; echo late >&3'
enforcer delegate --grant 'write out/' -- bash -c "$child" </tmp/in >/tmp/out &
exec 4>/tmp/in 5</tmp/out
read <&5; mv out/f moved; echo ready; read; exec 4>&-; wait
"""
    run = user.start(script, "write ./")
    hear(run, "ready")
    assert user.enforcer("revoke", "last").returncode == 0
    run.communicate("go\n")
    assert (user.project / "moved").read_text() == "allowed\n"


def test_a_tree_ends_the_writers_of_what_another_sandbox_moved_there(user):
    for name in ("ends", "stays"):
        user.mkdir(name)
    script = """
mkfifo /tmp/in /tmp/out
hold='exec 3>stays/$0; echo allowed >&3; echo; read; echo late >&3'
exec 4<>/tmp/in 5<>/tmp/out
for name in delegate unmoved; do
    enforcer delegate --grant 'write stays/' -- bash -c "$hold" $name </tmp/in >&5 4>&- &
    read <&5
done
bash -c "$hold" parent </tmp/in >&5 4>&- &
read <&5
enforcer delegate --grant 'write stays/' --grant 'write ends/' -- \\
    mv stays/delegate stays/parent ends </dev/null
echo ready; read; exec 4>&-; wait
"""
    run = user.start(script, "write ends/", "write stays/")
    hear(run, "ready")
    assert user.enforcer("revoke", "last", "g1").returncode == 0
    run.communicate("go\n")
    assert [file.read_text() for file in (user.project / "ends").iterdir()] == ["allowed\n"] * 2
    assert (user.project / "stays/unmoved").read_text() == "allowed\nlate\n"


def test_a_hard_link_does_not_outlast_the_grant_that_named_a_protected_file(user):
    named = user.mkdir(".codex")
    script = """
echo allowed > reopened; echo allowed > open; ln reopened open .codex
(exec 3>>open; rm open; echo ready; read; echo late >&3)
echo late > reopened; echo ordinary > other
"""
    run = user.start(script, "write .codex/", "write ./")
    hear(run, "ready")
    assert user.enforcer("revoke", "last", "g1").returncode == 0
    assert "is a hard link to the protected" in run.communicate("go\n")[1]
    assert [file.read_text() for file in named.iterdir()] == ["allowed\n"] * 2
    assert (user.project / "other").read_text() == "ordinary\n"


def test_nor_does_a_delegates_descriptor_of_such_a_link(user):
    named = user.mkdir(".codex")
    script = """
mkfifo /tmp/in /tmp/out
child='exec 3>open; echo allowed >&3; echo; read; echo late >&3'
enforcer delegate --grant 'write ./' -- bash -c "$child" </tmp/in >/tmp/out &
exec 4>/tmp/in 5</tmp/out
read <&5; ln open .codex; echo ready; read; exec 4>&-; wait
"""
    run = user.start(script, "write .codex/", "write ./")
    hear(run, "ready")
    assert user.enforcer("revoke", "last", "g1").returncode == 0
    run.communicate("go\n")
    assert (named / "open").read_text() == "allowed\n"
