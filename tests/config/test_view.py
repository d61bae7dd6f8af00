import os
from pathlib import Path

import pytest

from enforcer.errors import EnforcerError
from enforcer.user.lib.planning import view_additions
from tests.config.helpers import link, sees, shell


def test_by_default_a_run_sees_the_system_and_the_project(me, plan):
    made = plan()
    assert sees(made, me.project)
    assert sees(made, Path("/bin/sh").resolve())
    assert not any(sees(made, Path(path)) for path in (me.home, me.outside, "/tmp", "/etc", "/var"))
    assert made.notices == []
    visible = [Path(path) for path in made.view.visible]
    assert all(path == path.resolve(strict=True) for path in visible)
    assert not any(other in path.parents for path in visible for other in visible)


def test_the_project_is_the_nearest_repository_below_the_home(me, plan):
    deep = me.mkdir("a/b")
    me.mkdir(me.home / ".git")
    assert plan(cwd=deep).project == str(deep)
    me.mkdir(".git")
    assert plan(cwd=deep).project == str(me.project)


@pytest.mark.parametrize("cwd", ["/", "/tmp", "/var/tmp", "/run", "/dev/shm", "/proc", "~", "~/.."])
def test_a_wide_directory_is_no_project(me, plan, cwd):
    cwd = Path(cwd.replace("~", str(me.home))).resolve()
    made = plan(cwd=cwd, env={"PATH": f"{cwd}:/usr/bin"})
    assert made.project is None
    assert not sees(made, cwd)
    (notice,) = made.notices
    assert "too wide to be a project" in notice


def test_the_notice_says_what_would_show_the_home(me, plan):
    assert "--grant 'read ./'" in plan(cwd=me.home).notices[0]
    me.write(me.home / ".env")
    made = plan("read ./", cwd=me.home)
    assert made.notices == []
    assert sees(made, me.project)
    assert not sees(made, me.home / ".env")
    assert made.view.persistent == []


def test_a_visible_tmp_moves_temporary_files_and_keeps_the_project(me, plan):
    assert "TMPDIR" not in plan(env={"TMPDIR": str(me.outside)}).environment
    made = plan("read /tmp/")
    assert made.environment["TMPDIR"] == "/var/tmp"
    assert str(me.project) in made.view.visible  # the scratch home lies between the two


def test_selections_show_what_they_name(me, plan):
    names = ("a.pdf", "b.pdf", "c.txt", ".d.pdf", "saved.pdf", "tree/x")
    for name in names:
        me.write(me.outside / name)
    made = plan(
        "read *.pdf",
        *(f"read {me.outside}/{name}" for name in ("*.pdf", "tree", "tree/x")),
        *(f"write {me.outside}/{name}" for name in ("saved.pdf", "*.txt", "new/", "new/deep/")),
        "write build/",
    )
    shown = [path for path in made.view.visible if path.startswith(str(me.outside))]
    assert shown == [f"{me.outside}/{name}" for name in ("a.pdf", "b.pdf", "tree")]
    assert made.view.missing_trees == [f"{me.outside}/new"]
    assert made.notices == [f"nothing matches '{me.project}/*.pdf', so it shows nothing"]


def test_a_wildcard_follows_no_link_out_of_its_directory(me, plan):
    key = me.write(me.home / "key")
    paper = me.write(me.outside / "store/1")
    link(me, me.outside / "stray.pdf", key)
    kept = link(me, me.outside / "kept.pdf", "store/1")
    made = plan(f"read {me.outside}/*.pdf")
    assert sees(made, paper)
    assert made.view.links[str(kept)] == "store/1"
    assert not sees(made, key)
    assert "stray.pdf' is a link" in made.notices[0]


def test_too_many_matches_are_refused(me, plan):
    for number in range(view_additions.MAX_MATCHES + 1):
        (me.outside / str(number)).touch()
    with pytest.raises(EnforcerError, match="name their directory"):
        plan(f"read {me.outside}/*")


