"""Random file calls give the same results, errnos and tree under `write ./` as with no sandbox."""

import os
from pathlib import Path

from tests.files.support import PYTHON, bare_and_confined

# For a longer search: DIFFERENTIAL_SEEDS=500 pytest tests/files/test_differential.py
SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "20")))
CALLS = 300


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
