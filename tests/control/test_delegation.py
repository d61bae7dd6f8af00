"""`enforcer delegate` on real runs."""

import json
import shlex
import sys

import psutil
import pytest

from enforcer.service.monitor import siblings
from tests.control.support import INQUIRER
from tests.support.people import wait_until


def delegate(script, *grants):
    flags = [word for grant in grants for word in ("--grant", grant)]
    return shlex.join(["enforcer", "delegate", *flags, "--", "bash", "-c", script])


def names(user):
    return sorted(path.name for path in user.project.iterdir())


def processes(user, name):
    everyone = psutil.process_iter(["name", "uids"])
    return [p for p in everyone if p.info["name"] == name and p.info["uids"].real == user.uid]


@pytest.mark.both_modes
def test_a_child_has_only_what_it_was_given(user, start, echo):
    run = start("write ./", "connect db.example:5432", flags=echo.flags)
    script = "echo x > out/a; echo x > b; exec 3<>/dev/tcp/db.example/5432"
    assert run.do("mkdir out; " + delegate(script, "write out/")).status == 1
    assert (names(user), (user.project / "out/a").read_text(), echo.connections) == (
        ["out"],
        "x\n",
        0,
    )
    run.ok(
        delegate(
            "exec 3<>/dev/tcp/db.example/5432; echo hi >&3; head -1 <&3", "connect db.example:5432"
        )
    )
    assert echo.connections == 1
    records = run.journal()
    denied = [(r["holder"], r["operation"], r["code"]) for r in records if r["event"] == "denied"]
    assert denied == [("d1", "write", "not-granted"), ("d1", "connect", "not-granted")]
    assert [r["status"] for r in records if r["event"] == "returned"] == [1, 0]
    assert {"released", "revoked"} & {r["event"] for r in records} == {"released"}


def test_a_child_cannot_be_given_more_than_its_parent_has(user, start):
    run = start("write 'out/*.csv' uses=2")
    for selection, why in (
        ("write out/", "has no grant that covers it"),
        ("write out/../a.csv", "has no grant that covers it"),
        ("write out/a.csv uses=3", "has fewer uses left"),
        ("write out/a.csv uses=any", "has only uses=2"),
    ):
        done = run.do(delegate("echo x > out/a.csv", "write out/a.csv", selection))
        assert done.status == 125
        assert why in done.output
    assert names(user) == []
    assert len(run.ask("grants")["items"]) == 1
    assert {record["code"] for record in run.journal("denied")} == {"beyond-parent"}


def test_parent_and_children_share_one_budget(user, start):
    run = start("write f uses=2")
    run.ok(delegate("echo child >> f", "write f uses=2"))
    run.ok("echo parent >> f")
    assert run.do("echo again >> f").status == 1
    assert run.do(delegate("echo again >> f", "write f")).status == 125
    run.close()
    assert (user.project / "f").read_text() == "child\nparent\n"


def test_a_child_cannot_use_its_parents_or_a_siblings_lease(user, start):
    run = start("write a", "write b")
    run.ok("enforcer lease request 'write a ttl=5m'")
    holding = "enforcer lease request 'write b ttl=5m'; read; echo sibling > b"
    run.ok(f"mkfifo /tmp/go; {delegate(holding, 'write b')} </tmp/go & exec 5>/tmp/go")
    wait_until(lambda: len(run.ask("leases")["items"]) == 2)
    thief = run.do(delegate("enforcer lease list; echo x > a || echo x > b"))
    assert (thief.status, names(user)) == (1, [])
    assert "has no grants" in thief.output
    run.ok("echo parent > a; echo >&5; wait $!")
    assert [(user.project / name).read_text() for name in "ab"] == ["parent\n", "sibling\n"]


def test_a_protected_file_takes_the_users_own_grant(user, start):
    hook = user.mkdir(".git/hooks") / "pre-commit"
    run, line = start("write ./"), delegate(f"echo x > {hook}", f"write {hook}")
    assert run.do(line).status == 1
    assert not hook.exists()
    run.give(f"write {hook}")
    run.ok(line)
    assert hook.exists()


def test_depth_is_bounded_and_revocation_cascades(user, start):
    run = start("write ./")
    innermost = f"{delegate('echo x > deepest')}; echo x > before; read; echo x > after"
    line = innermost
    for _ in range(3):
        line = delegate(line, "write ./")
    run.ok(f"mkfifo /tmp/go; {line} </tmp/go & exec 5>/tmp/go")
    wait_until((user.project / "before").exists)
    status = run.ask("status")
    assert [each["parent"] for each in status["holders"]] == ["main", "d1", "d2"]
    assert [each["holder"] for each in run.ask("revoke", id="d1")["grants"]] == ["d1", "d2", "d3"]
    assert run.do("echo >&5; wait $!").status == 1
    assert b"[too-deep]" in run.output.seen
    run.ok("echo x > parent")
    assert names(user) == ["before", "parent"]


