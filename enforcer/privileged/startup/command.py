"""`enforcer daemon`"""

import argparse
import gc
import os

from enforcer import journald, locations, logs
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher import listener
from enforcer.privileged.startup import control_socket, setup


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(
        prog="enforcer daemon",
        description="Serve runs for every user, in the foreground. Logs are JSON on stderr.",
        epilog="ENFORCER_SOCKET, ENFORCER_STATE_DIR and ENFORCER_CONFIG_DIR move the socket, "
        "the journals and policy.toml.",
    ).parse_args(arguments)
    if os.geteuid() != 0:
        raise EnforcerError("the daemon needs root: start it with sudo")
    logs.levels.add("info")
    journald.use_if_stderr_leads_there()
    passed, programs = control_socket.from_systemd(), setup.prepare()
    server = passed or control_socket.listen(locations.control_socket())
    path = os.environ["ENFORCER_SOCKET"] = server.getsockname()
    server.setblocking(False)
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    listener.serve(server, programs)
    listener.notify_systemd("STOPPING=1")
    # Systemd's socket stays, and holds new callers until the next daemon takes them.
    if not passed:
        os.unlink(path)
    logs.info("stopped")
    return 0
