import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.journal import draft, narrate, ocsf, records, runs, store
from enforcer.journal.chain import JournalError
from tests.journal import sample
from tests.journal.sample import parsed
from tests.support.people import ENFORCER


def found(user, *filters):
    return [
        record["seq"] for record in parsed(user.enforcer("journal", "show", "--json", *filters))
    ]


def test_show_tells_who_did_what_on_whose_word(finished, reader):
    shown = reader.enforcer("journal", "show", "last").stdout
    assert (
        f"consumed   write {sample.REPORT} by python3 (pid 4242), lease l1 of grant g1\n"
        f"{' ' * 27}allowed by the user: 'write out/report.csv' (--grant 1)\n"
    ) in shown
    assert "connect evil.example:443 40 more times" in shown
    assert "outside the sandbox with --grant 'connect evil.example:443'" in shown
    assert "checkpoint" not in shown


def test_a_folded_flood_is_not_put_down_to_one_destination(state, reader):
    journal = sample.start(state, reader.uid)
    sample.deny(journal, "write", "path", "/f1", "write /f1")
    sample.deny(journal, "write", "path", "/f1", "write /f1", count=900, samples=["/f1", "/f2"])
    journal.close()
    shown = reader.enforcer("journal", "show").stdout
    assert "write /f1 and the like 900 more times" in shown
    assert "such as /f2" in shown
    assert "such as /f2" in reader.enforcer("journal", "report").stdout
    drafted = reader.enforcer("journal", "export", "--format", "profile").stdout
    assert '"write /f1",  # 1 try\n    # 900 more refusals' in drafted


def test_json_is_the_journal_itself(finished, reader):
    shown = reader.enforcer("journal", "show", finished.run[:4].upper(), "--json")
    assert shown.stdout == (finished.directory / store.JOURNAL).read_text()


def test_hostile_names_stay_text_in_every_reader(state, reader):
    journal = sample.start(state, reader.uid, program=sample.HOSTILE)
    sample.grant(journal, "g1", "write", {"path": sample.users(*[sample.HOSTILE] * 4)}, "write x")
    sample.deny(journal, "write", "path", sample.HOSTILE, sample.HOSTILE)
    journal.append(sample.HOSTILE, **{sample.HOSTILE: [sample.HOSTILE]})
    journal.close(reason=sample.HOSTILE)
    for command in ("list", "show", "why", "why last 2", "export --format profile", "report"):
        shown = reader.enforcer("journal", *command.split())
        assert shown.returncode == 0, shown.stderr
        assert sample.is_harmless(shown.stdout)
        assert r"\x1b[2J\n   9" in shown.stdout


def test_events_and_members_of_a_later_version_are_shown(state, reader):
    journal = sample.start(state, reader.uid)
    fields = {"path": sample.runtimes("/a/café")}
    journal.append("mirrored", operation="write", fields=fields, target="m1")
    journal.append("expired", grant="g1", by={"uid": 0})
    journal.close()
    shown = reader.enforcer("journal", "show").stdout
    for part in ("mirrored   write '/a/café'", "target=m1", """by='{"uid": 0}'"""):
        assert part in shown


_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["value", "witness", "ancestors", "pid"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.slow
@given(
    st.sampled_from(
        [
            line
            for path in sorted(sample.FORMAT_1.rglob(store.JOURNAL))
            for line in path.read_bytes().splitlines()
        ]
    ),
    st.dictionaries(st.sampled_from(sorted(sample.SCHEMA["properties"])), _VALUES, max_size=3),
)
def test_members_of_any_shape_are_told_harmlessly(line, replaced):
    record = records.parse(json.dumps(json.loads(line) | replaced).encode())
    if record is None:
        assert replaced.keys() & {"seq", "time", "event"}
        return
    headline, notes = narrate.describe(record)
    assert "".join([headline, *notes, *draft.profile("run", [record])]).isprintable()
    assert len(list(ocsf.events([record]))) == (record.event != "checkpoint")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("--event denied", [21, 22, 23]),
        ("--event saved,expired --event finished", [10, 24, 25]),
        ("--operation github.* --event consumed", [18, 20]),
        ("--operation github", []),
        ("--destination EVIL.example", [21, 22]),
        ("--destination *.csv", [2, 8, 9, 10]),
        ("--destination build/d.o", [16]),
        ("--since 2001-01-01 --event started", [1]),
        ("--until 1h", []),
    ],
)
def test_filters(filters, expected, finished, reader):
    assert found(reader, *filters.split()) == expected


