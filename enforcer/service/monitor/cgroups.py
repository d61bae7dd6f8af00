"""Reads a run's cgroups. The launcher makes them: see privileged/launcher/cgroups.py."""

from pathlib import Path

CONTROLLERS = {"memory": "memory", "processes": "pids"}
_NEEDS_SERVICE = "only the systemd service can apply it (`sudo enforcer install`)"
_COUNTERS = {"memory": ("memory.events", "oom_kill"), "processes": ("pids.events", "max")}


def lacks(limit: str, group: Path | None, root: Path = Path("/")) -> str | None:
    """Why this limit cannot be applied below the group, and what would help.

    A run has a group only under the service.
    """
    controller = CONTROLLERS[limit]
    if group and controller in _words(group / "cgroup.controllers"):
        return None
    of_machine = _machine_lacks(controller, root)
    if not group:
        if not (root / "run/systemd/system").is_dir():
            return f"{_NEEDS_SERVICE}, and this machine does not run systemd"
        return _NEEDS_SERVICE + (f", and {of_machine}" if of_machine else "")
    return of_machine or (
        f"systemd withholds the {controller} controller from the run's scope: "
        "look for DisableControllers= in `systemctl cat user.slice user-UID.slice`"
    )


def _machine_lacks(controller: str, root: Path) -> str | None:
    """The top of cgroup v2 has each controller that is built, enabled and not bound to v1."""
    top = root / "sys/fs/cgroup/cgroup.controllers"
    if controller in _words(top):
        return None
    if not top.exists():
        if "microsoft" in "".join(_words(root / "proc/sys/kernel/osrelease")).lower():
            return (
                "WSL has its controllers on cgroup v1: set kernelCommandLine=cgroup_no_v1=all "
                "under [wsl2] in %UserProfile%\\.wslconfig, then run `wsl --shutdown`"
            )
        return (
            "this machine has its controllers on cgroup v1: "
            "boot with systemd.unified_cgroup_hierarchy=1"
        )
    return f"cgroup v2 has no {controller} controller here: {_remedy(controller, root)}"


def _remedy(controller: str, root: Path) -> str:
    for word in _words(root / "proc/cmdline"):
        name, _, values = word.partition("=")
        if name == "cgroup_disable" and controller in values.split(","):
            # Raspberry Pi's firmware adds the one, and only its kernel knows the other.
            return (
                f"boot without cgroup_disable={controller} or, on a Raspberry Pi, "
                f"add cgroup_enable={controller} to /boot/firmware/cmdline.txt"
            )
    bound = (line.split(":")[1] for line in _words(root / "proc/self/cgroup") if ":" in line)
    if any(controller in names.split(",") for names in bound):
        return f"cgroup v1 holds it, so boot the host with cgroup_no_v1={controller}"
    return "the kernel was built without it, or this container was not given it"


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def times_reached(limit: str, command: Path) -> int:
    name, counter = _COUNTERS[limit]
    if not (command / name).exists():
        return 0
    return int(dict(map(str.split, (command / name).read_text().splitlines()))[counter])
