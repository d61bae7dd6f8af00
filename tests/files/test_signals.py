"""A signal does not fail a call that waits for a busy broker. bench/signals.py gives the rates."""

import signal
import sys
from pathlib import Path

import pytest

from tests.daemon.test_lifetime import is_gone, processes_of
from tests.support.people import wait_until

# For each line it makes one call, as a new caller. At the end, one more that Python never retries.
CALLER = """
import os, signal, sys, threading
signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
while sys.stdin.readline() == "call\\n":
    thread = threading.Thread(target=os.access, args=(".", os.W_OK))
    thread.start()
    thread.join()
    print(flush=True)
os.mkdir("made")
"""
# Long series from one thread, which the broker receives itself, between those from several.
MIXED = """
import os
from concurrent.futures import ThreadPoolExecutor
for turn in range(3):
    for number in range(300):
        os.mkdir(f"{turn}-alone-{number}")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(os.mkdir, (f"{turn}-together-{number}" for number in range(100))))
"""


def forwarded(receiver):
    """Its first write only says that it is ready."""
    return int(Path(f"/proc/{receiver.pid}/io").read_text().split("syscw:")[1].split()[0]) - 1


@pytest.fixture
def receiving(user):
    def call():
        print("call", file=run.stdin, flush=True)
        return run.stdout.readline()

    with user.start([sys.executable, "-c", CALLER], "write ./") as run:
        call()
        receiver = processes_of(user, run)["enforcer-recv"]
        wait_until(lambda: call() and forwarded(receiver) > 0)
        yield run, receiver
        run.kill()


@pytest.mark.both_modes
def test_a_call_that_waits_for_the_broker_outlasts_a_signal(user, receiving):
    run, receiver = receiving
    broker = receiver.parent()
    (caller,) = (each for each in broker.children(recursive=True) if "python" in each.name())
    wait_until(lambda: receiver.status() == "sleeping")
    earlier = forwarded(receiver)

    broker.suspend()
    try:
        print("go", file=run.stdin, flush=True)
        wait_until(lambda: forwarded(receiver) > earlier)
        caller.send_signal(signal.SIGUSR1)
        wait_until(lambda: caller.status() == "disk-sleep")  # as a killable wait shows
    finally:
        broker.resume()

    assert (run.communicate()[0], run.returncode) == ("handled\n", 0)
    assert (user.project / "made").is_dir()
    wait_until(lambda: is_gone(receiver))


@pytest.mark.parametrize("victim", ["enforcer-recv", "enforcer-broker"])
def test_the_run_and_its_receiver_end_together(user, receiving, victim):
    run, receiver = receiving
    processes_of(user, run)[victim].kill()

    assert run.wait() == 125
    wait_until(lambda: is_gone(receiver))


def test_no_call_is_lost_when_receiving_changes_hands(user):
    result = user.run([sys.executable, "-c", MIXED], "write ./")

    assert result.returncode == 0, result.stderr
    assert len(list(user.project.iterdir())) == 1200
