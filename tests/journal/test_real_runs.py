"""The readers, on what the monitor really writes."""

import contextlib
import hashlib
import json

import jsonschema

from tests.control.support import Session
from tests.journal import sample
from tests.journal.sample import parsed

SCRIPT = "echo one > out.txt; echo two > out.txt; echo x > $'evil\\e[2J\\xff'; exit 4"


def test_a_real_run_is_told_traced_verified_and_exported(user, other_user):
    assert user.run(f"{SCRIPT} # password", "write out.txt", errors="replace").returncode == 4
    records = user.journal()
    validator = jsonschema.Draft202012Validator(sample.SCHEMA)
    for record in records:
        validator.validate(record)
    assert "password" not in json.dumps(records)
    assert user.enforcer("journal", "verify", "last").returncode == 0
    assert other_user.enforcer("journal", "show", records[0]["run"]).returncode == 1

    shown = user.enforcer("journal", "show", "last").stdout
    assert sample.is_harmless(shown)
    assert f"consumed   write {user.project}/out.txt by bash" in shown
    assert r"evil\x1b[2J\udcff" in shown

    (saved,) = (record for record in records if record["event"] == "saved")
    told = user.enforcer("journal", "why", "last", str(saved["seq"])).stdout
    assert "owned by the user, who named it" in told
    assert "allowed by the user: 'write out.txt'" in told
    assert "child of enforcer-init" in told
    assert hashlib.sha256((user.project / "out.txt").read_bytes()).hexdigest() in told

    events = parsed(user.enforcer("journal", "export", "last"))
    assert [event["action"] for event in events if "action" in event].count("Allowed") == 1
    assert "Journal: intact" in user.enforcer("journal", "report", "last").stdout


def test_a_drafted_profile_allows_the_same_work_and_no_more(user):
    script = "echo $0 > 'café menu.txt'; echo $0 > other.txt"
    user.run(["bash", "-c", script, "first"], 'write "café menu.txt"')
    draft = user.outside / "draft.toml"
    assert user.enforcer("journal", "export", "--format", "profile", "-o", draft).returncode == 0
    again = user.run(["bash", "-c", script, "second"], flags=["--profile", draft])
    assert (user.project / "café menu.txt").read_text() == "second\n", again.stderr
    assert not (user.project / "other.txt").exists()

    draft.write_text(draft.read_text().replace('# "write', '"write'))
    user.run(["bash", "-c", script, "third"], flags=["--profile", draft])
    assert (user.project / "other.txt").read_text() == "third\n"


def test_a_live_grant_an_approval_and_a_delegate_are_traced_and_fit_the_schema(user):
    with contextlib.closing(Session(user, flags=["--ask"])) as run:
        assert run.grant("write a").returncode == 0
        run.ok("enforcer delegate --grant 'write a' -- sh -c 'echo 1 > a'")
        for name, answer in (("b", "once"), ("c d", "no")):
            run.begin(f"echo 1 > '{name}'")
            run.answer(answer)
            run.finish()
    records = user.journal()
    for record in records:
        jsonschema.validate(record, sample.SCHEMA)
        assert record.keys() <= sample.SCHEMA["properties"].keys()
    delegated, approved, refused = (
        user.enforcer("journal", "why", "last", str(record["seq"])).stdout
        for record in records
        if record["event"] in ("consumed", "denied")
    )
    assert f"'write a' (enforcer grant, by uid {user.uid}" in delegated
    assert "delegated delegate d1: sh" in delegated
    assert "yes, once" in approved
    assert "answered question 2" in refused
