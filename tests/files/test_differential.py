"""Random file calls give the same results, errnos and tree under a grant as with no sandbox."""

import os
from pathlib import Path

import pytest

from tests.files.support import PYTHON, bare_and_confined, differences, snapshot

# For a longer search: DIFFERENTIAL_SEEDS=500 pytest tests/files/test_differential.py
SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "20")))
CALLS = 300
WRITERS_STEPS = 250


def test_random_calls(user):
    program = user.write("calls.py", Path(__file__).with_name("random_calls.py").read_text())
    # The other half work in directories that the run itself makes.
    for seed in SEEDS[::2]:
        for name in ("file", "old/a", "old/old/file"):
            user.write(f"{seed}/{name}", name)
        link = user.project / f"{seed}/link"
        link.symlink_to("old/old")
        os.lchown(link, user.uid, user.uid)

    result = bare_and_confined(user, [PYTHON, program, CALLS, *SEEDS])

    succeeded = {line.split()[2] for line in result.stdout.splitlines() if "] ok " in line}
    assert len(succeeded) == program.read_text().count("def do_")


@pytest.mark.parametrize("seed", SEEDS[::20])
def test_random_writers_under_counted_grants(user, seed):
    program = user.write("writers.py", Path(__file__).with_name("random_writers.py").read_text())
    directories = [user.project / "logs", user.home / "logs", user.outside / "logs"]
    command = [PYTHON, program, WRITERS_STEPS, seed, *directories]

    def outcome(run):
        for directory in directories:
            user.bare(["rm", "-rf", directory])
            user.write(directory / "a.log", "old\n")
        result = run()
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines(), list(map(snapshot, directories))

    lines, trees = outcome(lambda: user.bare(command))
    grants = [f"write '{directory}/*.log' uses=any" for directory in directories]
    confined_lines, confined_trees = outcome(lambda: user.run(command, *grants))

    assert confined_lines == lines
    assert list(map(differences, trees, confined_trees)) == [{}] * 3
    succeeded = {line.split()[0] for line in lines if line.split()[1] == "ok"}
    assert len(succeeded) == program.read_text().count("def do_")
