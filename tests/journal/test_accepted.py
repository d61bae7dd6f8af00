"""Records of held files, and those that `enforcer accept` adds once the run has ended."""

import io
import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.journal import chain, keys, records, runs, store
from enforcer.journal.chain import JournalError
from enforcer.journal.verify import verify
from enforcer.service.journal import reopening
from tests.journal import sample
from tests.journal.sample import parsed
from tests.journal.test_export import published, validator
from tests.journal.test_verify import rechained
from tests.support import journals

STORED = sample.FORMAT_1 / "accepted"
KEY = keys.public_key(STORED / store.PUBLIC_KEY)
LINES = (STORED / store.JOURNAL).read_bytes().splitlines(keepends=True)
UNSIGNED = LINES[1].replace(b":2,", b":9,").replace(b"held", b"accepted")
FILE = {"path": "/p/f", "sha256": "0" * 64, "size": 1, "mode": "100644"}
ASK = """
import contextlib, json, sys
from enforcer import locations
from enforcer.protocol.connecting import connect
from enforcer.protocol.wire import ChannelClosed
channel = connect(locations.control_socket())
for message in json.loads(sys.argv[1]):
    with contextlib.suppress(ChannelClosed):
        channel.send(message)
    if (reply := channel.receive())["type"] == "failed":
        break
print(reply["type"])
"""


def request(run, owner, files=(FILE,), **more):
    greeting = {"type": "accept", "version": 1, "run": run, "owner": owner, **more}
    return [sys.executable, "-c", ASK, json.dumps([greeting, {"type": "accepted", "files": files}])]


