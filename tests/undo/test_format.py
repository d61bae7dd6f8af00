import shutil
import zlib
from pathlib import Path

import pytest

from tests.undo.support import change, prepared, undo

AS_THE_RUN_LEFT_IT = """
    umask 022; echo run | tee edited made; echo three > arrived
    touch -d @1700000000 edited made; touch -d @1600000000 arrived
"""
INODES = {
    "format-1": {"edited": 2197942, "arrived": 2197943, "made": 2197944},
    "format-2": {"arrived": 2293862, "edited": 2293860, "made": 2293863},
}


def _checksummed(log):
    """Afresh, since the paths in it have changed."""
    return b"".join(b"%08x %b\n" % (zlib.crc32(line[9:]), line[9:]) for line in log.splitlines())


@pytest.mark.parametrize("sample", INODES)
def test_each_format_is_still_read_and_a_later_one_is_not_guessed_at(user, sample):
    prepared(user, AS_THE_RUN_LEFT_IT)
    change(user, "true")
    (kept,) = (user.daemon.state / "undo" / str(user.uid)).iterdir()
    for file in Path(__file__).with_name(sample).iterdir():
        here = file.read_text().replace("/home/user/project", str(user.project))
        name = file.name
        for each, then in INODES[sample].items():
            now = (user.project / each).stat().st_ino
            here = here.replace(f",{then},", f",{now},").replace(f"-{then:x}-", f"-{now:x}-")
            name = name.replace(f"-{then:x}-", f"-{now:x}-")
        user.write(kept / name, _checksummed(here.encode()) if ".v2." in name else here)
    later = user.write(kept / "0badcafe.v3.log")
    assert "newer enforcer" in undo(user).stderr
    later.unlink()
    if sample == "format-1":  # the release that wrote it kept nothing there
        shutil.rmtree(user.daemon.state / "users" / str(user.uid))

    listed = user.enforcer("diff", "last", "--stat").stdout
    assert (
        "renamed  moved -> arrived\ndeleted  docs/deleted  +0 -1\nchanged  edited  +1 -1\n"
        in listed
    )
    assert undo(user).returncode == 0
    shown = user.bare("ls; cat link docs/deleted moved; getfattr --only-values -n user.note edited")
    assert shown.stdout == "docs\nedited\nlink\nmoved\none\ntwo\nthree\nkept"
