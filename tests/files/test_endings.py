"""A run cannot put off the end of a tree's grant, or keep anything past it."""

from tests.files.support import PYTHON, hear, names, tell


def revoke_when_ready(user, script):
    run = user.start([PYTHON, "-c", script], "write ./")
    hear(run, "ready")
    revoked = user.enforcer("revoke", "last")
    assert revoked.returncode == 0, revoked.stderr
    return run


def test_a_flood_of_calls_does_not_drown_a_revocation(user):
    script = """
import os, sys
os.mkdir("early")
for _ in range(32):
    if not os.fork():
        while True:
            os.umask(0o22)
print("ready", flush=True)
input()
os.mkdir("late")
"""
    run = revoke_when_ready(user, script)
    assert "PermissionError" in run.communicate("go\n")[1]
    assert names(user.project) == ["early"]


def test_a_holder_that_wakes_itself_and_moves_its_descriptor_is_ended(user):
    script = """
import ctypes, os, signal, struct
held = os.open("held", os.O_WRONLY | os.O_CREAT)
for _ in range(300):
    os.dup(0)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert not libc.timer_create(1, struct.pack("8xii48x", signal.SIGCONT, 0), ctypes.byref(timer))
assert not libc.timer_settime(timer, 0, struct.pack("4q", 0, 10**6, 0, 10**6), None)
os.set_blocking(0, False)
print("ready", flush=True)
while True:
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
