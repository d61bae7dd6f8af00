"""The whole time of one `enforcer hook` process inside a run, as an agent waits for it."""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.isolation import isolate
from tests.support.people import Daemon, User

ROUNDS = 40
_EDIT = {"hook_event_name": "PreToolUse", "tool_name": "Write"}
_RESULT = {"hook_event_name": "PostToolUse", "tool_name": "Read"}
EVENTS = {
    "a granted edit": {**_EDIT, "tool_input": {"file_path": "granted.txt"}},
    "a refused edit": {**_EDIT, "tool_input": {"file_path": "other.txt"}},
    "a result of 1 kB": {**_RESULT, "tool_response": "some words" * 100},
    "a result of 100 kB": {**_RESULT, "tool_response": "some words" * 10_000},
}
INSIDE = f"""
import json, statistics, subprocess, sys, time

def measure(label, command, text):
    times = []
    for _ in range({ROUNDS}):
        start = time.perf_counter()
        subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.DEVNULL)
        times.append((time.perf_counter() - start) * 1000)
    print(f"{{label:24}}{{statistics.median(times):8.1f}}{{sorted(times)[-2]:8.1f}}")

measure("Python, doing nothing", [sys.executable, "-c", ""], "")
for label, event in json.load(sys.stdin).items():
    measure(label, ["enforcer", "hook", "claude"], json.dumps(event))
"""


def main() -> None:
    isolate()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        daemon = Daemon(directory / "daemon").start()
        try:
            user = User(200_000, directory / "user", daemon)
            command = [sys.executable, "-c", INSIDE]
            result = user.run(command, "write granted.txt", input=json.dumps(EVENTS))
        finally:
            daemon.stop()
    if result.returncode:
        sys.exit(result.stderr)
    print(f"{'ms a call':24}{'median':>8}{'p95':>8}\n{result.stdout}", end="")


if __name__ == "__main__":
    main()
