import functools
import json
import tomllib

import jsonschema
from hypothesis import given
from hypothesis import strategies as st
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from enforcer.journal import digest, draft, ocsf, records, store
from tests.journal import sample
from tests.journal.sample import parsed


@functools.cache
def published():
    return get_ocsf_schema(version=ocsf.VERSION)


@functools.cache
def validator(name, profiles):
    schema = OcsfJsonSchemaEmbedded(published()).get_class_schema(name, list(profiles))
    return jsonschema.Draft202012Validator(schema)


def record(event, **members):
    envelope = {"seq": 2, "time": "2026-01-01T00:00:00Z", "event": event}
    return records.parse(json.dumps(envelope | members).encode())


def test_every_event_fits_the_published_ocsf_schema(state, reader):
    journal = sample.story(state, reader.uid)
    for endpoint in ("[2001:db8::1]:443", "192.0.2.1:80", "/run/a:1", "under_score.example:1"):
        sample.deny(journal, "connect", "endpoint", endpoint, None)
    sample.deny(journal, "listen", "port", "3000", None, process=None)
    sample.deny(journal, "read", "path", "/etc/", None)
    journal.append("released", lease="l9")
    journal.append("mirrored", target="m1")
    journal.close(status=2)
    events = parsed(reader.enforcer("journal", "export", "last"))
    assert len(events) == len(reader.journal()) - 1
    sample.steered(state, reader.uid).close(status=0)
    events += parsed(reader.enforcer("journal", "export", "last"))
    classes = {each["uid"]: each for each in published()["classes"].values()}
    for event in events:
        described = classes[event["class_uid"]]
        validator(described["name"], tuple(event["metadata"]["profiles"])).validate(event)
        assert event["class_name"] == described["caption"]
        activity = described["attributes"]["activity_id"]["enum"][str(event["activity_id"])]
        assert activity["caption"] in (event["activity_name"], "Other")
        assert json.dumps(event, ensure_ascii=False).isprintable()
    assert {event["class_uid"] for event in events} == {0, 1001, 1007, 3005, 4001, 6003}


def test_a_draft_keeps_the_selector_marks_approvals_and_leaves_out_a_servers_grant(state, reader):
    sample.steered(state, reader.uid).close(status=0)
    text = reader.enforcer("journal", "export", "--format", "profile").stdout
    expected = ["github.issue.create org/proj", sample.COMMENT, f"write {sample.REPORT}"]
    assert tomllib.loads(text)["grants"] == expected
    assert f'{sample.REPORT}",  # approved for that run only' in text
    assert "held to a workflow" in text


def test_ocsf_events_say_what_the_records_say(finished, reader):
    events = {e["metadata"]["sequence"]: e for e in parsed(reader.enforcer("journal", "export"))}
    assert events[10]["file"]["hashes"][0]["value"] == sample.REPORT_HASH
    assert events[9]["actor"]["process"]["parent_process"]["name"] == "bash"
    assert events[9]["unmapped"]["fields"]["path"]["witness"]["span"] == "write out/report.csv"
    assert (events[13]["action"], events[22]["action"]) == ("Allowed", "Denied")
    assert events[22]["dst_endpoint"] == {"hostname": "evil.example", "port": 443}
    assert (events[22]["count"], events[22]["status_code"]) == (40, "not-granted")
    assert events[24]["privileges"] == events[7]["privileges"]
    assert events[25]["exit_code"] == 0


def test_a_changed_journal_is_not_exported(finished, reader):
    path = finished.directory / store.JOURNAL
    path.write_bytes(path.read_bytes().replace(b"evil.", b"good."))
    exported = reader.enforcer("journal", "export", "last", "--output", "events.jsonl")
    assert exported.returncode == 1
    assert "record 21 was edited" in exported.stderr
    assert not (reader.project / "events.jsonl").exists()


def test_output_never_replaces_the_journal(finished, administrator):
    path = finished.directory / store.JOURNAL
    before = path.read_bytes()
    assert administrator.enforcer("journal", "export", "-o", path).returncode == 1
    assert path.read_bytes() == before


def test_a_draft_profile_grants_only_what_the_user_gave_and_the_run_used(finished, reader):
    reader.enforcer("journal", "export", "--format", "profile", "-o", "draft.toml")
    text = (reader.project / "draft.toml").read_text()
    assert tomllib.loads(text) == {
        "description": f"What bash used in run {finished.run}",
        "grants": [
            f"write {sample.REPORT}",
            "connect db.example:5432 uses=3",
            f"write {sample.PROJECT}/build/",
            "github.issue.create org/proj",
        ],
    }
    assert '# "connect evil.example:443",  # 41 tries' in text
    assert f'# "write {sample.PROJECT}/spare.txt ttl=1s",' in text


@given(
    st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('"\\\n\r#]\x7f'), min_size=1)
)
def test_a_refusal_is_inert_until_uncommented_and_then_exact(selection):
    text = "\n".join(draft.profile("run", [record("denied", selection=selection)]))
    assert sample.is_harmless(text)
    assert tomllib.loads(text)["grants"] == []
    assert tomllib.loads(text.replace('\n    # "', '\n    "'))["grants"] == [selection]


def test_a_draft_keeps_reads_and_says_what_it_left_out():
    read = record("granted", grant="g1", operation="read", selection="read /data/")
    flood = [record("denied", code=str(n), selection="x") for n in range(digest.MAX_REFUSALS + 5)]
    text = "\n".join(draft.profile("run", [read, *flood]))
    assert tomllib.loads(text)["grants"] == ["read /data/"]
    assert "5 more refusals are left out" in text
