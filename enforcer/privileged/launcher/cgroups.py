"""Divides a run's scope, so that limits fall on the command and never on those who guard it.

enforcer-run-*.scope/guards     monitor, gateway and brokers
enforcer-run-*.scope/command    each sandbox's init, and all below it
"""

import os
from collections.abc import Sequence
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
CONTROLLERS = {"memory": "memory", "processes": "pids"}
_COUNTERS = {"memory": ("memory.events", "oom_kill"), "processes": ("pids.events", "max")}

# Set in the monitor, and inherited by the sandboxes that it forks.
_command: Path | None = None


def lacks(limit: str, group: Path = ROOT) -> str | None:
    """Why this limit cannot be applied below the group."""
    listing = group / "cgroup.controllers"
    if not listing.exists():
        return "this machine does not use cgroup v2"
    if CONTROLLERS[limit] not in listing.read_text().split():
        return f"cgroup v2 has no {CONTROLLERS[limit]} controller here"
    return None


def own_group() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return ROOT / next((line[4:] for line in lines if line.startswith("0::/")), "")


def divide(scope: Path, guards: Sequence[int], amounts: dict[str, int]) -> None:
    global _command
    command = scope / "command"
    for group in (scope / "guards", command):
        group.mkdir()
    for pid in guards:
        (scope / "guards/cgroup.procs").write_text(str(pid))
    (scope / "cgroup.subtree_control").write_text(" ".join(f"+{CONTROLLERS[n]}" for n in amounts))
    if "processes" in amounts:
        (command / "pids.max").write_text(str(amounts["processes"] + 1))  # init is one
    if "memory" in amounts:
        (command / "memory.max").write_text(str(amounts["memory"]))
        if (swap := command / "memory.swap.max").exists():
            swap.write_text("0")
    _command = command


def join_command() -> None:
    """For a sandbox's init, while it is still root."""
    if _command:
        (_command / "cgroup.procs").write_text("0")


def times_reached(limit: str) -> int:
    name, counter = _COUNTERS[limit]
    if _command is None or not os.path.exists(_command / name):
        return 0
    return int(dict(map(str.split, (_command / name).read_text().splitlines()))[counter])
