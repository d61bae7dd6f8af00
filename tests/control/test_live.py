"""`enforcer ps`, `grant` and `revoke` on real runs."""

import json
import os
import signal
import socket

import pytest

from tests.control.support import sockets_of
from tests.support.people import Daemon, User, wait_until

PING = "echo ping >&3 && read -t 10 reply <&3 && [ $reply = ping ]"


def test_a_grant_is_in_force_on_return_and_is_witnessed(user, start):
    run = start()
    assert run.do("echo 1 > 'résumé 1.txt'").status == 1
    granted = user.enforcer("grant", "last", "write", "résumé 1.txt")
    assert granted.stdout == f'granted g1   write "{user.project}/résumé 1.txt"  (1 use left)\n'
    assert [run.do(f"echo {n} > 'résumé 1.txt'").status for n in (2, 3)] == [0, 1]
    assert (user.project / "résumé 1.txt").read_text() == "2\n"
    (used,) = run.journal("consumed")
    witness = used["fields"]["path"]["witness"]
    assert (witness["channel"], witness["span"]) == ("command", "write 'résumé 1.txt'")


def test_a_relative_path_is_the_granting_shells(user, start):
    run = start()
    assert run.grant("write a", cwd=user.outside).returncode == 0
    assert run.do("echo x > a").status == 1
    run.ok(f"echo x > {user.outside}/a")
    wait_until((user.outside / "a").exists)
    assert not (user.project / "a").exists()


@pytest.mark.both_modes
def test_paths_that_were_not_visible_appear(user, start):
    user.write(user.outside / "paper.txt", "paper")
    user.write(user.outside / "other.txt", "other")
    user.write(user.home / "data/a.csv", "a")
    user.write(user.home / "tree/old", "old")
    (user.home / "link").symlink_to("data")
    run = start()
    assert run.do(f"cat {user.outside}/paper.txt").status == 1
    for selection in (f"read {user.outside}/paper.txt", "read ~/link/", "write ~/tree/"):
        run.give(selection)
    assert run.ok(f"cat {user.outside}/paper.txt ~/link/a.csv ~/tree/old") == "paperaold"
    assert run.do(f"cat {user.outside}/other.txt").status == 1
    assert run.do("echo x > ~/data/a.csv").status == 1
    run.ok("mkdir ~/tree/sub && echo new > ~/tree/sub/new && rm ~/tree/old")
    assert (user.home / "data/a.csv").read_text() == "a"
    assert [path.name for path in (user.home / "tree").rglob("*")] == ["sub", "new"]


def test_a_file_granted_in_a_cache_is_saved_and_the_cache_keeps_its_own(user, start):
    granted = user.write(user.home / ".cache/f", "host")
    user.run("printf kept > ~/.cache/f")
    run = start()
    assert "find that file empty" in run.grant("write ~/.cache/f").stderr
    assert run.ok("cat ~/.cache/f; printf new > ~/.cache/f") == "host"
    run.close()
    assert granted.read_text() == "new"
    assert user.run("ls -A ~/.cache; cat ~/.cache/f").stdout == "f\nkept"


def test_a_later_tree_can_replace_a_file_that_was_shown_by_itself(user, start):
    paper = user.write(user.home / "papers/a", "old")
    run = start("read ~/papers/a")
    run.give("write ~/papers/")
    assert run.ok("sed -i s/old/new/ ~/papers/a; cat ~/papers/a") == paper.read_text() == "new"


def test_a_later_grant_does_not_follow_a_link_that_a_counted_save_made(user, start):
    target = user.write(user.outside / "target", "old")
    run = start("write ~/a")
    run.ok(f"ln -s {target} ~/a")
    wait_until((user.home / "a").is_symlink)
    assert "could have made" in run.ask("grant", selection="write ~/a", cwd="/")["error"]
    run.do(f"echo new > ~/a; echo new > {target}")
    run.close()
    assert target.read_text() == "old"


def test_a_missing_tree_is_made_and_goes_again_if_unused(user, start):
    run = start()
    run.give("write ~/used/deep/")
    run.give("write ~/unused/deep/")
    run.ok("mkdir -p ~/used/deep && echo x > ~/used/deep/f")
    run.close()
    assert (user.home / "used/deep/f").stat().st_uid == user.uid
    assert not (user.home / "unused").exists()


