"""Finds out whether this user can build a sandbox with no service, and what would allow it."""

import os
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.kernel import mounts, process, user_namespace
from enforcer.text import quoted

_OR_THE_SERVICE = "or set up the service, which needs no user namespace: `sudo enforcer install`"
_SWITCHES = {"user.max_user_namespaces": 1024, "kernel.unprivileged_userns_clone": 1}
_COVERED = "cannot be mounted"
# AppArmor reads these as patterns or quoting, and the remedy is pasted into a shell.
_SPECIAL = frozenset("\"'\\*?[]{}^@")


def attempt() -> None:
    """Makes what a rootless run makes. Call it in a child, since there is no way back."""
    user_namespace.enter()
    process.unshare(process.CLONE_NEWNET | process.CLONE_NEWPID)
    mounts.enter_private_namespace()
    mounts.fsmount("tmpfs", 0)
    if not _can_mount("sysfs"):
        raise EnforcerError(f"/sys {_COVERED}")
    # Only a process in the new PID namespace may mount its /proc.
    if not (pid := os.fork()):
        os._exit(not _can_mount("proc"))
    if os.waitpid(pid, 0)[1]:
        raise EnforcerError(f"/proc {_COVERED}")


def remedy(problem: str, program: str, sysctl: Path = Path("/proc/sys")) -> str:
    """The narrowest change that would help. `program` is the command that the user runs."""
    return "\n".join([*_remedy(problem, program, sysctl), _OR_THE_SERVICE])


def _remedy(problem: str, program: str, sysctl: Path) -> list[str]:
    def setting(name: str) -> str | None:
        try:
            return (sysctl / name.replace(".", "/")).read_text().strip()
        except OSError:
            return None

    if problem.endswith(_COVERED):
        return [
            "the kernel refuses that while parts of it are covered, as in a container",
            "start the container with --security-opt systempaths=unconfined (Docker) "
            "or --security-opt unmask=ALL (Podman)",
        ]
    for name, value in _SWITCHES.items():
        if setting(name) == "0":
            return [
                f"{name} is 0; this allows user namespaces, but for every user and program:",
                f"  echo {name}={value} | sudo tee /etc/sysctl.d/60-userns.conf",
                "  sudo sysctl --system",
            ]
    if setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _apparmor(os.path.realpath(program))
    return [
        "a syscall filter, a security module or a chroot forbids it; "
        "in Docker, the default seccomp and AppArmor profiles both do"
    ]


def _apparmor(program: str) -> list[str]:
    """A profile attaches to a script by its resolved path, and the interpreter inherits it."""
    if not (program.isprintable() and _SPECIAL.isdisjoint(program)):
        return [f"AppArmor restricts it, and a profile cannot simply name {quoted(program)}"]
    profile = f'abi <abi/4.0>, profile enforcer "{program}" flags=(unconfined) {{ userns, }}'
    return [
        "AppArmor allows user namespaces only to programs with a profile; give this one its own:",
        f"  echo '{profile}' | sudo tee /etc/apparmor.d/enforcer",
        "  sudo apparmor_parser -r /etc/apparmor.d/enforcer",
    ]


def _can_mount(kind: str) -> bool:
    inert = mounts.MOUNT_ATTR_RDONLY | mounts.MOUNT_ATTR_NOSUID | mounts.MOUNT_ATTR_NOEXEC
    try:
        mounts.fsmount(kind, inert | mounts.MOUNT_ATTR_NODEV)
    except OSError:
        return False
    return True
