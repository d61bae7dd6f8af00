"""Does the work on agents' kept histories that the monitor asks for, before the run starts."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.protocol import messages
from enforcer.protocol.histories import REQUEST, Done, Import, Merge
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.user.lib.history.merging import merge
from enforcer.user.lib.history.tree import Tree
from enforcer.user.lib.planning.agent_history import Imports
from enforcer.user.planner.credentials import Credentials


def serve(imports: Mapping[str, Imports], credentials: Credentials, monitor: Channel) -> None:
    def blank(content: bytes) -> bytes:
        for secret in credentials.spellings:
            content = content.replace(secret, PLACEHOLDER.encode())
        return content

    with contextlib.suppress(ChannelClosed):
        while True:
            match REQUEST.validate_python(monitor.receive()):
                case Merge():
                    with _received(monitor) as earlier, _received(monitor) as kept:
                        try:
                            done = Done(has_moved=merge(earlier, kept))
                        except OSError as error:
                            done = Done(error=error.strerror or "it failed")
                case Import(path=path):
                    with _received(monitor) as kept:
                        done = Done(notices=imports[path].copy_into(kept, blank))
                case _:
                    return
            messages.send(monitor, done)


@contextlib.contextmanager
def _received(monitor: Channel) -> Iterator[Tree]:
    descriptor = monitor.take_descriptor()
    try:
        yield Tree(descriptor)
    finally:
        os.close(descriptor)
