import shutil

import pytest

from enforcer.journal import keys, store
from tests.journal import sample
from tests.support.people import User


@pytest.fixture
def reader(user_without_daemon):
    return user_without_daemon


@pytest.fixture
def state(reader):
    keys.ensure(reader.daemon.state)
    return reader.daemon.state


@pytest.fixture
def stranger(reader, workspace):
    return User(reader.uid + 50_000, workspace / "stranger", reader.daemon)


@pytest.fixture
def administrator(reader, workspace):
    return User(0, workspace / "administrator", reader.daemon)


@pytest.fixture
def finished(state, reader):
    journal = sample.story(state, reader.uid)
    journal.close(status=0, reason="the command exited")
    return journal


@pytest.fixture
def copy(workspace):
    """The stored format-1 journal, as if it were copied from another machine."""
    return shutil.copytree(sample.FORMAT_1, workspace / "copy") / store.JOURNAL
