"""Installs a descriptor in the caller as its syscall's result.

The caller must wake to take it. Left alone, the scheduler wakes it on an idle processor, and then
wakes us on another, which costs more than making the file did. So both are pinned to one processor
for that moment. The caller's affinity is restored before its call returns.
"""

import contextlib
import os

from enforcer.kernel.scheduling import sched_getcpu
from enforcer.kernel.seccomp import Listener
from enforcer.user.broker.trapped_call import AddFd, Call


def deliver(listener: Listener, call: Call, reply: AddFd) -> None:
    pinned: list[tuple[int, set[int]]] = []
    here: set[int] = set()
    try:
        # The file is open, and a use may be spent: being slower is no reason to fail the call.
        with contextlib.suppress(OSError):
            here = {sched_getcpu()}
            theirs, ours = os.sched_getaffinity(call.tid), os.sched_getaffinity(0)
            if here <= theirs:
                call.require_waiting()
                for thread, before in ((call.tid, theirs), (0, ours)):
                    os.sched_setaffinity(thread, here)
                    pinned.append((thread, before))
        number = listener.add_descriptor(call.id, *reply)
    finally:
        os.close(reply.descriptor)
        for thread, before in reversed(pinned):
            with contextlib.suppress(OSError):
                # Do not overwrite an affinity that someone else has set meanwhile.
                if os.sched_getaffinity(thread) == here:
                    os.sched_setaffinity(thread, before)
    listener.succeed(call.id, number)
