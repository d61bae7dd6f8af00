import contextlib

import pytest

from tests.control.support import Session


@pytest.fixture
def start(user):
    with contextlib.ExitStack() as runs:

        def start(*grants, **options):
            run = Session(user, *grants, **options)
            runs.callback(run.process.wait)
            runs.callback(run.process.stdin.close)
            return run

        yield start
