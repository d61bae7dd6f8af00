import contextlib
import json
import multiprocessing
import os
import random
import signal
import subprocess
import time

import pytest

from enforcer.journal import chain, keys, runs, store
from enforcer.service.journal import writer
from enforcer.service.journal.writer import JournalError
from tests.journal import sample
from tests.support.people import wait_until

FORK = multiprocessing.get_context("fork")


@contextlib.contextmanager
def mounted(path, kind, options):
    path.mkdir()
    subprocess.run(["mount", "-t", kind, "-o", options, "none", path], check=True)
    try:
        keys.ensure(path)
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def written(journal):
    lines = (journal.directory / store.JOURNAL).read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def test_members_come_back_as_given_and_none_is_left_out(state):
    journal = sample.start(state)
    assert journal.append("denied", durable=True, cause=sample.HOSTILE, lease=None) == 2
    journal.close(status=3)
    first, second, last = written(journal)
    assert (first["format"], first["run"], first["host"]) == (1, journal.run, os.uname().nodename)
    assert second["cause"] == sample.HOSTILE
    assert "lease" not in second
    assert (last["event"], last["status"]) == ("finished", 3)
    assert sample.is_harmless((journal.directory / store.JOURNAL).read_text())


def test_racing_callers_agree_on_one_key_whatever_the_umask(workspace, reader):
    state, barrier = workspace / "new" / "state", FORK.Barrier(6)

    def run():
        os.umask(0o077)
        barrier.wait()
        keys.ensure(state)
        sample.start(state, reader.uid).close(status=0)

    racers = [FORK.Process(target=run) for _ in range(barrier.parties)]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    states = [sample.verdict_on(state, run.directory).state for run in runs.every_run([state])]
    assert states == ["intact"] * barrier.parties
    assert sorted(os.listdir(state)) == ["journal.key", "journal.pub", "runs"]
    assert reader.enforcer("journal", "verify", env={"ENFORCER_STATE_DIR": state}).returncode == 0
    assert "Permission denied" in reader.bare(["cat", state / store.PRIVATE_KEY]).stderr


def test_the_user_reads_but_cannot_alter_and_a_stranger_cannot_read(finished, reader, stranger):
    path = finished.directory / store.JOURNAL
    before = path.read_text()
    assert reader.bare(["cat", path]).stdout == before
    assert stranger.bare(["cat", path]).stdout == ""
    assert stranger.bare(["ls", finished.directory.parent]).returncode != 0
    for attempt in ("echo x >> {}", "rm -f {}", "chmod 666 {}", "touch {}.new", "mv {0} {0}.old"):
        assert reader.bare(attempt.format(path)).returncode != 0
    assert path.read_text() == before
    assert sorted(os.listdir(finished.directory)) == [store.HEAD, store.JOURNAL]


def test_a_collector_finds_each_journal_under_one_name_only(state, finished):
    assert not any(path.is_symlink() for path in state.rglob("*"))
    assert list(state.glob("runs/*/*/journal.jsonl")) == [finished.directory / store.JOURNAL]


def test_a_state_directory_that_a_user_can_change_is_refused(reader, workspace):
    (workspace / "open").mkdir()
    (workspace / "open").chmod(0o777)
    for directory in (reader.outside, workspace / "open"):
        with pytest.raises(JournalError, match="someone other than root can change"):
            keys.ensure(directory)
        assert os.listdir(directory) == []


def test_without_acls_only_root_reads_and_the_user_is_told_why(workspace, reader, administrator):
    with mounted(workspace / "plain", "ramfs", "mode=755") as state:
        sample.start(state, reader.uid).close(status=0)
        there = {"ENFORCER_STATE_DIR": str(state)}
        refused = reader.enforcer("journal", "show", "last", env=there)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "has no ACLs" in refused.stderr
        assert administrator.enforcer("journal", "verify", "last", env=there).returncode == 0


