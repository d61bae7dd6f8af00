"""What the guard costs: holding a file, its first search, and a hidden file's moment uncovered.

usage: python -m bench.held
"""

import statistics
import time

from bench.files import newcomer
from tests.support.isolation import isolate

ROUNDS = 100
FILES = 100_000
WRITING = f"""
import os, statistics, time
os.mkdir(".codex")
times = []
for number in range({ROUNDS}):
    start = time.perf_counter()
    with open(f".codex/{{number}}", "w") as file:
        file.write("x" * 1000)
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
"""
FIRST_CHANGE = """
import time
start = time.perf_counter()
open("first", "w").close()
print((time.perf_counter() - start) * 1000)
"""
# Reads as fast as it can, and prints for how long it saw each version of the secret.
READING = """
import time
print("ready", flush=True)
since = None
while True:
    is_secret = open(".env").read().startswith("SECRET")
    if is_secret and since is None:
        since = time.perf_counter()
    elif since is not None and not is_secret:
        print((time.perf_counter() - since) * 1000, flush=True)
        since = None
"""


def uncovered(user):
    user.write(".env", "SECRET=1\n")
    with user.start(["python3", "-c", READING]) as run:
        run.stdout.readline()
        times = []
        for _ in range(ROUNDS):
            user.write("next", "SECRET=2\n").rename(user.project / ".env")
            times.append(float(run.stdout.readline()))
            time.sleep(0.02)
        run.terminate()
    return f"median {statistics.median(times):.1f} ms, at most {max(times):.1f} ms"


def first_change(user):
    runs = (user.run(["python3", "-c", FIRST_CHANGE], "write ./") for _ in range(5))
    return f"{statistics.median(float(run.stdout) for run in runs):.0f} ms"


def main():
    isolate()
    with newcomer() as user:
        print(f"a replaced hidden file is readable for: {uncovered(user)}")
        print(f"the first change in an empty project: {first_change(user)}")
        held = float(user.run(["python3", "-c", WRITING], "write ./").stdout)
        print(f"one new held file: {held:.1f} ms")
        for number in range(FILES):
            user.write(f"source/{number // 1000}/{number // 20}/{number}.txt")
        print(f"the first change beside {FILES:,} files: {first_change(user)}")


if __name__ == "__main__":
    main()
