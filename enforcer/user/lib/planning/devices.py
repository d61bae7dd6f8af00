"""Finds the nodes that `device` selections name. Only drivers known to be no way out qualify."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from enforcer.authority.kinds.base import Malformed, has_wildcard
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.selections import Selection
from enforcer.paths import is_within
from enforcer.protocol.plan import Offer
from enforcer.text import quoted
from enforcer.user.lib.planning.view_additions import expand

# Users make files in these, and a sandbox has its own.
_NOT_NODES = ("/dev/shm", "/dev/pts", "/dev/mqueue", "/dev/hugepages", "/dev/fd")
_MEMORY_MAJOR, _MISC_MAJOR, _NVIDIA_MAJOR, _DRM_MAJOR = 1, 10, 195, 226
_NULL_AND_THE_LIKE = (3, 5, 7, 8, 9)
_FIRST_RENDER_MINOR = 128
# By their names in /proc/devices and /proc/misc.
_ALLOWED = frozenset(
    {
        *("nvidia-uvm", "nvidia-caps", "nvidia-nvlink", "nvidia-nvswitch"),
        *("accel", "apex", "neuron", "mali0"),
        *("kvm", "video4linux", "alsa"),
    }
)
# The broker opens a device for the program, and these then refuse the program's calls.
_OPENER_ONLY = ("kfd", "dxg")


def of_offers(offers: Sequence[Offer]) -> tuple[list[str], list[str]]:
    """The nodes to show, and notices. Raises Malformed."""
    nodes: set[str] = set()
    notices: list[str] = []
    for selection, witness in offers:
        if selection.operation == "device":
            try:
                nodes.update(_nodes(selection, notices))
            except Malformed as error:
                raise Malformed(f"selection {quoted(witness.span)}: {error}") from error
    if "/dev/nvidiactl" in nodes and "/dev/nvidia-uvm" not in nodes:
        notices.append(
            "CUDA also needs '/dev/nvidia-uvm'; if the host has none yet, "
            "`nvidia-modprobe -u -c 0` makes it"
        )
    return sorted(nodes), notices


def _nodes(selection: Selection, notices: list[str]) -> list[str]:
    pattern = selection.patterns["path"]
    if selection.selectors or not pattern.startswith("/dev/") or pattern == "/dev/":
        raise Malformed("name a device below /dev, such as /dev/nvidia* or /dev/dri/renderD128")
    if selection.uses is not None or selection.ttl is not None:
        raise Malformed("device takes no uses= or ttl=, because it stays for the run")
    is_one = not has_wildcard(pattern) and not os.path.isdir(fixed_prefix(pattern))
    nodes, problems = [], []
    for match in expand(pattern):
        for path in _entries(match):
            if problem := _problem(path):
                problems.append(f"{quoted(path)} {problem}")
            else:
                nodes.append(path)
    if problems and (is_one or not nodes):
        raise Malformed(problems[0])
    if problems:
        others = f", and so are {len(problems) - 1} more" * (len(problems) > 1)
        notices.append(f"{problems[0]}; it is left out{others}")
    elif not nodes:
        notices.append(f"no device matches {quoted(pattern)}, so the run gets none")
    return nodes


def _entries(path: str) -> list[str]:
    """The path if it exists, or what lies directly in it, less other names for the same nodes."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            return [path]
        with os.scandir(path) as entries:
            return sorted(e.path for e in entries if not (e.is_symlink() or e.is_dir()))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Malformed(f"{quoted(path)}: {error.strerror}") from error


def _problem(path: str) -> str | None:
    if (real := os.path.realpath(path)) != path:
        return f"is a link; name {quoted(real)}"
    status = os.lstat(path)
    if stat.S_ISBLK(status.st_mode):
        return "is a block device, which a run never gets"
    if not stat.S_ISCHR(status.st_mode) or any(is_within(path, each) for each in _NOT_NODES):
        return "is not a device that a run can get"
    if problem := driver_problem(os.major(status.st_rdev), os.minor(status.st_rdev)):
        return problem
    if not (os.access(path, os.R_OK) or os.access(path, os.W_OK)):
        return "is closed to you; its group, such as `render` or `video`, may be what you lack"
    return None


def driver_problem(major: int, minor: int) -> str | None:
    if major == _NVIDIA_MAJOR or (major == _MEMORY_MAJOR and minor in _NULL_AND_THE_LIKE):
        return None
    if major == _DRM_MAJOR:
        is_render_node = minor >= _FIRST_RENDER_MINOR
        return None if is_render_node else "controls a display; programs need only renderD*"
    driver = (
        _driver("/proc/misc", minor) if major == _MISC_MAJOR else _driver("/proc/devices", major)
    )
    if driver in _OPENER_ONLY:
        return "cannot work in a run, as its driver serves only the process that opened it"
    if driver in _ALLOWED:
        return None
    return "is no GPU, accelerator, camera or sound card, and could be a way out of the sandbox"


def _driver(table: str, number: int) -> str | None:
    characters = Path(table).read_text().partition("Block devices:")[0]
    rows = (line.split(maxsplit=1) for line in characters.splitlines())
    return next((row[-1] for row in rows if row[:1] == [str(number)]), None)
