"""A user namespace knows only the primary group."""

import os

TEAM = 54321


def test_the_user_is_told_when_a_replaced_file_loses_its_group(me):
    shared, own = me.write("shared", "old\n"), me.write("own", "old\n")
    os.chown(shared, -1, TEAM)

    plain = me.run("sed -i s/old/new/ own", "write ./", extra_groups=[TEAM])
    assert (plain.returncode, own.read_text(), "group" in plain.stderr) == (0, "new\n", False)

    told = me.run("sed -i s/old/new/ shared", "write ./", extra_groups=[TEAM])
    assert (told.returncode, shared.read_text(), shared.stat().st_gid) == (0, "new\n", me.uid)
    assert "cannot give a file any group but your primary one" in told.stderr
    assert {record["code"] for record in me.journal("denied")} == {"unmapped-group"}