def test_a_journal_at_its_limit_takes_no_more_but_still_ends_intact(state, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", 4096)
    journal = sample.start(state)
    journal.append("denied", cause="x" * 4096)
    with pytest.raises(JournalError, match="has reached its limit"):
        journal.append("consumed")
    journal.close(status=0)
    assert [record["event"] for record in written(journal)] == ["started", "denied", "finished"]
    assert sample.verdict_on(state, journal.directory).state == "intact"


@pytest.mark.needs_root
def test_the_key_of_format_1_still_signs(workspace):
    state = workspace / "state"
    state.mkdir()
    (state / store.PRIVATE_KEY).write_bytes((sample.FORMAT_1 / "keys/journal.key").read_bytes())
    keys.ensure(state)
    public = (sample.FORMAT_1 / "keys/journal.pub").read_bytes()
    assert (state / store.PUBLIC_KEY).read_bytes() == public
    journal = sample.start(state)
    journal.close(status=0)
    assert sample.verdict_on(state, journal.directory).state == "intact"


@pytest.mark.needs_root
def test_a_full_disk_leaves_no_part_of_a_record_and_the_chain_goes_on(workspace):
    with mounted(workspace / "small", "tmpfs", "size=128k,mode=755") as state:
        (state / "ballast").write_bytes(bytes(64 * 1024))
        journal = sample.start(state)
        with pytest.raises(JournalError, match="No space left on device"):
            for _ in range(1000):
                last = journal.append("denied", durable=True, cause="x" * 777)
        assert written(journal)[-1]["seq"] == last
        (state / "ballast").unlink()
        assert journal.append("denied", cause="again") == last + 1
        journal.close(status=0)
        assert sample.verdict_on(state, journal.directory).state == "intact"


def test_a_record_that_readers_would_refuse_is_not_written(state):
    journal = sample.start(state)
    with pytest.raises(JournalError, match="longer than"):
        journal.append("denied", cause="x" * chain.MAX_RECORD_BYTES)
    with pytest.raises(ValueError, match="itself"):
        journal.append("denied", seq=1)
    journal.append("denied", cause="x" * (chain.MAX_RECORD_BYTES - 500))
    journal.close(status=0, reason="y" * 100_000)
    assert sample.verdict_on(state, journal.directory)[::3] == ("intact", 3, None)
    assert runs.outline(runs.find([state], journal.run)).state == "finished"
    with pytest.raises(JournalError, match="closed"):
        journal.append("denied")


def test_signing_keeps_up_and_an_idle_run_does_not_grow(state):
    journal = sample.start(state)
    for _ in range(writer.MAX_UNSIGNED + 10):
        journal.append("denied")
    assert sample.verdict_on(state, journal.directory).signed == writer.MAX_UNSIGNED + 1
    for _ in range(3):
        journal.checkpoint()
    verdict = sample.verdict_on(state, journal.directory)
    assert (verdict.state, verdict.signed) == ("running", writer.MAX_UNSIGNED + 13)
    assert verdict.records == verdict.signed
    journal.close()


def test_after_a_kill_at_any_moment_it_verifies_and_holds_what_was_acknowledged(state):
    chance = random.Random(1)
    for _ in range(15):
        acknowledged = FORK.RawValue("q", 0)

        def write(acknowledged=acknowledged):
            journal = sample.start(state)
            while True:
                journal.checkpoint()
                for _ in range(5):
                    acknowledged.value = journal.append("denied", durable=True, cause="x" * 9000)

        monitor = FORK.Process(target=write)
        monitor.start()
        try:
            wait_until(lambda acknowledged=acknowledged: acknowledged.value)
            time.sleep(chance.uniform(0, 0.02))
        finally:
            os.kill(monitor.pid, signal.SIGKILL)
            monitor.join()
        run = runs.find([state], "last")
        verdict = sample.verdict_on(state, run.directory)
        assert verdict.state == "crashed", verdict
        assert verdict.records >= acknowledged.value
        assert runs.outline(run).state == "unfinished"
