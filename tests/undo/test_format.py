from pathlib import Path

from tests.undo.support import change, prepared, undo

SAMPLE = Path(__file__).with_name("format-1")
AS_THE_RUN_LEFT_IT = """
    umask 022; echo run | tee edited made; echo three > arrived
    touch -d @1700000000 edited made; touch -d @1600000000 arrived
"""


def test_format_1_is_still_undone_and_a_later_one_is_not_guessed_at(user):
    prepared(user, AS_THE_RUN_LEFT_IT)
    change(user, "true")
    (kept,) = (user.daemon.state / "undo" / str(user.uid)).iterdir()
    for file in SAMPLE.iterdir():
        here = file.read_bytes().replace(b"/home/user/project", bytes(user.project))
        user.write(kept / file.name, here)
    later = user.write(kept / "0badcafe.v3.log")
    assert "newer enforcer" in undo(user).stderr
    later.unlink()

    assert undo(user).returncode == 0
    shown = user.bare("ls; cat link docs/deleted moved; getfattr --only-values -n user.note edited")
    assert shown.stdout == "docs\nedited\nlink\nmoved\none\ntwo\nthree\nkept"
