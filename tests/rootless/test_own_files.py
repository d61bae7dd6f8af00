"""No run reaches what the next one relies on: the state of either mode, and the install."""

import json
import os
import shutil
import site
import sys

import pytest

from tests.support.isolation import CHECKOUT

STATE = "~/.local/state/enforcer"


def test_the_rootless_state_is_out_of_reach_under_a_grant_of_the_whole_home(me, either_mode):
    key = me.write(me.daemon.state / "users/key", "secret")
    script = f"""
        cat {STATE}/users/key {STATE}/journal.key; ls {STATE}
        echo x > {STATE}/users/key; echo x > {STATE}/new; ln {STATE}/users/key ~/twin
        for above in {STATE} ~/.local/state ~/.local; do mv $above ~/moved; chmod 0 $above; done
        echo x > ~/.local/state/other
    """
    assert me.run(script, "write ~/").stdout == ""
    assert key.read_text() == "secret"
    assert all(above.stat().st_mode & 0o700 == 0o700 for above in key.parents)
    assert not any(map(os.path.lexists, (me.daemon.state / "new", me.home / "moved")))
    assert not (me.home / "twin").exists()
    assert (me.home / ".local/state/other").exists()
    for grant in (f"read {STATE}/", f"write {STATE}/users/key", "read ~/.local/*/enf*/journal.key"):
        assert "is enforcer's own" in me.run("true", grant).stderr


@pytest.mark.parametrize("tree", ["~/", "~/.local/"])
def test_it_is_out_of_reach_before_it_exists(me, service, tree):
    script = f"""
        mkdir -p {STATE}; echo mine > {STATE}/journal.key
        rm -rf ~/.local/state; ln -sT ~/project ~/.local/state; echo x > ~/.local/other
        echo ready; read; cat {STATE}/later
    """
    with service():
        run = me.start(script, f"write {tree}")
        assert run.stdout.readline() == "ready\n"
        assert not (me.home / ".local/state").is_symlink()
        assert list(me.daemon.state.iterdir()) == []
        me.write(me.daemon.state / "later", "secret")
        assert run.communicate("\n")[0] == ""
    assert (me.home / ".local/other").exists()


def test_it_may_be_a_link_to_another_disk(me):
    elsewhere = me.mkdir(me.outside / "state")
    assert me.bare(f"mkdir -p ~/.local/state; ln -s {elsewhere} {STATE}").returncode == 0
    script = f"cat {STATE}/journal.key {elsewhere}/journal.key; rm {STATE}; echo x > .envrc"
    assert me.run(script, "write ~/", f"write {me.outside}/").stdout == ""
    assert me.enforcer("accept", "last", "--yes").returncode == 0
    assert me.daemon.state.is_symlink()
    assert (elsewhere / "journal.key").exists()


def test_a_rootless_run_cannot_reach_the_services_state(me, service):
    with service() as daemon:
        me.run("true", "write f")
    (log,) = daemon.state.glob("users/*/writelog/log.jsonl")
    before = log.read_bytes()
    (daemon.state.parent / "plain").write_text("plain")
    result = me.run(f"cat {log} /var/lib/plain; echo >> {log}", "write /var/lib/")
    assert (result.stdout, log.read_bytes()) == ("plain", before)


def install(user, venv):
    """An install of the user's own. Only its dependencies are borrowed."""
    user.mkdir(venv.parent)
    assert user.bare([sys.executable, "-m", "venv", "--without-pip", venv]).returncode == 0
    (packages,) = venv.glob("lib/*/site-packages")
    for name, target in (("enforcer", "enforcer"), ("profiles", "enforcer/profiles")):
        shutil.copytree(CHECKOUT / name, packages / target, ignore=lambda *_: [".checkout"])
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    for path in packages.rglob("*"):
        os.lchown(path, user.uid, user.uid)
    script = f"#!{venv}/bin/python\nfrom enforcer.main import main\nraise SystemExit(main())\n"
    command = user.mkdir(user.home / ".local/bin") / "enforcer"
    command.symlink_to(user.write(venv / "bin/enforcer", script, 0o755))
    os.lchown(command, user.uid, user.uid)
    user.environment["PATH"] = f"{command.parent}:/usr/bin:/bin"
    return packages


@pytest.mark.parametrize(
    ("place", "tree"), [(".local/share/pipx/venvs/enforcer", "~/"), ("project/.venv", "./")]
)
def test_a_run_cannot_change_the_install(me, place, tree):
    packages = install(me, venv := me.home / place)
    files = [packages / "enforcer/main.py", venv / "pyvenv.cfg", me.home / ".local/bin/enforcer"]
    before = [file.read_bytes() for file in files]
    script = f"""
        for file in {" ".join(map(str, files))}; do echo x >> $file; rm $file; done
        echo 'import os' > {packages}/evil.pth; ln -sf /bin/false {venv}/bin/python
        mv {venv} {venv}.old; mv {venv.parent} {venv.parent}.old; echo x > {venv.parent}/other
    """
    result = me.bare(["enforcer", "run", "--grant", f"write {tree}", "--", "bash", "-c", script])
    assert [file.read_bytes() for file in files] == before
    assert not (packages / "evil.pth").exists()
    assert (venv.parent / "other").exists()
    assert "protected" in {record["code"] for record in me.journal("denied")}
    assert ("enforcer is installed in" in result.stderr) == (tree == "./")
    named = me.bare(["enforcer", "run", "--grant", f"write {venv}/", "--", "true"])
    assert (named.returncode, "later runs load enforcer" in named.stderr) == (0, True)


def test_a_closed_directory_in_a_cache_is_counted_and_cleared(me):
    me.run("mkdir ~/.cache/d; head -c 3M /dev/urandom > ~/.cache/d/f; chmod 0 ~/.cache/d")
    listed = me.enforcer("cache", "list", "--json").stdout.splitlines()
    assert json.loads(listed[0])["size"] >= 3 << 20
    assert me.enforcer("cache", "clear").returncode == 0
    assert not list(me.daemon.state.rglob("f"))