@pytest.mark.both_modes
def test_hidden_files_stay_masked_until_they_are_named(user, start):
    for path in (".env", "~/.config/gh/hosts.yml", "~/.config/gh/other", "~/.config/token"):
        user.write(path.replace("~", str(user.home)), "secret\n")
    user.write(user.home / ".config/plain", "plain")
    user.write(user.home / ".cache/notes/n", "note")
    run = start(flags=["--credential", f"github=file:{user.home}/.config/token"])
    run.give("read ~/.config/")
    run.give("read ~/.cache/notes/")
    assert run.ok("cat ~/.config/plain ~/.cache/notes/n") == "plainnote"
    assert "secret" not in run.do("grep -rh '' .env ~/.config").output

    run.give("read .env")
    run.give("read ~/.config/gh/hosts.yml")
    assert "stays hidden" in run.give("read ~/.config/token")["notices"][0]
    assert run.ok("cat .env ~/.config/gh/hosts.yml") == "secret\nsecret\n"
    assert "secret" not in run.do("cat ~/.config/gh/other ~/.config/token").output


def test_a_tree_above_the_project_keeps_its_masks_and_grants(user, start):
    work = user.mkdir(user.home / "src/work")
    user.write(work / ".env", "secret")
    user.write(user.home / "src/neighbour/f", "neighbour")
    run = start("write ./", cwd=work)
    run.give("read ~/src/")
    assert run.ok("cat ~/src/neighbour/f") == "neighbour"
    assert "secret" not in run.do("cat .env ~/src/work/.env").output
    run.ok("echo 1 > a; echo 2 > ~/src/work/b")
    assert run.do("echo 3 > ~/src/c").status == 1
    assert sorted(path.name for path in work.iterdir()) == [".env", "a", "b"]


def test_a_masked_file_can_be_granted_for_writing(user, start):
    user.write(".env", "A=1\n")
    run = start()
    run.give("write .env uses=2")
    run.ok("echo B=1 >> .env && sed -i s/1/2/ .env")
    assert (user.project / ".env").read_text() == "A=2\nB=2\n"


def test_what_cannot_be_granted_says_why_and_the_run_goes_on(user, other_user, start):
    other_user.write("private", "theirs")
    user.mkdir(user.home / ".cache")
    run = start()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        reasons = {
            "wirte a": "did you mean 'write'",
            "read missing": "No such file",
            f"read {other_user.project}/private": "Permission denied",
            f"read {user.daemon.state}/": "enforcer's own",
            f"connect {run.socket}": "enforcer's own",
            "read ~/": "would replace the run's own",
            "read ~/.cache/": "would replace the run's own",
            f"listen {taken.getsockname()[1]}": "another program on the host has that port",
            "write " + "x" * 9000: "longer than 8192",
        }
        for selection, reason in reasons.items():
            assert reason in run.ask("grant", selection=selection, cwd=str(user.project))["error"]
    refused = run.grant("wirte a")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert run.ask("grants")["items"] == []
    (withdrawn,) = run.journal("revoked")
    assert "has that port" in withdrawn["reason"] and "uid" not in withdrawn
    assert run.do(f"cat {other_user.project}/private").status == 1


@pytest.mark.both_modes
def test_revoking_one_grant_cuts_its_stream_and_leaves_the_rest(user, start, echo):
    run = start("write ./", flags=echo.flags)
    run.give("connect db.example:5432 uses=any")
    run.ok(f"exec 3<>/dev/tcp/db.example/5432; {PING}")
    assert run.revoke("g2").stdout == "revoked g2   connect db.example:5432 uses=any\n"
    assert run.do(f"({PING})").status != 0
    assert run.do("(exec 4<>/dev/tcp/db.example/5432)").status == 1
    run.ok("echo x > kept")
    assert [each["code"] for each in run.journal("denied")] == ["grant-revoked"]
    assert [(each["grant"], each["uid"]) for each in run.journal("revoked")] == [("g2", user.uid)]
    assert run.revoke("g2").stdout == "There was nothing left to revoke.\n"
    assert "has no grant, open lease or holder 'g9'" in run.revoke("g9").stderr


def test_revoking_everything_is_honest_about_reads(user, start):
    paper = user.write(user.outside / "paper", "paper")
    run = start("write ./", f"read {paper}", f"write {user.outside}/out uses=2")
    run.ok(f"echo x > before; enforcer lease request 'write {user.outside}/out'")
    (lease,) = run.ask("leases")["items"]
    assert "revoked lease" in run.revoke(lease["id"]).stdout
    assert run.ask("leases")["items"] == []
    assert "stays visible" in run.ask("revoke", id="g2")["error"]
    lines = run.revoke().stdout.splitlines()
    assert [line.split()[1] for line in lines[:-1]] == ["g1", "g3"]
    assert "stays visible" in lines[-1]
    assert run.do(f"echo x > after || echo x > {user.outside}/out").status == 1
    assert [path.name for path in user.project.iterdir()] == ["before"]
    assert not (user.outside / "out").exists()


