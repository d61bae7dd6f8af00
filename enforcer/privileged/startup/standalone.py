"""A monitor with no listener, which root's `enforcer run` starts for itself."""

import contextlib
import logging
import socket
import sys
from pathlib import Path

from enforcer import locations
from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.privileged.launcher import retention
from enforcer.privileged.startup import lean, setup  # noqa: F401
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.service.monitor import process as monitor


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    process.prctl(process.PR_SET_NAME, monitor.PROCESS_NAME.encode())
    with contextlib.suppress(ChannelClosed):
        try:
            setup.prepare(logging.WARNING)
        except EnforcerError as error:
            Channel(connection).send({"type": "failed", "message": str(error)})
            return
        monitor.serve(connection)
    retention.clear_if_due(Path(locations.state_directory()))


if __name__ == "__main__":
    main()
