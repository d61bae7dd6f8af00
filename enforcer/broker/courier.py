"""Hands a descriptor to the caller as its call's result.

The caller must wake to take it. Left alone, the scheduler wakes it on an idle processor, and then
wakes us on another, which costs more than making the file did. So both are kept on one processor
for that moment. The caller is still inside its call when it gets its own processors back.
"""

import os

from enforcer.broker.caller import Call, Handed
from enforcer.kernel.process import sched_getcpu
from enforcer.kernel.seccomp import Listener


class Courier:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._ours = os.sched_getaffinity(0)

    def deliver(self, call: Call, handed: Handed) -> None:
        try:
            number = self._add(call, handed)
        finally:
            os.close(handed.descriptor)
        self._listener.succeed(call.id, number)

    def _add(self, call: Call, handed: Handed) -> int:
        theirs, here = os.sched_getaffinity(call.tid), {sched_getcpu()}
        if not here <= theirs:
            return self._listener.add_descriptor(call.id, *handed)
        call.require_waiting()
        os.sched_setaffinity(call.tid, here)
        try:
            os.sched_setaffinity(0, here)
            return self._listener.add_descriptor(call.id, *handed)
        finally:
            os.sched_setaffinity(0, self._ours)
            os.sched_setaffinity(call.tid, theirs)
