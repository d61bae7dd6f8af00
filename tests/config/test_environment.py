import pytest

from enforcer.errors import EnforcerError
from tests.config.helpers import generated, repository, shell


def carried(me, made):
    """The settings, as git itself reads them from the generated file."""
    copy = me.write(me.outside / "config", generated(made, me.home / ".gitconfig"))
    entries = shell(me, f"git config --file {copy} --list --null").split("\0")[:-1]
    return dict(entry.split("\n", 1) for entry in entries)


def test_only_listed_variables_pass(me, plan):
    outside = {"GITHUB_TOKEN": "t", "SSH_AUTH_SOCK": "/s", "LD_PRELOAD": "x", "LC_TIME": "de_DE"}
    user = f"user{me.uid}"
    assert plan(env={**outside, "USER": "root"}).environment == {
        **{name: me.environment[name] for name in ("HOME", "LANG", "PATH", "TERM")},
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
    made = plan()
    assert made.view.files == {}
    assert made.environment["USER"] == "root"


def test_git_gets_the_users_name_and_no_program_or_credential(me, plan):
    name = 'Zoë "Z" \\ #1;\n[core]'
    for key, value in {
        "user.name": name,
        "init.defaultBranch": "trunk",
        "core.hooksPath": "~/hooks",
        "credential.helper": "store",
        "http.extraHeader": "Authorization: made-up",
        "alias.st": "!true",
    }.items():
        me.bare(["git", "config", "--global", key, value])
    me.write(me.home / ".config/git/config", "[user]\nname = Earlier\nemail = z@example.org\n")
    me.write(me.home / ".config/git/ignore", ".idea/\n")
    made = plan()
    expected = {"user.name": name, "user.email": "z@example.org", "init.defaultbranch": "trunk"}
    assert carried(me, made) == expected
    assert f"{me.home}/.gitconfig" in made.git_configs
    assert generated(made, me.home / ".config/git/ignore") == b".idea/\n"
    assert str(me.home / ".gitconfig") not in plan("read ~/.gitconfig").view.files


def test_an_address_for_this_directory_counts_but_the_repositorys_settings_do_not(me, plan):
    repository(me, me.project)
    shell(me, "git config core.hooksPath planted; git config user.name Planted")
    me.write(me.home / ".work", "[user]\nemail = work@example.org\n")
    include = '[includeIf "gitdir:~/project/"]\npath = .work\n'
    me.write(me.home / ".gitconfig", f"[user]\nemail = home@example.org\n{include}")
    made = plan()
    assert carried(me, made) == {"user.email": "work@example.org"}
    assert carried(me, plan(cwd=me.outside)) == {"user.email": "home@example.org"}


def test_the_projects_own_git_is_never_run(me, plan):
    me.write(me.home / ".gitconfig", "[user]\nname = Z\n")
    me.write("bin/git", f"#!/bin/sh\n: > {me.outside}/ran\n", 0o755)
    assert carried(me, plan(env={"PATH": f"{me.project}/bin:/usr/bin"})) == {"user.name": "Z"}
    assert not (me.outside / "ran").exists()


def test_a_git_configuration_that_cannot_be_read_stops_the_run(me, plan):
    me.write(me.home / ".gitconfig", "[user\n")
    with pytest.raises(EnforcerError, match=r"git cannot read .*\.gitconfig.*line 1"):
        plan()
