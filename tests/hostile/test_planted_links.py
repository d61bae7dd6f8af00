"""A program plants a link, then talks the user into granting its harmless name."""

import pytest

PROFILE = '[view]\nprotected = ["Makefile"]\nhide = ["key.pem"]\n'


@pytest.fixture
def run(user, start):
    user.write("Makefile", "old")
    user.write("key.pem", "secret")
    user.write(user.home / ".bashrc", "old")
    user.write(user.home / "diary", "secret")
    user.mkdir(user.home / "notes")
    profile = user.write(user.outside / "guarded.toml", PROFILE)
    return start("write ./", "write ~/notes/", flags=["--profile", profile])


@pytest.mark.parametrize("place", [".", "~/notes"], ids=["project", "other tree"])
def test_a_link_does_not_choose_what_a_later_grant_means(user, run, place):
    tries = [
        ("write", "a", "~/.bashrc"),
        ("write", "b", "~/project/Makefile"),
        ("read", "c", "~/diary"),
        ("read", "d", "~/project/key.pem"),
    ]
    seen = ""
    for operation, name, target in tries:
        run.ok(f"ln -s {target} {place}/{name}")
        run.ask("grant", selection=f"{operation} {place}/{name}", cwd=str(user.project))
        seen += run.do(f"echo new > {target}" if operation == "write" else f"cat {target}").output
    outcome = [(user.home / ".bashrc").read_text(), (user.project / "Makefile").read_text()]
    assert (outcome, seen.count("secret")) == (["old", "old"], 0)

    run.give("write Makefile")
    run.give("read ~/diary")
    assert run.ok("printf new > Makefile; cat ~/diary") == "secret"
    assert (user.project / "Makefile").read_text() == "new"


def test_a_link_does_not_widen_what_a_delegate_is_handed(user, run):
    run.ok("ln -s ~ out; ln -s Makefile plain; ln -s key.pem key")
    script = "echo new > out/.bashrc; echo new > plain; cat out/diary key; echo new > kept"
    grants = "--grant 'write out/' --grant 'write plain' --grant 'write key' --grant 'write kept'"
    assert "secret" not in run.do(f"enforcer delegate {grants} -- bash -c '{script}'").output
    assert (user.home / ".bashrc").read_text() == (user.project / "Makefile").read_text() == "old"
    assert (user.project / "kept").read_text() == "new\n"


def test_a_link_that_matches_a_pattern_shows_nothing_else(run):
    run.ok("ln -s key.pem report-1; ln -s ~/diary report-2; ln -s ~/diary ~/notes/report-3")
    for pattern in ("report*", "*-1", "~/notes/report*", "~/*/report-3"):
        run.give(f"read {pattern}")
    assert "secret" not in run.do("cat key.pem ~/diary report* ~/notes/*").output
    run.give("read key*")
    assert run.ok("cat key.pem") == "secret"


def test_a_link_from_an_earlier_run_leads_no_grant_anywhere(user):
    start_up, diary = (user.write(user.home / name, "old") for name in (".bashrc", "diary"))
    user.mkdir(user.home / "notes")
    user.run("cd ~/notes; ln -s ~/.bashrc todo; ln -s ~ drafts; ln -s two one", "write ~/notes/")
    for name in ("todo", "drafts/", "one"):
        script = "for name in todo drafts/diary one; do echo new > ~/notes/$name; done"
        user.run(script, f"write ~/notes/{name}")
    assert start_up.read_text() == diary.read_text() == "old"
    assert not (user.home / "notes/two").exists()
    user.run("echo new > ~/notes/two", "write ~/notes/two")
    assert (user.home / "notes/two").read_text() == "new\n"


def test_a_dot_file_managers_links_are_followed(user):
    kept = [user.write(user.home / ".dotfiles" / name, "old") for name in ("vimrc", "tool.toml")]
    user.mkdir(user.home / ".config")
    user.bare("ln -s .dotfiles/vimrc ~/vimrc; ln -s ../.dotfiles/tool.toml ~/.config/tool.toml")
    script = "echo new > ~/vimrc; echo new > ~/.config/tool.toml"
    ran = user.run(script, "write ~/vimrc", "write ~/.config/tool.toml")
    assert [path.read_text() for path in kept] == ["new\n"] * 2, ran.stderr