@pytest.mark.needs_service("users and root share no state")
def test_ps_lists_only_ones_own_runs_and_only_the_owner_controls_them(user, other_user, start):
    assert user.enforcer("ps").stdout == "No runs are running.\n"
    odd = user.mkdir("a\x1b[2Jb")
    run = start("write a uses=2 ttl=1h", cwd=odd)
    run.do("echo x > a; echo x > b")
    heading, row = user.enforcer("ps").stdout.splitlines()
    assert heading.split() == "RUN AGE GRANTS REFUSED WAITING COMMAND DIRECTORY".split()  # noqa: SIM905
    assert row.split()[2:] == ["1", "1", "0", "bash", f"{user.project}/a\\x1b[2Jb"]
    assert "(1 use left, for 3" in user.enforcer("ps", run.id[:4]).stdout
    listed = json.loads(user.enforcer("ps", "--json").stdout)
    assert (listed["run"], listed["grants"][0]["uses_left"]) == (run.id, 1)

    assert other_user.enforcer("ps", "--json").stdout == ""
    assert "there is no run" in other_user.enforcer("revoke", run.id).stderr
    run.socket.chmod(0o666)
    assert "another user's run" in other_user.enforcer("revoke", run.id).stderr
    confined = user.bare(["setpriv", "--no-new-privs", "enforcer", "revoke", run.id])
    assert "more confined" in confined.stderr
    run.ok("echo x > a")


@pytest.mark.both_modes
def test_a_run_cannot_grant_itself(user, start):
    covered = user.daemon.state if user.is_rootless else f"{user.daemon.socket}.runs"
    run = start(f"read {os.path.dirname(covered)}/")
    inside = run.do(f"ENFORCER_SOCKET={user.daemon.socket} enforcer grant last 'write a'")
    assert "only the user can do this" in inside.output
    assert run.ok(f"ls -A {covered}") == ""
    forged = {"type": "grant", "selection": "write a", "cwd": str(user.project), "place": ""}
    assert run.inquire(forged) == []
    assert run.do("echo x > a").status == 1
    assert not (user.project / "a").exists()


def test_last_never_falls_back_to_an_older_run(user, start):
    run = start()
    user.run("true")
    assert "has ended; `enforcer ps` lists" in user.enforcer("grant", "last", "write a").stderr
    assert run.ask("grants")["items"] == []


def test_control_outlives_the_daemon_and_a_dead_socket_is_cleared(user_without_daemon, start):
    user = user_without_daemon
    user.daemon.start()
    try:
        run, doomed = start(user=user), start(user=user)
        user.daemon.stop()
        assert run.grant("write a").returncode == 0
        run.ok("echo x > a")
        monitor = int(doomed.socket.suffix[1:])
        os.kill(monitor, signal.SIGKILL)
        assert doomed.process.wait() == 125
        assert [row.split()[0] for row in user.enforcer("ps").stdout.splitlines()[1:]] == [run.id]
        run.close()
        user.daemon.start()
        wait_until(lambda: not os.path.exists(f"/proc/{monitor}"))
        user.run("true")
        assert sockets_of(user) == []
    finally:
        user.daemon.stop()


def test_live_grants_work_with_the_real_gh_and_git(user, start, github):
    github.host_git("org/proj")
    run = start("write ./", flags=github.run_flags, env=github.environment)
    create = "gh issue create -R org/proj -t title -b body"
    assert run.do(create).status == 1
    run.give("github.issue.create org/proj")
    run.give("git.push github.com/org/proj ref=fix/*")
    run.ok(create)
    run.ok(
        "git init -q && git -c user.name=a -c user.email=a@example.org commit -qm x --allow-empty"
    )
    assert run.do("git push git@github.com:org/proj.git HEAD:refs/heads/other").status == 1
    run.ok("git push git@github.com:org/proj.git HEAD:refs/heads/fix/1")
    assert github.changes == [("issue", "org/proj")]
    assert sorted(github.refs("org/proj")) == ["refs/heads/fix/1", "refs/heads/main"]


def test_roots_run_with_no_daemon_can_be_controlled(workspace, start):
    root = User(0, workspace / "root", Daemon(workspace / "none"))
    root.write(root.outside / "f", "text")
    run = start(user=root)
    assert run.grant(f"write {root.outside}/").returncode == 0
    assert run.ok(f"cat {root.outside}/f; rm {root.outside}/f") == "text"
    assert list(root.outside.iterdir()) == []


def test_a_grant_that_a_workflow_leaves_out_is_said_to_be_useless(user, start):
    profile = user.home / ".config/enforcer/profiles/default.toml"
    user.write(profile, 'workflow.operations = ["write"]')
    launched = user.run("true", "connect a.example:1", "write a", "read ./")
    assert launched.stderr.count("allows nothing") == 1
    assert "connect is not a step" in launched.stderr
    run = start()
    assert "allows nothing" in run.grant("connect a.example:1").stderr
    assert run.grant("write a").stderr == ""
