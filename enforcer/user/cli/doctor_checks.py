"""Tries each step that a run needs, for `enforcer doctor`.

A check returns what it found. It raises EnforcerError with the cause, then the remedy.
"""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from enforcer import locations, rootless
from enforcer.config import policy_file, service_files
from enforcer.errors import EnforcerError
from enforcer.kernel import mounts, process, ptrace
from enforcer.policy import policy
from enforcer.protocol.launcher import Account
from enforcer.text import quoted
from enforcer.user.cli import doctor_system, doctor_userns

_TRIAL_SECONDS = 60
_INSIDE_A_RUN = (
    "this is already inside a run, and runs do not nest\n"
    "use `enforcer delegate` here, or `enforcer doctor` outside"
)
_LIMITS = '[limits]\nmemory = "256M"\nprocesses = 64\n'
_TRIAL = """
import contextlib, socket, sys
for name in ("granted", "refused"):
    with contextlib.suppress(OSError), open(name, "w") as file:
        file.write("x")
socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1])))
own = socket.create_server(("127.0.0.1", 0))
if socket.socket().connect_ex(own.getsockname()):
    sys.exit("a trial run could not connect to a server of its own")
"""


class Finding(NamedTuple):
    step: str
    verdict: Literal["ok", "note", "FAIL"]
    text: str


class _Note(Exception):
    """Runs work, but the user should know this."""


def examine() -> Iterator[Finding]:
    if os.path.exists(locations.RUN_SOCKET):
        # The other steps would describe the sandbox, and not the machine.
        yield Finding("kernel", "FAIL", _INSIDE_A_RUN)
        return
    doctor, failed = _Doctor(), False
    steps = {"kernel": _kernel, "ptrace": _ptrace, "policy": _policy, "daemon": doctor.daemon}
    later = {"run": doctor.run, "journal": _journal, "limits": doctor.limits}
    # A run starts without these, so they come after the trial.
    others = {"roots": doctor_system.roots, "programs": doctor_system.programs}
    for step, check in (steps | later | others).items():
        if failed and step in later:
            continue
        try:
            yield Finding(step, "ok", check())
        except _Note as note:
            yield Finding(step, "note", str(note))
        except (EnforcerError, OSError) as error:
            failed = True
            yield Finding(step, "FAIL", str(error))


def _kernel() -> str:
    system = os.uname()
    if system.machine not in ("x86_64", "aarch64"):
        raise EnforcerError(f"{system.machine} is not supported\nuse x86-64 or arm64")
    if problem := _in_child(_install_filter):
        raise EnforcerError(f"on Linux {system.release}, {problem}".replace("; ", "\n"))
    return f"Linux {system.release} takes the syscall filter"


def _install_filter() -> None:
    from enforcer.seccomp import filters  # The import is itself a step that can fail.

    process.prctl(process.PR_SET_NO_NEW_PRIVS, 1)
    filters.install()


def _ptrace() -> str:
    if problem := _in_child(_reach_into_self):
        raise EnforcerError(
            f"the broker could not reach into a run ({problem})\n"
            "a container's syscall filter must allow pidfd_getfd and process_vm_readv"
        )
    setting = Path("/proc/sys/kernel/yama/ptrace_scope")
    if not setting.exists():
        return "the broker can read a run's calls; there is no Yama"
    scope = int(setting.read_text())
    if scope > 1:
        raise EnforcerError(
            f"Yama is at scope {scope}, so the broker cannot read what a run asks for\n"
            "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d" + ", and reboot" * (scope == 3)
        )
    return f"the broker can read a run's calls; Yama is at scope {scope}"


def _reach_into_self() -> None:
    pidfd = process.pidfd_open(os.getpid())
    ptrace.pidfd_getfd(pidfd, pidfd)
    ptrace.MemoryReader(1).read(os.getpid(), id(None), 1)


def _policy() -> str:
    if os.path.exists(policy_file.path()) and not os.access(policy_file.path(), os.R_OK):
        raise _Note(f"only root can check {quoted(policy_file.path())}")
    rules = policy.read(policy_file.open_checked())
    policy.require_access(rules, Account(os.getuid(), os.getgid(), tuple(os.getgroups())))
    ceiling = "under a ceiling" if rules.ceiling else "with no ceiling"
    return f"you may have {rules.limits.runs} runs at once, {ceiling}"


def _journal() -> str:
    verified = _enforcer("journal", "verify", "last")
    if verified.returncode:
        raise EnforcerError(_said(verified.stderr + verified.stdout))
    return "the trial's journal verifies"


