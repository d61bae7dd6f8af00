"""One call to systemd, through its own C library."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache

# systemd's private socket, which systemctl uses too. It works with no message bus installed.
_ADDRESS = b"unix:path=/run/systemd/private"
_MANAGER = b"org.freedesktop.systemd1", b"/org/freedesktop/systemd1"
_METHOD = b"org.freedesktop.systemd1.Manager", b"StartTransientUnit"


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libsystemd.so.0")


def start_scope(name: str, description: str, slice_: str, pids: Sequence[int]) -> None:
    """Returns once the job is queued."""
    texts = {"Description": description, "Slice": slice_, "CollectMode": "inactive-or-failed"}
    properties = [word.encode() for key, text in texts.items() for word in (key, "s", text)]
    body = name.encode(), b"fail", 5, *properties, b"Delegate", b"b", 1, b"PIDs", b"au", len(pids)
    call = *_MANAGER, *_METHOD, None, None, b"ssa(sv)a(sa(sv))", *body, *pids, 0
    sd, bus = library(), ctypes.c_void_p()
    try:
        _check(sd.sd_bus_new(ctypes.byref(bus)))
        _check(sd.sd_bus_set_address(bus, _ADDRESS))
        _check(sd.sd_bus_start(bus))
        _check(sd.sd_bus_call_method(bus, *call))
    finally:
        sd.sd_bus_close_unref(bus)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
