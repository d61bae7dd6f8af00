"""The cleanup helper's process: carries out one of the monitor's orders, as the user."""

import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

from enforcer import locations
from enforcer.kernel import process
from enforcer.protocol import cleanup
from enforcer.protocol.helpers import Done, Item
from enforcer.protocol.wire import LARGE, Channel
from enforcer.user.cleanup import cache_writers
from enforcer.user.lib.closing import close
from enforcer.user.lib.guard import leftovers, waiting
from enforcer.user.lib.undo import store
from enforcer.user.lib.writelog import store as writelog
from enforcer.user.lib.writelog.writers import ChangeNotes


def main(monitor: Channel) -> None:
    monitor.limit = LARGE
    for item in _carry_out(cleanup.ORDER.validate_python(monitor.receive()), monitor):
        monitor.send(Item(item=item))
    monitor.send(Done(type="done"))


def _carry_out(order: cleanup.Order, monitor: Channel) -> Iterable[object]:
    match order:
        case cleanup.Sweep():
            with contextlib.closing(ChangeNotes()) as notes:
                door = leftovers.plain_door(_root())
                leftovers.sweep(door, monitor.take_descriptor(), notes.restoring)
        case cleanup.MakeTrees():
            log = leftovers.Leftovers(monitor.take_descriptor())
            leftovers.make_trees(leftovers.plain_door(_root()), order.trees, order.umask, log)
        case cleanup.CloseRun() if directory := _unclosed(order.run):
            return close.close(directory)
        case cleanup.CloseAbandoned() if directory := _unclosed(order.run):
            return close.close_abandoned(directory, order.cwd)
        case cleanup.TidyWriteLog():
            writelog.tidy()
        case cleanup.StopCacheWriters():
            process.prctl(process.PR_SET_PDEATHSIG, signal.SIGKILL)  # it never ends by itself
            return cache_writers.end_growing(monitor.take_descriptor(), order.caches)
    return ()


def _root() -> int:
    return os.open("/", os.O_PATH)


def _unclosed(run: str) -> Path | None:
    """The run's undo directory, unless it changed nothing."""
    directory = store.location(Path(locations.state_directory()), os.getuid(), run)
    return directory if os.path.lexists(directory / waiting.DIRECTORY) else None