class _Doctor:
    def __init__(self) -> None:
        self._notices: list[str] = []

    def daemon(self) -> str:
        path = locations.control_socket()
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(_TRIAL_SECONDS)
                probe.connect(path)
        except PermissionError:
            raise EnforcerError(
                f"you have no permission to open {quoted(path)}\n"
                "ask an administrator to give it mode 666, and its directory 755; "
                "[access] in the policy is the way to say who may call"
            ) from None
        except (FileNotFoundError, ConnectionRefusedError):
            return _without_daemon(path)
        return f"listening on {quoted(path)}"

    def run(self) -> str:
        with (
            tempfile.TemporaryDirectory(prefix="enforcer-doctor-") as directory,
            socket.create_server(("127.0.0.1", 0)) as server,
        ):
            project, limits = Path(directory, "project"), Path(directory, "limits.toml")
            project.mkdir()
            limits.write_text(_LIMITS)
            script = [sys.executable, "-I", "-S", "-c", _TRIAL, str(server.getsockname()[1])]
            line = ["--quiet", "--profile", str(limits), "--", *script]
            expected = ["granted"]
            trial = _enforcer("run", "--grant", "write granted", *line, cwd=project)
            if "administrator's ceiling" in trial.stderr:
                expected, trial = [], _enforcer("run", *line, cwd=project)
            if trial.returncode:
                hints = "" if rootless.applies() else _if_contained() + _where_logs_are()
                raise EnforcerError(_said(trial.stderr) + hints + doctor_system.selinux_hint())
            self._notices = [each for each in _said(trial.stderr).split("\n") if "applied" in each]
            if (written := sorted(os.listdir(project))) != expected or _was_reached(server):
                raise EnforcerError(
                    f"a trial run wrote {written} and not {expected}, or reached the host\n"
                    "do not rely on enforcer on this machine, and report this"
                )
        if not expected:
            return "a trial run was refused all it tried, since the ceiling left it no grant"
        return "a trial run saved its one file, and was refused the rest"

    def limits(self) -> str:
        if self._notices:
            raise _Note("\n".join(self._notices))
        return "memory and process limits can be applied"


def _without_daemon(path: str) -> str:
    command = "install" if service_files.is_booted() else "daemon"
    absent = f"no daemon is listening on {quoted(path)}"
    if rootless.applies():
        return _rootless()
    if os.geteuid() != 0:
        if service_files.is_booted() and service_files.FILES[service_files.SOCKET].exists():
            raise EnforcerError(
                f"{absent}, though the service is installed\n"
                f"start it with `sudo systemctl start {service_files.SOCKET}`{_where_logs_are()}"
            )
        raise EnforcerError(
            f"{absent}\n{rootless.sign_of_service()} says that one should be, so runs do not go "
            f"rootless\nstart one with `sudo enforcer {command}`{_if_contained()}"
        )
    if problem := _in_child(_make_namespaces):
        remedy = _if_contained() or "\nstart it from root's own shell, with all its capabilities"
        raise EnforcerError(f"{absent}, and root cannot build a sandbox here ({problem}){remedy}")
    raise _Note(f"{absent}; root's runs need none, but other users need `enforcer {command}`")


def _rootless() -> str:
    if problem := _in_child(doctor_userns.attempt):
        raise EnforcerError(
            f"no service is installed, and you cannot build a sandbox in a user namespace "
            f"({problem})\n{doctor_userns.remedy(problem, _own_command())}"
        )
    return "none is installed, so runs are rootless; you may use a user namespace"


def _own_command() -> str:
    return shutil.which("enforcer", path=sysconfig.get_path("scripts")) or sys.argv[0]


def _make_namespaces() -> None:
    process.unshare(process.CLONE_NEWNET | process.CLONE_NEWPID)
    mounts.enter_private_namespace()
    mounts.fsmount("tmpfs", 0)


def _if_contained() -> str:
    marks = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
    if not (os.environ.get("container") or any(map(os.path.exists, marks))):  # noqa: SIM112
        return ""
    return (
        "\nthis is a container, where the daemon needs CAP_SYS_ADMIN, CAP_NET_ADMIN and "
        "CAP_SYS_PTRACE, and the right to mount (in Docker or Podman, --privileged)"
    )


def _where_logs_are() -> str:
    if not service_files.FILES[service_files.SERVICE].exists():
        return ""
    return "\nthe daemon's log: sudo journalctl -t enforcer"


def _in_child(attempt: Callable[[], None]) -> str:
    """What went wrong, or nothing. The attempt cannot be taken back, hence the fork."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            attempt()
        except Exception as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        problem = pipe.read()
    return problem or ("the attempt was killed" if os.waitpid(pid, 0)[1] else "")


def _was_reached(server: socket.socket) -> bool:
    server.setblocking(False)
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def _enforcer(*arguments: str, cwd: Path | None = None) -> "subprocess.CompletedProcess[str]":
    # Under sudo the trial is root's own, like the directory that it works in.
    environment = {name: value for name, value in os.environ.items() if name != "SUDO_UID"}
    try:
        return subprocess.run(
            [sys.executable, "-m", "enforcer", *arguments],
            cwd=cwd or "/",
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise EnforcerError(
            f"the daemon did not answer in {_TRIAL_SECONDS} s\nrestart it{_where_logs_are()}"
        ) from None


def _said(output: str) -> str:
    return "\n".join(line.removeprefix("enforcer: ") for line in output.strip().split("\n"))
