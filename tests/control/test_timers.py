"""What ends by itself half a minute into a run that goes on. One test, so that it waits once."""

from tests.support.people import wait_until


def test_what_was_left_unfinished_is_put_right_while_the_run_lasts(user, start):
    removed = user.write("removed", "precious")
    temp, reserved = user.project / "draft.tmp", user.project / "reserved"
    run = start("write removed", "write draft", "write reserved")
    run.ok("enforcer lease request 'write reserved'")
    assert run.do("enforcer lease request 'write reserved'").status != 0
    run.ok("echo x > draft.tmp; rm removed")
    assert (temp.exists(), removed.exists()) == (True, False)

    wait_until(lambda: removed.exists() and not temp.exists(), seconds=60)

    assert removed.read_text() == "precious"
    assert run.do("echo x > removed").status == 1
    run.ok("enforcer lease request 'write reserved' && echo y > reserved && echo z > draft")
    assert (reserved.read_text(), (user.project / "draft").read_text()) == ("y\n", "z\n")
    assert removed.read_text() == "precious"
