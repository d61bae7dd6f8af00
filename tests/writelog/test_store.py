import os
import shutil
from pathlib import Path

import pytest

from enforcer.authority.kinds import KINDS
from enforcer.errors import EnforcerError
from enforcer.user.lib.writelog import store
from enforcer.user.lib.writelog.summary import MAX_PATHS, MAX_SPANS, STILL_RUNNING, Summary, latest
from enforcer.user.lib.writelog.writers import ChangeNotes


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("ENFORCER_STATE_DIR", str(tmp_path / "state"))
    path = Path(store.path())
    path.parent.mkdir(parents=True)
    return path


def test_a_version_1_log_opens_whole(log):
    shutil.copy(Path(__file__).parent / "format-1/log.jsonl", log)
    before = store.load()
    assert before.writable == {
        "/srv/shop/": [(1000, 2000), (5000, STILL_RUNNING)],
        "/srv/notes/*.md": [(3000, 4000)],
    }
    store.tidy()
    after = store.load()
    assert after.writable["/srv/shop/"][1][1] < STILL_RUNNING
    for summary in (before, after):
        assert summary.trees == {"/srv/shop": 2**64 + 1}
        assert summary.moved == {"/srv/shop/new": 1500, "/srv/shop/build": 6000}
        assert summary.removed == {"/srv/shop/old/.git": 1600}
        assert summary.trusted == {"/srv/shop/link": 2500, "/srv/shop/venv": 7000}


@pytest.mark.parametrize("content", ["", '{"version": 2}', "\0\0"])
def test_a_log_that_cannot_be_read_is_not_taken_as_empty(log, content):
    log.write_text(content)
    with pytest.raises(EnforcerError, match="damaged"):
        store.load()


def test_a_full_summary_grows_vaguer_and_forgets_nothing():
    paths = [f"/srv/{number % 7}/{number}/file" for number in range(3 * MAX_PATHS)]
    summary = Summary(version=1, removed=dict.fromkeys(paths, 5))
    for number, path in enumerate(paths):
        pattern = path if number % 2 else path.replace("file", "f*")
        summary.writable[pattern] = [(n, n + 1) for n in range(number * 100, number * 100 + 40, 10)]
    summary.shrink()
    assert max(len(summary.writable), len(summary.removed)) <= MAX_PATHS
    assert sum(map(len, summary.writable.values())) <= MAX_SPANS
    for number, path in list(enumerate(paths))[::17]:
        covering = (v for k, v in summary.writable.items() if KINDS["path"].covers(k, path))
        assert any(start <= number * 100 + 30 <= end for each in covering for start, end in each)
        assert latest(summary.removed, path) == 5
    assert latest(summary.removed, "/home/user") == 0


def test_a_flood_of_moves_takes_few_notes_and_hides_none(log, tmp_path):
    old, changes = tmp_path / "old", ChangeNotes()
    old.mkdir()
    targets = [f"/srv/shop/build/{number}" for number in range(5000)] + ["/srv/shop/docs"]
    for target in targets:
        changes.moving(os.fspath(old), target)
    changes.close()
    assert len(log.read_text().splitlines()) < 2100
    moved = store.load().moved
    assert all(latest(moved, target) for target in targets) and not latest(moved, "/srv/shop/src")
