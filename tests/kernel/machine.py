"""Runs tests on Debian's 6.1 kernel under qemu, with Yama at scope 1 and cgroup v2.

With no tests named, it runs those of default.txt. Other arguments go to pytest.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.kernel import image

DEFAULT = Path(__file__).with_name("default.txt")
ALL = ("service", "kernel", "tools", "rootless", "files", "guard", "network", "daemon")
BATCH = 8  # tests of one file, which share its fixtures
SILENT_SECONDS = 3600  # for a guest whose kernel hangs, so that its own time-out cannot act


class Results:
    def __init__(self, tests):
        self.tests, self.outcomes, self.system = tests, {}, "a guest that never started"
        self._began = time.monotonic()

    def add(self, number, outcome, seconds, details):
        """`seconds` are of processor time, which a busy host does not stretch."""
        self.outcomes[number] = outcome
        progress = f"[{len(self.outcomes)}/{len(self.tests)} {self._elapsed()}]"
        print(f"{progress} {outcome} {seconds:4.0f}s {self.tests[number]}\n{details}".strip())

    def summarise(self):
        """Returns the exit status."""
        counts = collections.Counter(self.outcomes.values())
        print(f"\nOn {self.system}, in {self._elapsed()}:")
        for number, outcome in sorted(self.outcomes.items()):
            if outcome == "failed":
                print(f"FAILED {self.tests[number]}")
        missing = len(self.tests) - len(self.outcomes)
        summary = ", ".join(f"{counts[each]} {each}" for each in ("passed", "failed", "skipped"))
        print(summary + f", {missing} not run" * bool(missing))
        return int(bool(counts["failed"] or missing))

    def _elapsed(self):
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        return f"{minutes}:{seconds:02}"


async def run_guest(command, console, batches, results):
    """Until no batch is left, or the guest dies. Returns whether it got as far as a test."""
    ports = ("-serial", f"file:{console}", "-serial", "stdio")
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 1 << 26}
    guest = await asyncio.create_subprocess_exec(*command, *ports, **streams)
    batch, has_started, used = [], False, 0.0
    try:
        while message := await next_message(guest):
            before = used
            with contextlib.suppress(psutil.NoSuchProcess):
                used = sum(psutil.Process(guest.pid).cpu_times()[:2])
            if message["event"] == "result":
                results.add(batch.pop(0), message["outcome"], used - before, message["details"])
            elif not batches:
                return True
            else:
                batch, has_started, results.system = batches.popleft(), True, message["system"]
                guest.stdin.write(f"{batch}\n".encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            guest.kill()
        await guest.wait()
    said = console.read_text(errors="replace")[-5000:] if console.exists() else ""
    details = f"The guest stopped or hung. Its console ended with:\n{said}"
    if not batch:
        print(details)
        return has_started
    results.add(batch.pop(0), "failed", 0, details)
    batches.extendleft(filter(None, [batch]))
    return True


async def next_message(guest):
    with contextlib.suppress(TimeoutError, ValueError):
        return json.loads(await asyncio.wait_for(guest.stdout.readline(), SILENT_SECONDS))
    return None


async def run_all(command, scratch, guests, results):
    numbers = range(len(results.tests))
    files = itertools.groupby(numbers, lambda number: results.tests[number].partition("::")[0])
    batches = collections.deque()
    for group in (list(group) for _, group in files):
        batches += (group[at : at + BATCH] for at in range(0, len(group), BATCH))

    async def keep_running(console):
        while batches and await run_guest(command, console, batches, results):
            pass

    guests = min(guests, len(batches))
    print(f"{len(numbers)} tests; starting {guests} guest(s), which takes a minute or two")
    await asyncio.gather(*(keep_running(scratch / f"console-{n}") for n in range(guests)))


def collect(arguments):
    """This also leaves the tests compiled, which would take the guest long."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *arguments]
    listed = subprocess.run(command, cwd=image.CHECKOUT, stdout=subprocess.PIPE, text=True)
    if listed.returncode:
        sys.exit(listed.stdout)
    return [line for line in listed.stdout.splitlines() if "::" in line and line[0] != " "]


def parse_arguments():
    # qemu takes up to another GiB for the code that it has translated.
    fitting = psutil.virtual_memory().available // ((image.MEMORY_GIB + 1) << 30)
    guests = max(1, min(len(os.sched_getaffinity(0)), fitting))
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--all", action="store_true", help="every enforcement test")
    parser.add_argument("--guests", type=int, default=guests, help="how many to run at once")
    options, arguments = parser.parse_known_args()
    if options.all:
        arguments += [f"tests/{name}" for name in ALL]
    elif not any(Path(word.partition("::")[0]).exists() for word in arguments):
        arguments += [line for line in DEFAULT.read_text().splitlines() if line and line[0] != "#"]
    return options.guests, arguments


def main():
    os.umask(0o022)
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the guests are ended
    guests, arguments = parse_arguments()
    results = Results(collect(arguments))
    with (
        tempfile.TemporaryDirectory(prefix="enforcer-kernel-", dir="/var/tmp") as directory,
        contextlib.suppress(KeyboardInterrupt),
    ):
        command = image.build(Path(directory), arguments, results.tests)
        asyncio.run(run_all(command, Path(directory), guests, results))
    return results.summarise()


if __name__ == "__main__":
    sys.exit(main())
