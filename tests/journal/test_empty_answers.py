"""Finding nothing must not look like a clean run."""


def test_a_mistyped_operation_is_pointed_out(user):
    user.run("echo > file")
    mistyped = user.enforcer("journal", "show", "last", "--operation", "wirte")
    assert mistyped.stdout == ""
    assert "no record is of that operation; there are only write" in mistyped.stderr
    right = user.enforcer("journal", "show", "last", "--operation", "wr*")
    assert "denied" in right.stdout
    assert right.stderr == ""


def test_a_run_is_not_told_that_there_are_no_runs(user):
    for command in ("journal list", "journal show last", "undo last"):
        result = user.run(f"enforcer {command}")
        assert (result.returncode, result.stdout) == (1, "")
        assert "cannot be read inside a run" in result.stderr
    assert len(user.enforcer("journal", "list", "--json").stdout.splitlines()) == 3
