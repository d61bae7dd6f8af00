from enforcer.journal import store
from tests.journal import sample


def why(user, *arguments):
    told = user.enforcer("journal", "why", "last", *map(str, arguments))
    assert told.returncode == 0, told.stderr
    return told.stdout


def test_a_save_is_traced_from_the_users_words_to_the_contents_hash(finished, reader):
    for seq in (8, 9, 10):
        told = why(reader, seq)
        for link in (
            "allowed by the user: 'write out/report.csv' (--grant 1)",
            f"g1: write {sample.REPORT}, 1 use (record 2)",
            "1 use within 30 s, under grant g1 (record 8)",
            f"path = {sample.REPORT}: owned by the user, who named it in --grant 1",
            "python3 (pid 4242) /usr/bin/python3.11",
            "child of bash (pid 4240)",
            f"sha256 {sample.REPORT_HASH}",
            "a signature covers this record",
        ):
            assert link in told
        assert "db.example" not in told


def test_a_brought_grant_leads_back_to_the_one_that_the_user_gave(finished, reader):
    told = why(reader, 18)
    assert told.index("g4: github.issue.create") < told.index("g5: github.read")
    assert "body = '312 bytes': owned by the runtime" in why(reader, 20)


def test_the_latest_refusal_is_set_beside_what_was_granted(state, reader):
    journal = sample.story(state, reader.uid)
    sample.deny(journal, "write", "path", f"{sample.PROJECT}/spare.txt", "write x", "grant-expired")
    told = why(reader)
    journal.close()
    assert f"grants    g6: write {sample.PROJECT}/spare.txt" in told
    assert "0 used, expired" in told
    assert "1,201 used" in told
    assert "owned by the user, but came from the runtime" in told
    assert "NO signature covers this record (journal: running)" in told


def test_an_answer_from_a_changed_journal_carries_a_warning(finished, reader):
    path = finished.directory / store.JOURNAL
    path.write_bytes(path.read_bytes().replace(b"--grant 1", b"--grant 9"))
    told = reader.enforcer("journal", "why", "last", "9")
    assert told.returncode == 1
    assert "DOES NOT VERIFY: record 2 was edited" in told.stdout


def test_with_nothing_to_explain_it_says_so(state, reader):
    sample.start(state, reader.uid).close(status=0)
    assert "no decision" in reader.enforcer("journal", "why", "last").stderr
    assert "ends at record 2" in reader.enforcer("journal", "why", "last", "3").stderr


def in_order(text, *parts):
    position = 0
    for part in parts:
        assert part in text[position:], text
        position = text.index(part, position)


def test_selectors_delegation_and_approvals_are_in_the_chain(state, reader):
    sample.steered(state, reader.uid).close(status=0)
    _, comment, _, _, lent = reader.journal("consumed")
    _, spent, refused = reader.journal("denied")
    in_order(
        why(reader, comment["seq"]),
        f"allowed by the user: '{sample.COMMENT}' (the terminal, typed at",
        "delegate d1: gh by python3 (pid 4242) from the main sandbox",
        "o1: github.issue.create org/proj",
        "returned number=3",
        "that call was allowed by the user: 'github.issue.create org/proj' (--grant 1)",
        "once a call returns the value",
        "filled by o1",
        "number = 3: owned by the user, who selected it",
        "workflow  'github.issue.create -> github.issue.comment'",
    )
    in_order(why(reader, spent["seq"]), "returns the value (record 5): 1 used", "returned number=3")
    told = why(reader, lent["seq"])
    in_order(
        told, "(the answer to question 1", "MCP server notes", "first seen in", "yes, once", "lent"
    )
    assert "question 2" not in told
    told = why(reader, refused["seq"])
    in_order(told, "asked question 2", "'write /home/user/a': no")
    assert "question 1" not in told
