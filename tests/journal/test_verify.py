import hashlib
import json
import os
import re
import subprocess

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.journal import chain, keys, narrate, records, store
from enforcer.journal.chain import JournalError
from enforcer.journal.verify import verify
from tests.journal import sample

KEY = keys.public_key(sample.FORMAT_1 / store.PUBLIC_KEY)
ORIGINAL = (sample.FORMAT_1 / store.JOURNAL).read_bytes()
LINES = ORIGINAL.splitlines(keepends=True)
CHECKPOINT, LAST = 11, 25


def changed(seq, old, new):
    assert old in LINES[seq - 1]
    return [*LINES[: seq - 1], LINES[seq - 1].replace(old, new), *LINES[seq:]]


def rechained(lines):
    """What someone without the private key can do."""
    digest = chain.BEFORE_FIRST
    for sealed in map(chain.unseal, lines):
        digest = chain.link(digest, sealed.body)
        yield chain.seal(sealed.body, digest, sealed.signature)


def unsigned(seq):
    return changed(seq, b',"signature":"%s"' % chain.unseal(LINES[seq - 1]).signature, b"")


TAMPERINGS = {
    "a value": (changed(13, b"db.example", b"xx.example"), "edited", 13),
    "the first record": (changed(1, b'"uid":1000', b'"uid":1001'), "edited", 1),
    "the exit status": (changed(LAST, b'"status":0', b'"status":1'), "edited", LAST),
    "a number": (changed(5, b'"seq":5', b'"seq":6'), "edited", 5),
    "a space": (changed(5, b'"event":', b'"event": '), "edited", 5),
    "garbage": ([*LINES[:4], b"\xff[[\n", *LINES[5:]], "edited", 5),
    "deep nesting": ([*LINES[:4], b"[" * 100_000 + b"\n", *LINES[5:]], "edited", 5),
    "a huge line": ([*LINES[:4], b"x" * 3_000_000 + b"\n", *LINES[5:]], "edited", 5),
    "a signature removed": (unsigned(CHECKPOINT), "edited", CHECKPOINT),
    "one dropped": (LINES[:8] + LINES[9:], "dropped", 9),
    "the first dropped": (LINES[1:], "dropped", 1),
    "two swapped": ([*LINES[:8], LINES[9], LINES[8], *LINES[10:]], "reordered", 9),
    "one moved far": ([*LINES[:2], *LINES[3:], LINES[2]], "reordered", 3),
    "one repeated": (LINES[:9] + LINES[8:], "inserted", 10),
    "one added": ([*LINES, LINES[3]], "inserted", LAST + 1),
    "junk added": ([*LINES, b"junk"], "inserted", LAST + 1),
    "new hashes": (list(rechained(changed(13, b"db.", b"xx."))), "rewritten", CHECKPOINT + 1),
    "cut at a checkpoint": (LINES[:CHECKPOINT], "cut", CHECKPOINT + 1),
    "cut in a record": ([ORIGINAL[:-40]], "cut", LAST),
    "emptied": ([], "cut", 1),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_it_names_the_first_record_that_was_tampered_with(name, copy):
    lines, fault, seq = TAMPERINGS[name]
    copy.write_bytes(b"".join(lines))
    verdict = verify(copy, KEY)
    assert (verdict.state, verdict.fault, verdict.seq) == ("tampered", fault, seq)


def test_no_change_of_one_byte_goes_unnoticed(copy):
    @given(st.integers(0, len(ORIGINAL) - 1), st.integers(1, 255))
    def check(position, flip):
        damaged = bytearray(ORIGINAL)
        damaged[position] ^= flip
        copy.write_bytes(damaged)
        try:
            verdict = verify(copy, KEY)
        except JournalError as error:
            assert "newer enforcer" in str(error)
        else:
            assert verdict.state == "tampered"
            assert verdict.seq == ORIGINAL.count(b"\n", 0, position) + 1

    check()


def test_a_format_1_journal_verifies_elsewhere_with_only_the_public_key(copy, reader):
    (copy.parent / store.HEAD).unlink()
    key = copy.parent / store.PUBLIC_KEY
    checked = reader.enforcer("journal", "verify", copy, "--key", key)
    assert checked.returncode == 0, checked.stderr
    assert "intact: all 25 records" in checked.stdout
    keyless = reader.enforcer("journal", "verify", copy)
    assert keyless.returncode == 1
    assert "--key" in keyless.stderr


@pytest.mark.parametrize(
    "directory", [sample.FORMAT_1 / name for name in ("", "steered", "accepted")]
)
def test_the_stored_journals_still_verify_fit_the_schema_and_are_told_in_words(directory):
    path = directory / store.JOURNAL
    assert verify(path, keys.public_key(directory / store.PUBLIC_KEY)).state == "intact"
    for record in records.read(path):
        jsonschema.validate(record.members, sample.SCHEMA)
        assert record.members.keys() <= sample.SCHEMA["properties"].keys()
        assert not any(re.match(r"\w+=", note) for note in narrate.describe(record).notes)


def test_a_key_beside_the_copy_is_not_trusted(copy, reader, state):
    checked = reader.enforcer("journal", "verify", copy.parent, "--json")
    assert checked.returncode == 1
    assert json.loads(checked.stdout)["state"] == "foreign"


def test_a_cut_without_its_head_is_not_passed_off_as_a_crash(copy, reader):
    copy.write_bytes(b"".join(LINES[:15]))
    arguments = ("journal", "verify", copy, "--key", copy.parent / store.PUBLIC_KEY)
    with_head = reader.enforcer(*arguments)
    assert with_head.returncode == 1
    assert "the tail was cut: record 16" in with_head.stdout
    (copy.parent / store.HEAD).unlink()
    without = reader.enforcer(*arguments)
    assert without.returncode == 3
    assert "cannot be told from a cut tail. Anything after record 11" in without.stdout


def test_a_head_cannot_be_made_from_a_checkpoint(copy):
    copy.write_bytes(b"".join(LINES[:CHECKPOINT]))
    (copy.parent / store.HEAD).write_bytes(LINES[CHECKPOINT - 1])
    assert verify(copy, KEY).fault == "wrong-head"


def test_a_torn_last_record_after_the_head_is_a_crash(state, copy):
    journal = sample.story(state)
    for name in (store.JOURNAL, store.HEAD):
        (copy.parent / name).write_bytes((journal.directory / name).read_bytes())
    journal.close()
    os.truncate(copy, copy.stat().st_size - 30)
    verdict = sample.verdict_on(state, copy.parent)
    assert (verdict.state, verdict.records, verdict.signed) == ("crashed", LAST - 2, CHECKPOINT)


def test_another_runs_files_do_not_pass(state, finished, reader):
    other = sample.start(state, reader.uid)
    other.close(status=0)
    for name, fault in ((store.HEAD, "wrong-head"), (store.JOURNAL, "replaced")):
        (finished.directory / name).write_bytes((other.directory / name).read_bytes())
        checked = reader.enforcer("journal", "verify", finished.run, "--json")
        assert (checked.returncode, json.loads(checked.stdout)["fault"]) == (1, fault)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(ORIGINAL.replace(b"\n", b"\r\n"), "CRLF"), (b"\xef\xbb\xbf" + ORIGINAL, "byte order mark")],
    ids=["crlf", "bom"],
)
def test_a_copy_that_an_editor_converted_is_explained(content, cause, copy):
    copy.write_bytes(content)
    assert cause in verify(copy, KEY).message