def test_env_files_are_hidden_until_named(me, plan):
    secret = [".env", ".env.local", ".env.test.local", "api/.env", "web/.env.local"]
    for name in (*secret, ".env.example"):
        me.write(name)
    everything = [f"{me.project}/{name}" for name in secret]
    assert plan("write ./", "read *", "read api/").view.hidden == everything
    assert plan("read .env").view.hidden == everything[1:]
    assert plan("write .env").view.hidden == everything[1:]
    assert plan("read .env*").view.hidden == everything[3:]


def test_a_venv_called_env_is_not_hidden(me, plan):
    me.write(".env/pyvenv.cfg")
    me.write("api/.env/production")
    assert plan().view.hidden == [f"{me.project}/api/.env"]


def test_a_linked_env_file_is_hidden_where_it_really_is(me, plan):
    real = me.write("config/development")
    link(me, ".env", real)
    link(me, ".env.local", "/usr/bin/env")
    link(me, ".env.a.local", "..")
    assert plan().view.hidden == [str(real)]
    made = plan("read .env")
    assert not sees(made, real)
    assert "--grant 'read config/development'" in made.notices[0]


def test_credentials_stay_hidden_in_a_visible_home(me, plan):
    names = (".ssh/id_ed25519", ".ssh/id_ed25519.pub", ".ssh/known_hosts", ".aws/credentials")
    key, public, hosts, aws = (me.write(me.home / name) for name in names)
    assert plan().view.hidden == []
    assert plan("write ~/").view.hidden == [str(aws.parent), str(key.parent)]
    for wide in ([], ["read ~/"]):
        made = plan(*wide, "read ~/.ssh/known_hosts", "read ~/.ssh/*.pub")
        assert [sees(made, path) for path in (key, public, hosts, aws)] == [0, 1, 1, 0]
    assert sees(plan("read ~/", "read ~/.ssh"), key)


def test_starting_among_credentials_does_not_show_them(me, plan):
    key = me.write(me.home / ".ssh/id_ed25519")
    made = plan(cwd=key.parent)
    assert not sees(made, key)
    assert "is hidden" in made.notices[0]


def test_a_link_in_the_project_cannot_widen_a_readable_path(me, plan):
    profile = me.write(me.outside / "p.toml", 'view.readable = ["vendor", "/no/such/place"]')
    private = me.mkdir(me.home / "private")
    link(me, "vendor", private)
    made = plan(profiles=[profile])
    assert not sees(made, private)
    assert len(made.notices) == 1


def test_a_home_behind_a_link_is_reached_by_both_names(me, plan):
    alias = link(me, me.outside / "home", me.home)
    made = plan(env={"HOME": str(alias)})
    assert made.home == made.environment["HOME"] == str(me.home)
    assert made.view.links[str(alias)] == str(me.home)


@pytest.mark.parametrize("home", ["", "/", "relative"])
def test_an_unusable_home_is_refused(plan, home):
    with pytest.raises(EnforcerError, match="set HOME"):
        plan(env={"HOME": home})


def test_caches_are_kept_apart_by_project_and_profile(me, plan):
    profile = me.write(me.outside / "p.toml")
    shell(me, "git init -q")
    same = {plan().view.cache_key, plan("write ./", cwd=me.mkdir("src")).view.cache_key}
    others = {plan(profiles=[profile]).view.cache_key, plan(cwd=me.outside).view.cache_key}
    assert (len(same), len(same | others)) == (1, 3)


def test_a_fifo_where_a_hint_is_expected_holds_nothing_up(me, plan):
    for name in (".git", ".venv/pyvenv.cfg", "run.sh"):
        me.mkdir((me.project / name).parent)
        os.mkfifo(me.project / name, 0o777)
    link(me, ".venv/bin/python", "/usr/bin/python3")
    assert plan("write ./", command="./run.sh").project == str(me.project)
