"""Time and peak memory of the journal's tools, on a small and a million-record journal.

usage: python -m bench.journal [RECORDS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from enforcer.journal import keys, store
from enforcer.journal.events import INIT_NAME
from tests.support import journals

COMMANDS = (
    "verify",
    "show --destination needle",
    "show --json",
    "why",
    "report",
    "export --format profile",
)
MANY_RUNS = 5000
# The child reports its own peak, since ru_maxrss would carry this process's over the exec.
MEASURED = """
import sys
from enforcer.main import main
status = main()
print(open("/proc/self/status").read(), file=sys.stderr)
sys.exit(status)
"""
WITNESS = {"source": "user", "channel": "flag", "place": "--grant 1", "span": "write 'out/*.csv'"}
PROCESS = {
    "pid": 4242,
    "name": "python3",
    "exe": "/usr/bin/python3",
    "ancestors": [
        {"pid": 4241, "name": "bash", "exe": "/usr/bin/bash"},
        {"pid": 4240, "name": INIT_NAME, "exe": "/usr/bin/python3"},
    ],
}


def start(state):
    journal = journals.create(state, os.geteuid())
    journal.append("started", uid=os.geteuid(), user="user", program="bash", cwd="/project")
    return journal


def effect(name):
    field = {"value": f"/project/out/{name}.csv", "source": "user", "owner": "user"}
    fields = {"path": {**field, "witness": WITNESS}}
    return {"operation": "write", "fields": fields, "holder": "main", "process": PROCESS}


def write(state, records):
    journal = start(state)
    journal.append("granted", grant="g1", uses=records, selection="write ...", **effect("*"))
    began = time.perf_counter()
    for number in range(records // 2):
        members = {"lease": f"l{number}", "grant": "g1", **effect(number)}
        journal.append("issued", uses=1, ttl=30, **members)
        journal.append("consumed", **members)
    each = (time.perf_counter() - began) / records
    journal.append("denied", code="not-granted", **effect("needle"))
    journal.close(status=0)
    size = (journal.directory / store.JOURNAL).stat().st_size
    print(f"{records:,} records: {size / 1e6:,.0f} MB, {each * 1e6:.0f} us an append")


def measure(state, command):
    began = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", MEASURED, "journal", *command.split()],
        env={**os.environ, "ENFORCER_STATE_DIR": str(state)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    )
    peak = int(result.stderr.rpartition("VmHWM:")[2].split()[0]) / 1024
    print(f"  {command:<28}{time.perf_counter() - began:7.2f} s{peak:6.0f} MiB", flush=True)


def main():
    with tempfile.TemporaryDirectory(prefix="enforcer-bench-", dir="/var/tmp") as directory:
        state = Path(directory)
        keys.ensure(state)
        for records in (10_000, int(sys.argv[1]) if sys.argv[1:] else 1_000_000):
            write(state, records)
            for command in COMMANDS:
                measure(state, command)
        for _ in range(MANY_RUNS):
            (journal := start(state)).close(status=0)
        print(f"{MANY_RUNS:,} runs")
        for command in ("show last", f"show {journal.run[:8]}", "list"):
            measure(state, command)


if __name__ == "__main__":
    main()
