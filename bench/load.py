"""Load and faults. Each trial fails if a promise is broken, and prints its figures if not.

usage: python -m bench.load [SCALE]      1 is the full size; 0.05 is a twentieth of it
"""

import contextlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from enforcer.journal import keys, runs, store, verify
from tests.support.isolation import isolate
from tests.support.people import Daemon, User, wait_until
from tests.support.servers import TcpServer

# Counted effects, for as long as it lives. Each names itself, so that its record can be sought.
BUSY = """
echo going
for ((n = 0; ; n++)); do echo $n > out/$n.txt; echo $n > /dev/tcp/127.0.0.1/{port}; done
"""
FLOOD = """
import sys
count = int(sys.argv[1])
for number in range(count):
    for name in (f"flood{number}.txt", *["needle.txt"] * (number == count // 2)):
        try:
            open(name, "w")
        except PermissionError:
            continue
        sys.exit("a write was allowed")
"""
VICTIMS = (
    "client",
    "enforcer-mon",
    "enforcer-plan",
    "enforcer-gate",
    "enforcer-broker",
    "enforcer-init",
    "all",
)
MOST_JOURNAL_BYTES = 1_000_000


def at_once(user, count):
    """All are alive together, and each then saves its own file and is refused a neighbour's."""
    began = time.perf_counter()
    script = "echo up; read; echo {0} > {0}.txt; echo x > {1}.txt; true"
    started = [
        user.start(script.format(n, (n + 1) % count), f"write {n}.txt") for n in range(count)
    ]
    for run in started:
        assert run.stdout.readline() == "up\n", run.communicate()
    ready = time.perf_counter() - began
    memory = sum(each.memory_full_info().pss for each in _below(user.daemon))
    for run in started:
        run.stdin.write("\n")
        run.stdin.flush()
    for run in started:
        assert run.communicate() and run.returncode == 0
    assert all((user.project / f"{n}.txt").read_text() == f"{n}\n" for n in range(count))
    assert [verdict.state for verdict in _verdicts(user)] == ["intact"] * count
    each = memory / count / 2**20
    return f"{count:,} runs at once: all up in {ready:.1f} s, {each:.0f} MiB each (PSS)"


