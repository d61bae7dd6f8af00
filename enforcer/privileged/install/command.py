"""`enforcer install`"""

import argparse
import os

from enforcer.errors import EnforcerError
from enforcer.privileged.install import units
from enforcer.text import printable


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="enforcer install",
        description="Set up the systemd service for this copy of enforcer. "
        "Run it again after an upgrade; live runs go on.",
    )
    parser.add_argument(
        "--uninstall",
        action="store_true",
        help="remove the service, and keep the journals and the policy",
    )
    steps = units.uninstall if parser.parse_args(arguments).uninstall else units.install
    os.umask(0o022)
    try:
        for step in steps():
            print(printable(step), flush=True)
    except OSError as error:
        raise EnforcerError(f"{error}\nput that right and run the command again") from error
    return 0
