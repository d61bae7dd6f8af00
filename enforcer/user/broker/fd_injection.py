"""Hands a descriptor to the caller as its call's result.

The caller must wake to take it. Left alone, the scheduler wakes it on an idle processor, and then
wakes us on another, which costs more than making the file did. So both are kept on one processor
for that moment. The caller is still inside its call when it gets its own processors back.
"""

import contextlib
import os

from enforcer.kernel.process import sched_getcpu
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
                # Whoever has set it meanwhile has the last word.
                if os.sched_getaffinity(thread) == here:
                    os.sched_setaffinity(thread, before)
    listener.succeed(call.id, number)
