"""Whatever strikes a run, no line is lost unsaid, and every exit status tells the truth."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.faults.machine import Machine
from tests.faults.trial import MARK, Trial
from tests.support.people import User

pytestmark = pytest.mark.needs_root

# The long form: make test-faults. To repeat one trial: FAULT_SEEDS=17:18
SEEDS = range(*map(int, os.environ.get("FAULT_SEEDS", "0:12").split(":")))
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
@pytest.mark.sampled
def test_no_line_is_lost_and_no_status_lies(machines, seed, record_property):
    machine = machines[seed % 2]
    machine.recover()
    user = User(FIRST_UID + seed, machine.home_disk.directory / str(seed), machine.daemon)
    trial = Trial(seed, user, machine)

    status, said = trial.play()

    machine.recover()
    [run] = os.listdir(trial.undo_data)
    reported = said
    if "kill" in trial.faults:
        reported += user.run("true").stderr  # which closes a run that was cut short
        reported += user.enforcer("journal", "show", run, "--json").stdout
    problems = [*untruths(trial, status, said)]
    missing = set(trial.owed) - kept(trial, reported)
    undo = user.enforcer("undo", run, "--yes")
    trial.story.append(f"undo gave {undo.returncode}: {undo.stdout}{undo.stderr}")
    problems += losses(trial, missing, status, said, undo)
    problems += undo_faults(trial, undo, set(trial.owed) - missing, reported)
    assert not problems, "\n".join([*problems, *trial.story])
    record_property("faults", sorted(trial.faults))
    record_property("lost and said", sorted(missing))
    shutil.rmtree(user.home.parent)
    shutil.rmtree(trial.undo_data)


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
        name = re.escape(os.path.basename(path))
        if mark.startswith("<user"):
            # With no room for undo data, a run may still change what it found at its start.
            is_old = mark in (trial.originals[path] or "") and "state" in trial.faults
            is_named = re.search(rf"\b{name}\b", undo.stdout + undo.stderr)
            if not (is_old and undo.returncode and is_named):
                yield f"{mark} is lost"
        elif not (mark in trial.at_risk and trial.faults):
            yield f"{mark} is lost, though it had reached its file"
        elif status == 0:
            yield f"{mark} is lost, and the exit status is 0"
        elif not (trial.has_lost_its_voice or re.search(rf"(save|cut off) '[^']*/{name}'", said)):
            yield f"{mark} is lost, and its save did not fail"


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
    own = trial.user.home.parent.rglob("*")
    files = [path for path in own if str(path) in trial.paths or _is_named(path, said)]
    for path in trial.undo_data.rglob("*"):
        if path.parent.name != "collided" or _is_named(path, said):
            files.append(path)
    texts = (file.read_text(errors="replace") for file in filter(Path.is_file, files))
    return {mark for text in texts for mark in MARK.findall(text)}


def _is_named(path, said):
    return re.search(rf"[/' ]{re.escape(path.name)}(?![\w./-])", said)
