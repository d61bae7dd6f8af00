"""`enforcer daemon`, but each thread names on stderr every file that it executes with a capability.

It starts tracing when the listener starts serving. Forked processes inherit the tracer.
"""

import ctypes
import os
import struct
import sys
import threading

from enforcer.privileged.launcher import listener
from enforcer.privileged.startup import command

MARK = "privileged: "
_CAPGET = ctypes.CDLL(None).capget
_seen = set()


def _has_capability():
    header, sets = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)
    sets = ctypes.create_string_buffer(sets)
    # A process whose filter refuses the call has been confined, and that comes last.
    return _CAPGET(header, sets) == 0 and any(sets.raw)


def _trace(frame, event, argument):
    place = frame.f_code.co_filename
    if event == "c_call":
        module = argument.__module__ or type(argument.__self__).__module__
        place = getattr(sys.modules.get(module), "__file__", None) or place
    if place in _seen:
        return
    if _has_capability():
        _seen.add(place)
        os.write(2, f"{MARK}{place}\n".encode())
    else:
        sys.setprofile(None)


def main():
    serve = listener.serve

    def traced(*arguments):
        threading.setprofile(_trace)
        sys.setprofile(_trace)
        try:
            serve(*arguments)
        finally:
            sys.setprofile(None)

    listener.serve = traced
    command.main([])


if __name__ == "__main__":
    main()
