"""A directory that is kept between runs does not cover what a tool needs there."""

import pytest


@pytest.mark.both_modes
def test_a_copy_of_settings_and_a_linked_cache_are_seen(user, describe):
    describe('private = ["~/.fetch"]\nsettings = ["~/.fetch/etc/rc"]\ncaches = ["~/.cache/fetch"]')
    user.write(user.outside / "package", "warm\n")
    user.bare(f"mkdir ~/.cache; ln -s {user.outside} ~/.cache/fetch")
    script = "echo run >> ~/.fetch/log; cat ~/.fetch/etc/rc ~/.cache/fetch/* ~/.fetch/log"
    for count in (1, 2):
        user.write(user.home / ".fetch/etc/rc", f"{count}\n")
        assert user.run(script).stdout == f"{count}\nwarm\n" + "run\n" * count
