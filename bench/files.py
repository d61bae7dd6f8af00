"""Starting, file work and memory, beside no sandbox and three others.

usage: python -m bench.files [--rounds N] [--alone] [WORK]...
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from bench import rivals
from enforcer.kernel import mounts
from tests.support.isolation import isolate
from tests.support.people import Daemon, User, run_line

FILES = 10_000
SAVES = 200
SET_UP = f"""
set -e
python3 - <<'END'
import os, random
generator = random.Random(0)
words = ["%x" % generator.getrandbits(24) for _ in range(2000)]
for number in range({FILES}):
    directory = f"source/part{{number // 500}}/module{{number // 20}}"
    os.makedirs(directory, exist_ok=True)
    with open(f"{{directory}}/file{{number}}.txt", "w") as file:
        file.write(" ".join(generator.choices(words, k=generator.randint(20, 1200))))
os.mkdir("c")
for number in range(12):
    with open(f"c/unit{{number}}.c", "w") as file:
        file.write("#include <stdio.h>\\n#include <stdlib.h>\\n")
        for f in range(120):
            body = f'for (int i = 0; i < n; i++) s += rand() % (i + {{f}} + 1); printf("%d", s);'
            file.write(f"int f{{number}}_{{f}}(int n) {{{{ int s = 0; {{body}} return s; }}}}\\n")
END
tar cf source.tar source
tar cf tenth.tar source/part0 source/part1
cd source; git init -q; git add .
git -c gc.auto=0 -c user.name=b -c user.email=b@example.org commit -qm all
git gc -q; cd ..
python3 -m venv venv
python3 -m venv --without-pip empty
"""
PIP = "TMPDIR=/var/tmp venv/bin/pip"
INSTALL = "install -q --no-index --no-cache-dir /usr/share/python-wheels/*.whl"
WORK = {
    "start": "true",
    "clone": "git clone -q --no-local source out",
    "untar": "mkdir out && tar xf source.tar -C out",
    "untar-tenth": "mkdir out && tar xf tenth.tar -C out",
    "pip": f"cp -a empty out && {PIP} --python out/bin/python {INSTALL}",
    # This builds in /var/tmp, which a run has to itself, so what would be moved is copied.
    "pip-target": f"{PIP} {INSTALL} --target out",
    "cc": "mkdir out; cd out; export TMPDIR=/var/tmp; gcc -O2 -fPIC -shared ../c/*.c -o lib.so",
    "read": "for i in $(seq 10); do grep -r nowhere source; done; true",
    "compute": "python3 -c 'sum(i * i for i in range(40_000_000))'",
}
SAVING = f"""
import os, statistics, time
os.mkdir("out")
times = []
for number in range({SAVES}):
    start = time.perf_counter()
    with open(f"out/{{number}}.txt", "w") as file:
        file.write("x" * 1000)
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
"""


def timed(user, prefix, script):
    user.bare("rm -rf out; sync")
    command = ["true"] if script == "true" else ["bash", "-c", script]
    start = time.perf_counter()
    result = user.bare([*prefix, *command])
    assert result.returncode == 0, (prefix, result.stderr)
    return time.perf_counter() - start


def compare(user, prefixes, name, rounds):
    """Rounds go through every sandbox in turn, so that drift falls on all alike."""
    times = {sandbox: [] for sandbox in prefixes}
    for _ in range(rounds * 5 if name == "start" else rounds):
        for sandbox, prefix in prefixes.items():
            times[sandbox].append(timed(user, prefix, WORK[name]))
    medians = {sandbox: statistics.median(each) for sandbox, each in times.items()}
    cells = (
        f"{sandbox} {seconds * 1000:.0f} ms"
        + ("" if name == "start" or sandbox == "bare" else f" ({seconds / medians['bare']:.2f}x)")
        for sandbox, seconds in medians.items()
    )
    print(f"{name:<12}", ", ".join(cells), flush=True)


def memory(user, script):
    """PSS of our processes, once the work is done. The listener's own share is left out."""
    user.bare("rm -rf out")
    with user.start(f"{script}; echo done; exec cat", "write ./") as run:
        run.stdout.readline()
        below = psutil.Process(user.daemon.process.pid).children(recursive=True)
        ours = [psutil.Process(run.pid), *(p for p in below if p.name().startswith("enforcer"))]
        sizes = {process.name(): process.memory_full_info() for process in ours}
        run.communicate()
    parts = ", ".join(f"{name} {size.pss / 1e6:.1f}" for name, size in sizes.items())
    shared, own = (sum(getattr(size, kind) for size in sizes.values()) for kind in ("pss", "uss"))
    return f"{shared / 1e6:.1f} MB PSS ({parts}), {own / 1e6:.1f} MB USS"


def counted_save(user):
    user.bare("rm -rf out")
    grant = f"write out/*.txt uses={SAVES}"
    return float(user.run(["python3", "-c", SAVING], grant).stdout)


@contextlib.contextmanager
def newcomer():
    with tempfile.TemporaryDirectory(prefix="enforcer-bench-", dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        daemon = Daemon(Path(directory, "daemon")).start()
        try:
            user = User(200_000, Path(directory, "user"), daemon)
            user.environment["PATH"] = "/usr/bin:/bin:/usr/local/bin"
            yield user
        finally:
            daemon.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave out the other sandboxes")
    parser.add_argument("work", nargs="*", default=[*WORK, "save", "memory"])
    options = parser.parse_args()
    if not options.alone:
        rivals.install()
    isolate()
    with newcomer() as user:
        prepared = user.bare(SET_UP)
        assert prepared.returncode == 0, prepared.stderr
        prefixes = {"bare": [], "enforcer": run_line([], ["write ./"], ["--quiet"])}
        prefixes |= {} if options.alone else rivals.prefixes(user.project)
        for name in options.work:
            if name in WORK:
                compare(user, prefixes, name, options.rounds)
        if "memory" in options.work:
            for name in ("start", "untar-tenth", "untar"):
                print(f"memory after {name}: {memory(user, WORK[name])}")
        if "save" in options.work:
            print(f"one counted save, on disk: {counted_save(user):.2f} ms")
    if "save" in options.work:
        mounts.move_mount(mounts.fsmount("tmpfs", 0), "/tmp")
        with newcomer() as user:
            print(f"one counted save, on tmpfs, where syncs are free: {counted_save(user):.2f} ms")


if __name__ == "__main__":
    main()