def test_what_is_no_journal_or_no_key_gets_a_plain_message(copy, reader, state):
    os.mkfifo(copy.with_name("pipe"))
    copy.write_bytes(b"".join(changed(1, b'"format":1', b'"format":2')))
    for arguments, message in (
        ([copy], "newer enforcer"),
        ([copy.with_name("pipe")], "not a regular file"),
        ([copy.with_name("missing")], "No such file"),
        ([copy, "--key", copy], "not an Ed25519 public key"),
    ):
        checked = reader.enforcer("journal", "verify", *arguments)
        assert checked.returncode == 1
        assert message in checked.stderr
        assert "Traceback" not in checked.stderr


def test_the_documented_format_is_enough_to_verify_without_our_code(finished, state, workspace):
    previous = b"0" * 64
    for line in (finished.directory / store.JOURNAL).read_bytes().splitlines():
        record = json.loads(line)
        previous = hashlib.sha256(previous + line[: line.rindex(b',"hash":"')]).hexdigest().encode()
        assert record["hash"] == previous.decode()
    (workspace / "message").write_bytes(b"enforcer journal 1 record " + previous)
    (workspace / "signature").write_bytes(bytes.fromhex(record["signature"]))
    command = "openssl pkeyutl -verify -pubin -rawin -in message -sigfile signature -inkey"
    subprocess.run([*command.split(), state / store.PUBLIC_KEY], cwd=workspace, check=True)


def test_the_schema_accepts_format_1_and_refuses_a_record_without_its_members():
    validator = jsonschema.Draft202012Validator(sample.SCHEMA)
    validator.check_schema(sample.SCHEMA)
    for line in LINES:
        validator.validate(json.loads(line))
    assert not validator.is_valid(json.loads(re.sub(rb'"lease":"l1",', b"", LINES[8])))