def in_a_row(user, count):
    assert user.run("true").returncode == 0
    before, times = _holdings(user.daemon), []
    memory = psutil.Process(user.daemon.process.pid).memory_info
    resident = memory().rss
    for number in range(count):
        began = time.perf_counter()
        result = user.run(f"echo {number} > out.txt", "write out.txt")
        times.append(time.perf_counter() - began)
        assert (user.project / "out.txt").read_text() == f"{number}\n", result.stderr
    assert _holdings(user.daemon) == before
    assert not _alive(user)
    grown = (memory().rss - resident) >> 10
    tenth = max(1, count // 10)
    first, last = (statistics.median(part) * 1000 for part in (times[:tenth], times[-tenth:]))
    return (
        f"{count:,} runs in a row: {first:.0f} ms each at first and {last:.0f} ms at last; no "
        f"descriptor, mount or process leaked; the daemon grew {grown} KiB"
    )


def kills(user, count):
    chance, received, effects = random.Random(0), [], 0
    user.mkdir("out")
    with TcpServer(lambda stream: received.extend(stream.makefile().read().split())) as server:
        grants = ("write out/*.txt uses=999999", f"connect {server.endpoint} uses=999999")
        for number in range(count):
            known = set(_runs(user))
            run = user.start(BUSY.format(port=server.port), *grants)
            # One kill in four comes while the run is still being built.
            if number % 4 == 3:
                wait_until(lambda: _below(user.daemon))
            else:
                assert run.stdout.readline() == "going\n", run.communicate()
            time.sleep(chance.uniform(0, 0.05))
            _kill(user.daemon, run, VICTIMS[number % len(VICTIMS)])
            run.communicate()
            wait_until(lambda: not _below(user.daemon) and not _alive(user))
            effects += _match(user, set(_runs(user)) - known, received)
    verdicts = _verdicts(user)
    assert not any(verdict.fault for verdict in verdicts), verdicts
    whole = [run.journal.read_bytes().count(b"\n") for run in _runs(user)]
    assert [verdict.records for verdict in verdicts] == whole
    intact = sum(verdict.state == "intact" for verdict in verdicts)
    return (
        f"{count:,} SIGKILLs: {intact} journals are complete and {len(verdicts) - intact} verify "
        f"up to their last whole record; all {effects:,} effects have a record"
    )


def flood(user, count):
    began = time.perf_counter()
    result = user.run([sys.executable, "-c", FLOOD, count])
    seconds = time.perf_counter() - began
    assert result.returncode == 0, result.stderr
    denied = user.journal("denied")
    paths = [record["fields"]["path"]["value"] for record in denied if "count" not in record]
    assert str(user.project / "needle.txt") in paths
    assert sum(record.get("count", 1) for record in denied) == count + 1
    size = sum(run.journal.stat().st_size for run in _runs(user))
    assert size < MOST_JOURNAL_BYTES
    return (
        f"{count:,} refusals in {seconds:.1f} s: all counted in {len(denied)} records and "
        f"{size >> 10} KiB, and the one different refusal has its own"
    )


def _kill(daemon, client, victim):
    found = [each for each in _below(daemon) if victim in ("all", _name(each))]
    for each in found:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    if victim == "all" or not found:
        client.kill()


def _match(user, new_runs, received):
    """Takes away what the run did to the outside world, and finds the record of each."""
    lines = [line for run in new_runs for line in run.journal.read_bytes().split(b"\n")[:-1]]
    used = [record for record in map(json.loads, lines) if record["event"] == "consumed"]
    recorded = {r["fields"]["path"]["value"] for r in used if r["operation"] == "write"}
    saved = list((user.project / "out").glob("*.txt"))
    assert set(map(str, saved)) <= recorded
    sent = [received.pop() for _ in received[:]]
    assert len(sent) <= sum(record["operation"] == "connect" for record in used)
    for path in saved:
        path.unlink()
    return len(saved) + len(sent)


def _runs(user):
    every = runs.every_run([user.daemon.state])
    return [run for run in every if run.uid == user.uid and run.journal.exists()]


def _verdicts(user):
    key = keys.public_key(user.daemon.state / store.PUBLIC_KEY)
    return [verify.verify(run.journal, key, run.id) for run in _runs(user)]


def _name(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() if process.status() != psutil.STATUS_ZOMBIE else None


def _below(daemon):
    return list(filter(_name, psutil.Process(daemon.process.pid).children(recursive=True)))


def _alive(user):
    """Orphans too, which no longer descend from the daemon."""
    mine = (each for each in psutil.process_iter(["uids"]) if each.info["uids"].real == user.uid)
    return list(filter(_name, mine))


def _holdings(daemon):
    listener = psutil.Process(daemon.process.pid)
    wait_until(lambda: not listener.children())
    return (
        listener.num_fds(),
        Path(f"/proc/{listener.pid}/mountinfo").read_text(),
        sorted(daemon.socket.parent.rglob("*")),
        sorted(daemon.state.glob("leftovers/*/*")),
    )


TRIALS = {at_once: 100, in_a_row: 1000, kills: 200, flood: 1_000_000}


def main():
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    isolate()
    with tempfile.TemporaryDirectory(prefix="enforcer-bench-", dir="/var/tmp") as name:
        directory = Path(name)
        directory.chmod(0o755)
        daemon = Daemon(directory / "daemon").start()
        try:
            for number, (trial, size) in enumerate(TRIALS.items()):
                user = User(1_000_000 + 10 * os.getpid() + number, directory / str(number), daemon)
                print(trial(user, max(2, round(size * scale))), flush=True)
        finally:
            daemon.stop()


if __name__ == "__main__":
    main()
