"""`python -m fuzz [NAME] [--seconds N]`: each harness in turn, with a row for each."""

import argparse
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from fuzz import HARNESSES

FINDINGS = Path(__file__).with_name("findings")
_REPORT_LINES = 40


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description="Fuzz enforcer's parsers.")
    parser.add_argument("name", nargs="?", choices=HARNESSES, help="default: all")
    parser.add_argument("--seconds", type=int, default=90, metavar="N", help="for each harness")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds is a number from 1 up")
    FINDINGS.mkdir(exist_ok=True)
    names = [options.name] if options.name else HARNESSES
    return 0 if all([_fuzz(name, options.seconds) for name in names]) else 1  # noqa: C419


def _fuzz(name: str, seconds: int) -> bool:
    harness = import_module(f"fuzz.{name}")
    earlier = [path.read_bytes() for path in FINDINGS.glob(f"{name}-*")]
    with tempfile.TemporaryDirectory() as directory:
        corpus, words = Path(directory, "corpus"), Path(directory, "words")
        corpus.mkdir()
        for number, seed in enumerate([*harness.SEEDS, *earlier]):
            (corpus / str(number)).write_bytes(seed)
        spelt = ("".join(f"\\x{byte:02x}" for byte in word) for word in harness.WORDS)
        words.write_text("".join(f'"{word}"\n' for word in spelt))
        flags = [f"-max_total_time={seconds}", f"-dict={words}", "-timeout=10"]
        flags += [f"-artifact_prefix={FINDINGS}/{name}-", "-print_final_stats=1", "-verbosity=0"]
        # libFuzzer never returns, so each harness has a process of its own.
        done = subprocess.run(
            [sys.executable, "-m", "fuzz.engine", name, directory, *flags, str(corpus)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    count = re.search(r"number_of_executed_units: (\d+)", done.stdout)
    verdict = "FAILED" if done.returncode else "nothing found"
    print(f"{name:<11}{int(count[1]) if count else 0:>11,} executions  {verdict}", flush=True)
    if done.returncode:
        print(*done.stdout.splitlines()[-_REPORT_LINES:], sep="\n", flush=True)
    return not done.returncode


sys.exit(main())
