"""Whatever strikes a run, no line is lost unsaid, and every exit status tells the truth."""

import os
import shutil
from pathlib import Path

import pytest

from tests.faults.machine import Machine
from tests.faults.trial import MARK, Trial
from tests.support.people import User

# The long form: make test-faults. To repeat one trial: FAULT_SEEDS=17:18
SEEDS = range(*map(int, os.environ.get("FAULT_SEEDS", "0:20").split(":")))
FIRST_UID = 400_000


@pytest.fixture(scope="module")
def machines(session_workspace):
    made = []
    for has_one_disk in (False, True):
        directory = session_workspace / f"machine-{has_one_disk:d}"
        directory.mkdir()
        made.append(Machine(directory, has_one_disk))
    yield made
    for machine in made:
        machine.close()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_line_is_lost_and_no_status_lies(machines, seed, record_property):
    machine = machines[seed % 2]
    machine.recover()
    user = User(FIRST_UID + seed, machine.home_disk.directory / str(seed), machine.daemon)
    trial = Trial(seed, user, machine)

    status, said = trial.play()

    machine.recover()
    if "kill" in trial.faults:
        said += user.run("true").stderr  # which closes a run that was cut short
    problems = [*untruths(trial, status, said)]
    missing = set(trial.owed) - kept(trial, said)
    undo = user.enforcer("undo", "last", "--yes")
    trial.story.append(f"undo gave {undo.returncode}: {undo.stdout}{undo.stderr}")
    problems += losses(trial, missing, status, said, undo)
    problems += undo_faults(trial, undo, set(trial.owed) - missing, said)
    assert not problems, "\n".join([*problems, *trial.story])
    record_property("faults", sorted(trial.faults))
    record_property("lost and said", sorted(missing))
    shutil.rmtree(user.home.parent)


def untruths(trial, status, said):
    if not trial.faults and status != trial.status:
        yield f"nothing went wrong, but the exit status is {status}"
    if status == 0 and not (trial.has_finished and trial.status == 0):
        yield "the command did not exit 0"
    if status not in (trial.status, -9, 137) and not said:
        yield f"the exit status {status} comes with no reason"
    if "Traceback" in said:
        yield "a traceback was shown"


def losses(trial, missing, status, said, undo):
    for mark in sorted(missing):
        path = trial.owed[mark]
        is_named = os.path.basename(path) in said or "kill" in trial.faults
        if mark.startswith("<run") and not (trial.faults and status != 0 and is_named):
            yield f"{mark} is lost, and its save did not fail"
        # With no room for undo data the run goes on, and the user is told.
        if mark.startswith("<user") and not ("state" in trial.faults and undo.returncode):
            yield f"{mark} is lost"


def undo_faults(trial, undo, were_kept, said):
    if "Traceback" in undo.stderr:
        yield "undo showed a traceback"
    for mark in were_kept - kept(trial, said + undo.stdout):
        yield f"undo lost {mark}"
    for path, original in trial.originals.items():
        now = Path(path).read_text() if os.path.exists(path) else None
        if undo.returncode == 0 and path not in trial.edited and now != original:
            yield f"undo succeeded, but {path} is not back"
    if undo.returncode and not (trial.faults or trial.edited):
        yield "undo failed with no cause"


def kept(trial, said):
    """The marks in the files themselves, in undo's data, and in copies that were reported."""
    user = trial.user
    undo_data = (user.daemon.state / "undo" / str(user.uid)).rglob("*")
    own = [p for p in user.home.parent.rglob("*") if str(p) in trial.paths or p.name in said]
    files = filter(Path.is_file, (*undo_data, *own))
    return {mark for file in files for mark in MARK.findall(file.read_text(errors="replace"))}
