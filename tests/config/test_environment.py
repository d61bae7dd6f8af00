import pytest

from enforcer.errors import EnforcerError
from tests.config.helpers import generated, shell


def carried(me, made):
    """The settings, as git itself reads them from the generated file."""
    copy = me.write(me.outside / "config", generated(made, me.home / ".gitconfig"))
    entries = shell(me, f"git config --file {copy} --list --null").split("\0")[:-1]
    return dict(entry.split("\n", 1) for entry in entries)


def test_only_listed_variables_pass(me, plan):
    outside = {"GITHUB_TOKEN": "t", "SSH_AUTH_SOCK": "/s", "LD_PRELOAD": "x", "LC_TIME": "de_DE"}
    user = f"user{me.uid}"
    # With no tool on PATH, whose description could add its own.
    inside = plan(env={**outside, "USER": "root", "PATH": "/nowhere"}).environment
    assert inside.pop("PATH").startswith("/nowhere:")
    assert inside == {
        **{name: me.environment[name] for name in ("HOME", "LANG", "TERM")},
        "LC_TIME": "de_DE",
        "PWD": str(me.project),
        "USER": user,
        "LOGNAME": user,
    }


def test_not_even_a_star_passes_the_way_to_the_daemon(me, plan):
    profile = me.write(me.outside / "p.toml", 'environment.pass = ["*"]')
    inside = plan(profiles=[profile], env={"ANY": "1"}).environment
    assert inside["ANY"] == "1"
    assert "ENFORCER_SOCKET" not in inside


def test_a_user_with_no_account_gets_one(me, plan):
    made = plan(env={"USER": "visitor"})
    lines = generated(made, "/etc/passwd").decode().splitlines()
    assert lines[0].startswith("root:")
    assert lines[-1] == f"visitor:x:{me.uid}:{me.uid}:visitor:{me.home}:/bin/sh"
    assert generated(made, "/etc/group").decode().endswith(f"\nvisitor:x:{me.uid}:\n")


def test_a_user_with_an_account_keeps_the_hosts_files(me, plan):
    me.uid = 0
    made = plan(env={"GIT_CONFIG_NOSYSTEM": "1"})
    assert made.view.files.keys().isdisjoint({"/etc/passwd", "/etc/group"})
    assert made.environment["USER"] == "root"


def test_the_projects_own_git_is_never_run(me, plan):
    me.write(me.home / ".gitconfig", "[user]\nname = Z\n")
    me.write("bin/git", f"#!/bin/sh\n: > {me.outside}/ran\n", 0o755)
    assert carried(me, plan(env={"PATH": f"{me.project}/bin:/usr/bin"})) == {"user.name": "Z"}
    assert not (me.outside / "ran").exists()


def test_a_git_configuration_that_cannot_be_read_stops_the_run(me, plan):
    me.write(me.home / ".gitconfig", "[user\n")
    with pytest.raises(EnforcerError, match=r"git cannot read .*\.gitconfig.*line 1"):
        plan()
