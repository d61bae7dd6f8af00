"""A launcher with no listener, which `enforcer run` starts for itself: as root, or rootless."""

import contextlib
import gc
import os
import socket
import sys
import time

from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.privileged.launcher import greeting, retention, state
from enforcer.privileged.processes import spawn
from enforcer.protocol.wire import Channel, ChannelClosed

_CLEARING_SECONDS = 24 * 3600


def main() -> None:
    client = Channel(socket.socket(fileno=int(sys.argv[1])))
    client.socket.set_inheritable(False)
    process.prctl(process.PR_SET_NAME, b"enforcer")
    gc.disable()  # collecting would take a fifth of the time that these imports need
    try:
        from enforcer.privileged.startup import setup

        programs = setup.prepare()
        gc.enable()
    except EnforcerError as error:
        with contextlib.suppress(ChannelClosed):
            client.send({"type": "failed", "message": str(error)})
        return
    launcher = spawn(greeting.PROCESS_NAME, lambda: greeting.serve(client, programs), [], client)
    client.close()
    os.waitpid(launcher, 0)
    if _is_clearing_due():
        retention.clear(programs)
    os._exit(0)  # tearing the interpreter down would keep the user waiting


def _is_clearing_due() -> bool:
    """No daemon keeps the time here."""
    with contextlib.suppress(FileNotFoundError):
        age = time.time() - (state.top() / retention.STAMP).stat().st_mtime
        return not 0 <= age < _CLEARING_SECONDS
    return True


if __name__ == "__main__":
    main()
