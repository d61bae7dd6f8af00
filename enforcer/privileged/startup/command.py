"""`enforcer daemon`"""

import argparse
import logging

from enforcer.privileged.launcher import listener
from enforcer.privileged.startup import lean, setup  # noqa: F401


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(
        prog="enforcer daemon",
        description="Serve runs for every user, in the foreground. Logs are JSON on stderr.",
        epilog="ENFORCER_SOCKET, ENFORCER_STATE_DIR and ENFORCER_CONFIG_DIR move the socket, "
        "the journals and policy.toml.",
    ).parse_args(arguments)
    setup.prepare(logging.INFO)
    setup.load_ahead()
    listener.serve()
    return 0