def test_a_time_without_a_zone_is_local(finished, reader):
    soon = f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%d %H:%M}"
    arguments = ("journal", "show", "--json", "--since", soon)
    assert parsed(reader.enforcer(*arguments, env={"TZ": "UTC"})) == []
    assert len(parsed(reader.enforcer(*arguments, env={"TZ": "EAST-9"}))) == 25
    vague = reader.enforcer("journal", "show", "--since", "lunch")
    assert vague.returncode == 2
    assert "an age such as 10m" in vague.stderr


def test_users_see_their_own_runs_and_root_sees_all(state, reader, stranger, administrator):
    journals = [sample.start(state, each.uid) for each in (reader, reader, stranger)]
    for journal in journals:
        sample.deny(journal, "connect", "endpoint", "evil.example:443", None)
    journals[0].close(status=7)
    first, second, theirs = (journal.run for journal in journals)
    listed = parsed(reader.enforcer("journal", "list", "--json"))
    assert [(row["run"], row["state"], row["status"]) for row in listed] == [
        (first, "finished", 7),
        (second, "running", None),
    ]
    assert "no run" in reader.enforcer("journal", "show", theirs).stderr
    search = ("journal", "show", "--all", "--json", "--destination", "evil")
    assert [hit["run"] for hit in parsed(reader.enforcer(*search))] == [first, second]
    assert [hit["run"] for hit in parsed(administrator.enforcer(*search))] == [
        first,
        second,
        theirs,
    ]
    newest = administrator.enforcer("journal", "list", "--limit", "1").stdout.splitlines()[1:]
    assert [row.split()[0] for row in newest] == [theirs]
    assert reader.journal()[0]["run"] == second
    assert administrator.journal()[0]["run"] == theirs
    administrator.environment["SUDO_UID"] = str(reader.uid)
    assert administrator.journal()[0]["run"] == second
    for journal in journals[1:]:
        journal.close()


def test_an_ambiguous_prefix_and_a_removed_last_run(state):
    with pytest.raises(JournalError, match="no runs"):
        runs.find([state], "last")
    journals = [sample.start(state) for _ in range(17)]
    for journal in journals:
        journal.close()
    initials = [journal.run[0] for journal in journals]
    with pytest.raises(JournalError, match="type more"):
        runs.find([state], max(initials, key=initials.count))
    with pytest.raises(JournalError, match="no run"):
        runs.find([state], "")
    shutil.rmtree(journals[-1].directory)
    assert runs.find([state], "last").id == journals[-2].run


def test_follow_prints_each_record_as_it_comes_and_ends_with_the_run(state, reader):
    journal = sample.start(state, reader.uid)
    command = [ENFORCER, "journal", "show", "--follow", "--json"]
    with subprocess.Popen(command, **reader.options(stdout=subprocess.PIPE)) as follower:
        try:
            assert json.loads(follower.stdout.readline())["event"] == "started"
            journal.append("denied")
            assert json.loads(follower.stdout.readline())["event"] == "denied"
        finally:
            journal.close(status=0)
        assert json.loads(follower.stdout.read())["event"] == "finished"
    assert follower.returncode == 0


def test_a_damaged_line_is_reported_and_hides_no_other(copy, reader):
    lines = copy.read_bytes().splitlines(keepends=True)
    copy.write_bytes(b"".join([*lines[:2], b"\x1b[2J\n", *lines[3:]]))
    shown = reader.enforcer("journal", "show", copy, "--json")
    assert shown.returncode == 1
    assert "line 3 of" in shown.stderr
    assert len(shown.stdout.splitlines()) == len(lines) - 1


def test_memory_does_not_grow_with_the_journal(state, reader):
    def peak_kilobytes(command, size):
        measure = "from enforcer.main import main; main(); print(open('/proc/self/status').read())"
        shown = reader.bare([sys.executable, "-c", measure, "journal", *command.split()])
        assert shown.stderr == "", size
        return int(shown.stdout.rpartition("VmHWM:")[2].split()[0])

    peaks = []
    for size in (10, 8000):
        journal = sample.start(state, reader.uid)
        for number in range(size):
            sample.deny(journal, "write", "path", f"/{number}/{'x' * 1000}", None)
        journal.close(status=0)
        peaks.append([peak_kilobytes(each, size) for each in ("verify", "show --destination y")])
    assert all(large - small < 3000 for small, large in zip(*peaks, strict=True))


def test_a_mistyped_event_does_not_pass_for_a_clean_run(reader, copy):
    mistyped = reader.enforcer("journal", "show", copy, "--event", "deny")
    assert (mistyped.stdout, "denied" in mistyped.stderr) == ("", True)
    assert reader.enforcer("journal", "show", copy, "--event", "denied").stderr == ""
