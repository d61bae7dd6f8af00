"""`enforcer doctor`"""

import argparse

from enforcer.text import printable
from enforcer.user.cli import doctor_checks


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(
        prog="enforcer doctor",
        description="Try each step that a run needs, and name the cause and remedy of a failure. "
        "The last step is a real run, which gets a journal like any other.",
        epilog="The exit status is 1 if a step failed.",
    ).parse_args(arguments)
    failed = False
    for step, verdict, text in doctor_checks.examine():
        failed |= verdict == "FAIL"
        heading = f"{verdict:<6}{step:<9}"
        print(
            heading + f"\n{' ' * len(heading)}".join(map(printable, text.split("\n"))), flush=True
        )
    return int(failed)
