"""What could not be written to a journal is counted in it, and every reader says so."""

import json

import jsonschema
import pytest

from enforcer.service.journal import writer
from tests.files.support import hear, tell
from tests.journal import sample
from tests.journal.sample import parsed
from tests.support.disks import daemon_on_small_disk, fill
from tests.support.people import User


@pytest.mark.parametrize("stays_full", [False, True])
def test_a_full_disk_leaves_a_counted_gap(workspace, user, stays_full):
    long = "x" * 200
    script = f"echo ready; read; mkdir {long}{{g..z}} /usr/{long}{{g..z}} 2>&-; echo done; read"
    with daemon_on_small_disk(workspace / "small", "4m") as daemon:
        user = User(user.uid, user.home.parent, daemon)
        run = user.start(script, flags=["--quiet"])
        hear(run, "ready")
        filler = fill(daemon.state)
        tell(run)
        hear(run, "done")
        assert any("records are being lost" in line for line in run.stderr)
        if not stays_full:
            filler.unlink()
        tell(run)
        said = run.stderr.read()
        run.communicate()

        records = user.journal()
        verified = user.enforcer("journal", "verify", "last", "--json")
    for record in records:
        jsonschema.validate(record, sample.SCHEMA)
    kept = sum(each.get("count", 1) for each in records if each["event"] == "denied")
    lost = sum(each["events"]["denied"] for each in records if each["event"] == "gap")
    assert (kept + lost, lost > 0) == (40, True)
    assert (records[-1]["event"], records[-1]["lost"]) == ("finished", lost)
    assert f"enforcer: {lost} record(s) are missing from the journal" in said
    verdict = json.loads(verified.stdout)
    assert (verified.returncode, verdict["state"], verdict["lost"]) == (3, "gaps", lost)


def test_every_reader_admits_a_gap(state, reader):
    journal = sample.story(state, reader.uid)
    journal.lose("denied", 30, "the disk was full")
    journal.close(status=0)
    admission = "30 record(s) could not be written"

    def read(*arguments):
        return reader.enforcer("journal", *arguments)

    assert admission in read("show").stdout
    assert admission in read("show", "--destination", "nowhere").stderr
    assert "exit 0, gaps" in read("list").stdout
    assert "(journal: gaps)" in read("why").stdout
    assert f"Journal: gaps</strong> &ndash; {admission}" in read("report").stdout
    assert "lacks 30 record(s)" in read("export", "--format", "profile").stdout
    exported = read("export")
    (gap,) = (each for each in parsed(exported) if each["metadata"]["event_code"] == "gap")
    assert (gap["count"], gap["status"], admission in exported.stderr) == (30, "Failure", True)


def test_a_journal_at_its_limit_still_counts_what_it_loses(state, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", 100)
    journal = sample.start(state)
    for _ in range(3):
        journal.lose("denied", 2, "the limit")
        journal.checkpoint()
    journal.close(status=0)
    verdict = sample.verdict_on(state, journal.directory)
    assert (verdict.state, verdict.lost, verdict.records) == ("gaps", 6, 4)
