"""How many trapped calls fail with EINTR, under a 1 kHz timer whose handler has no SA_RESTART.

usage: python -m bench.signals [--seconds N] [CASE]...
"""

import argparse
import os
from pathlib import Path

from bench.files import newcomer
from tests.support.isolation import isolate

# Each case: what the callers do, how many there are, and how many other processes only compute.
CASES = {
    "access": ("access", 1, 0),
    "save": ("save", 1, 0),
    "occasional": ("occasional", 1, 0),
    "save-4": ("save", 4, 0),
    "save-16": ("save", 16, 0),
    "save-beside-4": ("save", 1, 4),
    "save-4-beside-4": ("save", 4, 4),
}


def measure(user, case, seconds):
    work, callers, computing = CASES[case]
    works = [work] * callers + ["compute"] * computing
    script = "".join(f"./caller {each} {seconds} & " for each in works)
    result = user.run(f"{script}wait", "write ./")
    assert result.returncode == 0, result.stderr
    rows = [map(int, line.split()) for line in result.stdout.splitlines()]
    return [sum(column) for column in zip(*rows, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    isolate()
    with newcomer() as user:
        user.write("caller.c", Path(__file__).with_name("signals.c").read_text())
        built = user.bare("gcc -O2 -o caller caller.c")
        assert built.returncode == 0, built.stderr
        print(f"{'':16}{'calls':>10}{'EINTR':>10}{'load':>7}")
        for case in options.cases:
            calls, interrupted = measure(user, case, options.seconds)
            row = f"{calls:10,}{interrupted / calls:10.2%}{os.getloadavg()[0]:7.1f}"
            print(f"{case:16}{row}", flush=True)


if __name__ == "__main__":
    main()
