import os
import time

import pytest

from enforcer.journal import keys, store
from tests.support import journals
from tests.support.people import Daemon, wait_until

pytestmark = pytest.mark.needs_root

DAY = 86400


@pytest.fixture
def state(workspace):
    keys.ensure(workspace / "state")
    return workspace / "state"


def clear(state):
    """A daemon applies the policy when it starts."""
    daemon = Daemon(state.parent)
    daemon.environment["ENFORCER_CONFIG_DIR"] = str(state.parent)
    daemon.start()
    try:
        wait_until(lambda: '"retention ' in daemon.log.read_text())
    finally:
        daemon.stop()


def make_run(state, days_ago, uid=1000, live=False):
    journal = journals.create(state, uid)
    journal.append("started", uid=uid, program="true", cwd="/")
    if not live:
        journal.close(status=0)
    then = time.time() - days_ago * DAY
    os.utime(journal.directory / store.JOURNAL, (then, then))
    journal.undo = state / "undo" / str(uid) / journal.run
    journal.undo.mkdir(parents=True)
    return journal


def kept(*runs):
    return [(run.directory.exists(), run.undo.exists()) for run in runs]


def test_by_default_journals_stay_and_undo_data_goes(state):
    old, new = make_run(state, 400), make_run(state, 1)
    clear(state)
    assert kept(old, new) == [(True, False), (True, True)]


def test_old_journals_go_unless_their_run_is_live_or_the_policy_is_broken(state, workspace):
    runs = make_run(state, 9), make_run(state, 1), make_run(state, 99, live=True)
    (workspace / "policy.toml").write_text('[retention]\njournals = "7 days"')
    clear(state)
    assert kept(*runs) == [(True, True)] * 3
    (workspace / "policy.toml").write_text('[retention]\njournals = "7d"')
    clear(state)
    assert kept(*runs) == [(False, False), (True, True), (True, True)]
    assert os.listdir(state / "trash") == []
    runs[2].close(status=0)


def test_a_stale_cache_goes_but_not_one_in_use_nor_what_it_links_to(state, workspace):
    (workspace / "policy.toml").write_text('[retention]\ncaches = "0.001s"')
    live = make_run(state, 0, uid=1001, live=True)
    stale, in_use, precious = state / "caches/1000/a", state / "caches/1001/a", workspace / "dear"
    for directory in (stale, in_use, precious):
        directory.mkdir(parents=True)
    (precious / "file").touch()
    (stale / "link").symlink_to(precious)
    (in_use / "large").write_bytes(os.urandom(1 << 20))
    wait_until(lambda: time.time() > stale.stat().st_ctime + 0.01)
    clear(state)
    assert [stale.exists(), in_use.exists(), (precious / "file").exists()] == [False, True, True]
    assert int((in_use.parent / "usage").read_text()) >> 20 == 1, "what stays is counted, in bytes"
    live.close(status=0)