@pytest.mark.both_modes
def test_a_childs_view_is_no_wider_and_its_scratch_is_its_own(user, start):
    for name in ("given", "kept", "unseen"):
        user.write(user.outside / name, f"{name}\n")
    user.write(".env", "secret\n")
    user.write("source", "source\n")
    (user.project / "link").symlink_to(user.outside / "unseen")
    run = start(f"read {user.outside}/kept", "read .env", "read ./")
    run.give(f"read {user.outside}/given")
    run.ok("echo scratch > /tmp/f; echo cache > ~/.cache/f")
    look = f"cat source .env link {user.outside}/* /tmp/f ~/.cache/f 2>&- | grep -v '#'"
    plant = "mkdir -p ~/.cache; echo x > ~/.cache/planted"
    assert run.ok(delegate(f"{look}; {plant}", f"read {user.outside}/given")) == "source\ngiven\n"
    assert run.ok(delegate(look, "read .env")) == "source\nsecret\n"
    assert "unseen\n" not in run.do(delegate("cat link", "read link")).output
    assert run.ok("ls ~/.cache") == "f\n"


def test_streams_surroundings_and_status_pass_through(user, start):
    user.mkdir("sub")
    run = start()
    script = "tr a-z A-Z; echo $PWD $WORD $(umask); echo wrong >&2; exit 7"
    done = run.do(f"(cd sub; umask 027; echo hi | WORD=é {delegate(script)} 2>/tmp/err)")
    assert done == (7, f"HI\n{user.project}/sub é 0027\n")
    assert run.ok("cat /tmp/err") == "wrong\n"
    assert run.do("enforcer delegate -- no-such-program").status == 127
    assert run.do("enforcer delegate --grant write a -- true").status == 125
    assert "inside `enforcer run`" in user.enforcer("delegate", "--", "true").stderr


def test_signals_reach_a_child_and_it_ends_with_its_caller(user, start):
    run = start()
    for ending, status in (("TERM", 143), ("KILL", 137)):
        run.ok("enforcer delegate -- sleep 100 &")
        wait_until(lambda: processes(user, "sleep"))
        assert run.do(f"kill -{ending} $!; wait $!").status == status
        wait_until(lambda: not processes(user, "sleep"))
    run.ok("enforcer delegate -- sleep 100 &")
    wait_until(lambda: processes(user, "sleep"))
    assert run.close() == 0
    assert not processes(user, "sleep")


def test_the_number_of_children_is_bounded(user, start):
    run = start()
    request = {"type": "delegate", "command": ["/bin/sleep", "100"], "cwd": "/", "environment": {}}
    request |= {"umask": 0, "streams": {}, "grants": []}
    user.write(
        "many.py",
        "import socket\nheld = []\n"
        f"for _ in range({siblings.MAX_AT_ONCE + 1}):\n"
        "    held.append(socket.socket(socket.AF_UNIX))\n"
        "    held[-1].connect('/run/enforcer/run.sock')\n"
        f"    held[-1].sendall({json.dumps(request).encode()!r} + b'\\n')\n"
        "    print(held[-1].makefile().readline(), end='')\n",
    )
    replies = [json.loads(line) for line in run.ok("python3 -S many.py").splitlines()]
    assert [each["type"] for each in replies] == ["started"] * siblings.MAX_AT_ONCE + ["failed"]
    assert "at once" in replies[-1]["message"]
    wait_until(lambda: not run.ask("status")["holders"])
    odd = json.dumps(request | {"cwd": "/proc/1/root", "command": ["a\0b"]})
    run.ok(f"echo {shlex.quote(odd)} | {INQUIRER}")
    run.ok("enforcer delegate -- true")


def test_a_child_opens_an_issue_with_the_real_gh(start, github):
    run = start("github.issue.create org/proj", flags=github.run_flags, env=github.environment)
    create = "gh issue create -R org/proj -t title -b body"
    run.ok(delegate(create, "github.issue.create ORG/proj"))
    assert run.do(create).status == 1
    assert github.changes == [("issue", "org/proj")]


def test_moving_a_hidden_file_does_not_show_it_to_a_child(user, start):
    user.write("sub/.env", "secret\n")
    run = start("write ./")
    run.do("mkdir -p a/b; mv sub a/b/; ln sub/.env copy")
    assert "secret" not in run.do(delegate("grep -r '' .", "write ./")).output
    run.do(delegate("mv sub a/b/", "write ./"))
    assert "secret" not in run.do(delegate("grep -r '' .")).output


def test_the_summary_names_the_program_that_called_our_command(user):
    ran = user.run("enforcer delegate --grant 'write a' -- true; true")
    assert "refused a call from bash: cannot delegate" in ran.stderr


def test_callers_that_never_read_cannot_pile_up_descriptors_in_flight(user):
    """The kernel would charge them to every user's monitor."""
    script = """
import json, select, socket
request = dict(type="delegate", command=["true"], grants=[], cwd="/", umask=0, streams={})
def delegate():
    caller = socket.socket(socket.AF_UNIX)
    caller.connect("/run/enforcer/run.sock")
    caller.sendall(json.dumps({**request, "environment": {"PATH": "/usr/bin"}}).encode() + b"\\n")
    ended = select.poll()
    ended.register(caller, select.POLLRDHUP)
    ended.poll()
    return caller
kept = [delegate() for _ in range(%d)]
print(delegate().makefile().readlines()[-1], end="")
kept.pop().close()
print(delegate().makefile().readlines()[-1], end="")
"""
    result = user.run([sys.executable, "-SIc", script % siblings.MAX_AT_ONCE])
    refused, allowed = map(json.loads, result.stdout.splitlines())
    assert "have not read how their delegates ended" in refused["message"]
    assert (allowed["type"], allowed["status"]) == ("exited", 0)
