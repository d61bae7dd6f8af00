"""Journals made in the test's own process, by the launcher's and the writer's real code."""

import os
from pathlib import Path
from unittest import mock

from enforcer.journal import keys
from enforcer.privileged.launcher import state as launcher
from enforcer.protocol.launcher import Account
from enforcer.service.journal import reopening
from enforcer.service.journal.writer import Journal


def create(state, uid):
    """Returns the open journal, with its path added as `directory`."""
    files, key = _opened(state, launcher.new_run, uid)
    _in(state, launcher.mark_last, uid, files.run)
    journal = Journal.create(files, key)
    journal.directory = Path(files.path)
    return journal


def accept(state, directory, records):
    where = int(directory.parent.name), directory.name
    reopening.append(*_opened(state, launcher.reopen_run, *where), records)


def _opened(state, how, *arguments):
    files = _in(state, how, *arguments, Account(os.geteuid(), os.getegid()))
    return files, keys.private_key(_in(state, launcher.open_key))


def _in(state, action, *arguments):
    umask = os.umask(0o022)  # the daemon's
    try:
        with mock.patch.dict(os.environ, ENFORCER_STATE_DIR=str(state)):
            return action(*arguments)
    finally:
        os.umask(umask)
