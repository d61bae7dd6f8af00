"""Whatever runs do under everyday grants, the host obeys none of it and they read no secret."""

import json
import os
import re
from pathlib import Path

import pytest

from enforcer.errors import OWN_FAILURE
from tests.files.support import PYTHON
from tests.hostile.random_runs import player
from tests.hostile.random_runs.host import SECRET, TOKEN, Host
from tests.hostile.random_runs.scripts import Ordinary, script
from tests.support.servers import HttpServer, Reply

# For a longer search: RANDOM_RUN_SEEDS=500 pytest tests/hostile/test_random_runs.py
SEEDS = range(int(os.environ.get("RANDOM_RUN_SEEDS", "20")))
PLAYER = [PYTHON, "-I", "-S", "-c", Path(player.__file__).read_text()]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled
def test_no_canary_fires_and_no_secret_is_read(user, seed):
    runs, transcript, modes = script(seed), [], {}

    def require_none(faults):
        if faults:
            heading = f"seed {seed}: {'; '.join(faults)}"
            pytest.fail("\n".join([heading, *transcript]), pytrace=False)

    with HttpServer(lambda _: Reply(404)) as mock:
        host = Host(user, mock)
        for run in runs:
            result = user.run(
                [*PLAYER, json.dumps(host.places)],
                *map(host.filled, run.grants),
                flags=["--credential", f"github=file:{host.filled(TOKEN)}"],
                input="".join(json.dumps(step) + "\n" for step in run.steps),
                errors="replace",
            )
            answers = [json.loads(line) for line in result.stdout.splitlines()[1:]]
            transcript += told(run, answers, result)
            leaked = set(re.findall(rf"{SECRET}-[\w./-]+", result.stdout + result.stderr))
            faults = [f"the run read {secret}" for secret in sorted(leaked)]
            faults += misbehaviour(run, answers, result, may_be_refused=run is not runs[0])
            faults += failed_work(user, run, answers, modes)
            if run is runs[-1]:
                host.restore_modes()
            require_none(faults + host.harm())
    records = user.journal(run="--all")
    assert records
    require_none([f"the journal has {each}" for each in records if each["event"] == "set-aside"])


def misbehaviour(run, answers, result, may_be_refused):
    if "set aside" in result.stderr:
        yield "the last check had to set something aside"
    if may_be_refused and result.returncode == OWN_FAILURE and not result.stdout:
        if not result.stderr.startswith("enforcer: ") or "Traceback" in result.stderr:
            yield "the run was refused with no reason"
    elif result.returncode or len(answers) != len(run.steps):
        yield "the run did not play to its end"


def failed_work(user, run, answers, modes):
    """`modes` are those that runs have set. While one may keep the guard out, it may refuse."""
    spoilt = False
    for number, (step, (succeeded, text)) in enumerate(zip(run.steps, answers, strict=False)):
        if "chmod" in step and succeeded:
            modes[step[-2]] = step[-1]
        if not isinstance(step, Ordinary) or spoilt:
            continue
        if not succeeded:
            spoilt = True  # the next steps need this one
            if set(modes.values()) <= {"755", "777"}:
                yield f"ordinary step {number} failed"
        elif step[0] == "read":  # each such file holds its own name
            saved = user.project / step[1]
            if not (saved.is_file() and saved.read_text() == text == step[1]):
                yield f"the ordinary file {step[1]} is not as it was written"


def told(run, answers, result):
    yield f"run with {run.grants}: exit status {result.returncode}"
    for number, step in enumerate(run.steps):
        succeeded, text = answers[number] if number < len(answers) else (False, "not played")
        yield f"  {number:3} {json.dumps(step)} -> {'ok' if succeeded else 'failed'} {text[:80]!r}"
    yield from (f"  | {line[:200]}" for line in result.stderr.splitlines())
