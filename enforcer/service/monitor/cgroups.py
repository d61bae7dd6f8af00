"""Reads a run's cgroups. The launcher makes them: see privileged/launcher/cgroups.py."""

from pathlib import Path

CONTROLLERS = {"memory": "memory", "processes": "pids"}
_COUNTERS = {"memory": ("memory.events", "oom_kill"), "processes": ("pids.events", "max")}


def lacks(limit: str, group: Path) -> str | None:
    """Why this limit cannot be applied below the group."""
    listing = group / "cgroup.controllers"
    if not listing.exists():
        return "this machine does not use cgroup v2"
    if CONTROLLERS[limit] not in listing.read_text().split():
        return f"cgroup v2 has no {CONTROLLERS[limit]} controller here"
    return None


def times_reached(limit: str, command: Path) -> int:
    name, counter = _COUNTERS[limit]
    if not (command / name).exists():
        return 0
    return int(dict(map(str.split, (command / name).read_text().splitlines()))[counter])