def add(state, journal, count=1):
    journals.accept(state, journal.directory, [{"uid": 1}] * count)


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        (LINES[:-1], "cut"),
        (LINES[:-2], "cut"),
        ([*LINES[:-1], LINES[-1][:-9]], "cut"),
        ([*LINES, LINES[-1]], "inserted"),
        ([*LINES, b"junk"], "inserted"),
        (list(rechained([*LINES[:-1], LINES[-1].replace(b'd":1000', b'd":0')])), "rewritten"),
        (list(rechained([*LINES, LINES[-1].replace(b'"seq":8', b'"seq":9')])), "rewritten"),
        (list(rechained([*LINES, LINES[1].replace(b'"seq":2', b'"seq":9')])), "inserted"),
        (list(rechained([*LINES, UNSIGNED])), "edited"),
    ],
    ids=range(9),
)
def test_a_cut_or_forged_tail_is_found(lines, fault, tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy") / store.JOURNAL
    copy.write_bytes(b"".join(lines))
    assert verify(copy, KEY).fault == fault


def test_without_its_head_a_journal_with_held_files_says_what_it_cannot_know(tmp_path):
    assert "unseen" not in verify(STORED / store.JOURNAL, KEY).message
    (tmp_path / "copy").write_bytes(b"".join(LINES))
    assert "could be missing unseen" in verify(tmp_path / "copy", KEY).message


def test_a_crash_at_any_point_of_an_accept_is_no_tampering(state, finished, reader):
    path, head = finished.directory / store.JOURNAL, finished.directory / store.HEAD
    size, old_head = path.stat().st_size, head.read_bytes()
    add(state, finished)
    whole = path.read_bytes()
    for end in (size + 1, size + 30, len(whole) - 1, len(whole)):
        path.write_bytes(whole[:end])
        head.write_bytes(old_head)
        expected = "intact" if end == len(whole) else "crashed"
        assert sample.verdict_on(state, finished.directory).state == expected
        add(state, finished, 100)
        assert sample.verdict_on(state, finished.directory).state == "intact"
    (listed,) = parsed(reader.enforcer("journal", "list", "--json"))
    assert (listed["state"], listed["status"], listed["records"]) == ("finished", 0, 126)


def test_a_live_run_takes_none_and_a_killed_one_stays_unfinished(state, reader):
    journal = sample.story(state, reader.uid)
    with pytest.raises(JournalError, match="still going"):
        add(state, journal)
    journal._let_go()
    later = sample.start(state, reader.uid)
    later.close(status=0)
    add(state, journal)
    assert sample.verdict_on(state, journal.directory).state == "crashed"
    outline = runs.outline(runs.find([state], journal.run))
    assert (outline.state, outline.end.seq + 1) == ("unfinished", outline.last.seq)
    assert runs.find([state], "last").id == later.run


def test_their_number_is_bounded(state, finished, monkeypatch):
    monkeypatch.setattr(reopening, "MAX_ACCEPTED", 3)
    add(state, finished, 2)
    with pytest.raises(JournalError, match="no more than 3"):
        add(state, finished, 2)
    add(state, finished, 1)
    assert sample.verdict_on(state, finished.directory).records == 28


def test_the_daemon_takes_only_its_own_users_well_formed_requests(user, other_user):
    user.run("true")
    run = user.journal()[0]["run"]
    for caller, line in (
        (other_user, request(run, user.uid)),
        (other_user, request(run, other_user.uid)),
        (other_user, request(f"../{user.uid}/{run}", other_user.uid)),
        (user, request(run, user.uid, sudo_uid=1)),
        (user, request(run, user.uid, [{**FILE, "event": "granted"}])),
        (user, request(run, user.uid, [{**FILE, "path": "/" * 5000}])),
        (user, ["setpriv", "--no-new-privs", *request(run, user.uid)]),  # as every run is
    ):
        assert caller.bare(line).stdout == "failed\n"
    assert not user.journal("accepted")
    line = request(run, user.uid, [FILE] * 50)
    racing = [subprocess.Popen(line, **user.options(stdout=subprocess.PIPE)) for _ in range(4)]
    assert [each.communicate()[0] for each in racing] == ["recorded\n"] * 4
    assert len(user.journal("accepted")) == 200
    assert user.enforcer("journal", "verify", "last").returncode == 0


def test_the_five_events_are_told_traced_reported_and_exported(reader, workspace):
    copy = shutil.copytree(STORED, workspace / "accepted")

    def journal(command, *more):
        return reader.enforcer("journal", command, copy, *more, "--key", copy / store.PUBLIC_KEY)

    shown = reader.enforcer("journal", "show", copy).stdout
    assert f"held       write {sample.PROJECT}/.vscode/tasks.json\n" in shown
    assert "kept from the host until the user accepts it: an editor runs it" in shown
    assert ".vscode/tasks.json, by uid 1000" in shown
    assert "accepted write" in journal("why", "2").stdout
    told = journal("why", "7").stdout
    assert "named it in enforcer accept, by uid 1000" in told
    assert "an editor runs it" in told
    section = journal("report").stdout.partition('id="files"')[2].partition("</section>")[0]
    assert (section.count("<code>"), section.count('class="event')) == (4, 6)

    events = [event for event in parsed(journal("export")) if "file" in event]
    for event in events:
        validator("file_activity", ("host", "security_control")).validate(event)
        for name in ("action", "disposition"):
            meanings = published()["classes"]["file_activity"]["attributes"][f"{name}_id"]["enum"]
            assert meanings[str(event[f"{name}_id"])]["caption"] == event[name]
    assert [(event["activity_name"], event["disposition"]) for event in events] == [
        ("Update", "Quarantined"),
        ("Update", "Logged"),
        ("Delete", "Logged"),
        ("Update", "Quarantined"),
        *[("Update", "Approved")] * 2,
    ]
    assert events[0]["status_detail"] == "an editor runs it"


@given(st.lists(st.sampled_from([b"\n", b"a", b"b" * 16_383, b"c" * 40_000]), max_size=12))
def test_lines_read_backwards_are_the_same_lines(parts):
    file = io.BytesIO(b"".join(parts))
    forwards = [(file.tell(), line) for line in records.lines(file)]
    assert list(records.lines_backwards(file)) == forwards[::-1]


def test_reading_backwards_stops_at_an_endless_line():
    file = io.BytesIO(b"a\n" + b"x" * 5 * chain.MAX_RECORD_BYTES + b"\nb\n")
    assert [line for _, line in records.lines_backwards(file)] == [b"b\n"]
