"""The least that must work on any kernel. It is the first thing that the emulated guest runs."""


def test_one_granted_save_and_no_more(user):
    script = "echo 1 > out.txt; echo 2 > out.txt; echo 3 > other.txt; echo > /dev/tcp/db.example/1"
    result = user.run(script, "write out.txt")
    assert (user.project / "out.txt").read_text() == "1\n", result.stderr
    assert not (user.project / "other.txt").exists()
    assert [record["operation"] for record in user.journal("denied")] == [
        "write",
        "write",
        "connect",
    ]
