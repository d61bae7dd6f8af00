"""`enforcer daemon`"""

import argparse
import logging

from enforcer.daemon import listener, setup


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(
        prog="enforcer daemon",
        description="Serve runs for every user, in the foreground. Logs are JSON on stderr.",
        epilog="ENFORCER_SOCKET and ENFORCER_STATE_DIR move the socket and the journals.",
    ).parse_args(arguments)
    setup.prepare(logging.INFO)
    listener.serve()
    return 0
