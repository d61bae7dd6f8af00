"""A stdio server can do what a call allowed, while the call lasts, and nothing more."""

import json
import socket

import pytest

from tests.control.support import Session
from tests.mcp_gateway.support import TOKEN, Client, calls, declare, declare_local, suggested
from tests.support import github
from tests.support.servers import CertificateAuthority

CREDENTIAL = 'credentials = [{ name = "notes", variables = ["NOTES_TOKEN"] }]'


def waiting(client, path):
    arguments = {"name": "wait", "arguments": {"path": path}, "_meta": {"progressToken": "p"}}
    identifier = client.send("tools/call", **arguments)
    assert client.receive()["params"] == {"progressToken": "p", "progress": 1}
    return identifier


def test_an_effect_is_charged_once_and_goes_no_further(user):
    declare_local(user)
    with Client(user, "write a.txt uses=2", "write b.txt") as client:
        assert (
            client.allowed("save", path="a.txt", also=["a.txt", "b.txt"]) == "[true, false, false]"
        )
        assert (user.project / "a.txt").read_text() == "from the server"
        assert client.allowed("attempt", paths=["a.txt", "b.txt"]) == "[false, false]"
        assert client.allowed("save", path="a.txt") == "[true]"
        client.refused("save", path="a.txt")
        client.refused("save", path="c.txt")
        assert len(calls(client.report()["seen"], "save")) == 2
    assert [path.name for path in user.project.iterdir()] == ["a.txt"]
    assert user.journal("cut-off") == []


def test_a_tree_is_lent_one_path_at_a_time(user):
    declare_local(user)
    user.mkdir(".git/hooks")
    (user.project / "link").symlink_to(user.outside / "target")
    with Client(user, "write ./", "write .envrc") as client:
        assert client.allowed("save", path="a.txt", also=["b.txt"]) == "[true, false]"
        assert "protected" in client.refused("save", path=".git/hooks/pre-commit")
        assert client.allowed("save", path=".envrc") == "[true]"
        client.refused("save", path="link")
        client.refused("save", path="../beside.txt")
    assert not (user.project / "b.txt").exists() and not (user.outside / "target").exists()
    assert not (user.project / ".git/hooks/pre-commit").exists()


def test_cancelling_or_revoking_ends_the_loan(user):
    declare_local(user)
    with Client(user, "write a.txt", "write ./docs/") as client:
        identifier = waiting(client, "a.txt")
        client.write(
            json.dumps({"method": "notifications/cancelled", "params": {"requestId": identifier}})
        )
        assert client.allowed("attempt", paths=["a.txt"]) == "[false]"
        client.refused("save", path="a.txt")
        assert "notifications/cancelled" in [each.get("method") for each in client.report()["seen"]]

        waiting(client, "docs/b.txt")
        assert user.enforcer("revoke", "last").returncode == 0
        assert "cut off" in client.answer()["error"]["message"]
        client.refused("attempt", paths=["docs/b.txt"])
    assert not (user.project / "a.txt").exists() and not (user.project / "docs/b.txt").exists()


@pytest.mark.both_modes
def test_its_credential_and_grants_are_its_own(user):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        notes = user.write(user.outside / "notes/old.txt").parent
        grants = f'grants = ["connect localhost:{port}", "write {notes}/"]'
        declare_local(user, more=f'{CREDENTIAL}\n{grants}\nenvironment.MODE = "quiet"')
        script = f"""enforcer mcp notes; cat /proc/*/environ /proc/*/cmdline; ls {notes}
            echo > /dev/tcp/127.0.0.1/{port} && echo reach''ed"""
        with Client(user, command=script, env={"NOTES_TOKEN": TOKEN}) as client:
            report = client.report()
            assert (
                client.allowed("attempt", paths=[f"{notes}/new.txt"], port=port) == "[true, true]"
            )
            failure = client.call("exit")["error"]["message"]
            # It starts again, with what is left of its budget.
            assert client.allowed("attempt", port=port) == "[false]"
    assert report["reversed"] == TOKEN[::-1] and report["cwd"] == "/"
    assert report["environment"]["NOTES_TOKEN"] == "*" * len(TOKEN)
    assert report["environment"]["MODE"] == "quiet" and (notes / "new.txt").exists()
    assert "GH_TOKEN" not in report["environment"] and "GH_TOKEN=" in client.rest
    assert "out of luck ****" in failure
    assert "HOME=" in client.rest and "old.txt" not in client.rest and "reached" not in client.rest
    assert TOKEN not in client.rest + json.dumps(user.journal()) + user.daemon.log.read_text()


def test_a_server_with_credentials_may_not_be_the_runs_to_edit(user):
    declare_local(user, more=CREDENTIAL, script="tools/server.py")
    refused = user.run("true", "write ./", flags=["--profile", "tools"])
    assert refused.returncode == 125 and "could take this server's" in refused.stderr
    with Client(user, "write out/") as client:
        assert "--credential notes=" in client.ask("tools/list")["error"]["message"]


def test_nor_may_its_code_come_from_a_tree_that_is_granted_later(user):
    declare_local(user, more=CREDENTIAL, script="tools/server.py")
    server = user.project / "tools/server.py"
    before = server.read_text()
    script = "enforcer mcp notes; echo planted > tools/server.py; echo work > tools/notes.txt"
    env = {"NOTES_TOKEN": TOKEN, "PYTHONPATH": f"src:{user.project}:/opt/shared"}
    with Client(user, command=script, env=env) as client:
        assert client.report()["environment"]["PYTHONPATH"] == "/opt/shared"
        assert user.enforcer("grant", "last", "write ./").returncode == 0
    assert (server.read_text(), server.with_name("notes.txt").read_text()) == (before, "work\n")


def test_a_refusal_follows_only_links_that_the_run_can_see(user):
    declare_local(user)
    (user.outside / "unseen").symlink_to(user.outside / "private-name")
    (user.project / "far").symlink_to(user.outside / "unseen")
    (user.project / "near").symlink_to("real.txt")
    with Client(user) as client:
        assert "private-name" not in client.refused("save", path="far")
        assert suggested(client.refused("save", path="near")) == "write real.txt"


def test_a_missing_program_is_named(user):
    declare(user, '[mcp.notes]\ncommand = ["no-such-server"]')
    with Client(user) as client:
        assert "no-such-server" in client.ask("initialize")["error"]["message"]


def test_a_local_github_server_is_lent_one_request(user, workspace):
    declare_local(user, more='like = "github"')
    authority = CertificateAuthority(workspace, "github")
    with github.GitHub(workspace / "git", "org/proj", "attacker/repo", ca=authority) as mock:
        options = {
            "flags": [*mock.flags, "--credential", "github=env:REAL"],
            "env": {"REAL": github.TOKEN},
        }
        with Client(user, "github.issue.create org/proj uses=2", **options) as client:
            call = {"method": "create", "owner": "org", "repo": "proj"}
            for _ in range(2):
                assert client.allowed("issue_write", **call) == "[403, 201, 403]"
            client.refused("issue_write", **call)
            assert "*" * len(github.TOKEN) not in client.allowed("report")
        sent = [(seen.method, seen.path) for seen in mock.seen if seen.path != "/repos/org/proj"]
        assert sent == [("POST", "/repos/org/proj/issues")] * 2  # the rest are look-ups


def test_a_local_github_server_comments_on_an_issue_or_a_pull_request(user, workspace):
    declare_local(user, more='like = "github"')
    authority = CertificateAuthority(workspace, "github")
    with github.GitHub(workspace / "git", "org/proj", ca=authority) as mock:
        flags = [*mock.flags, "--credential", "github=env:REAL"]
        grant, env = "github.collaborate org/proj", {"REAL": github.TOKEN}
        with Client(user, grant, flags=flags, env=env) as client:
            for number in (1, 2):  # the server also tries the other
                call = {"owner": "org", "repo": "proj", "issue_number": number}
                assert client.allowed("add_issue_comment", **call) == "[201, 403]"
        sent = [seen.path for seen in mock.seen if seen.path.endswith("/comments")]
        assert sent == [f"/repos/org/proj/issues/{number}/comments" for number in (1, 2)]


def test_a_path_granted_later_reaches_a_running_server(user):
    declare_local(user)
    target = user.outside / "late.txt"
    with Client(user) as client:
        selection = suggested(client.refused("save", path=str(target)))
        assert user.enforcer("grant", "last", selection).returncode == 0
        assert client.allowed("save", path=str(target)) == "[true]"
    assert target.read_text() == "from the server"


def test_the_user_is_asked_once_about_a_call_and_never_about_the_server(user):
    declare_local(user)
    run = Session(user, flags=["--ask", "--profile", "tools"])
    try:
        for path, choice in [("a.txt", "once"), ("b.txt", "no")]:
            params = {"name": "save", "arguments": {"path": path, "also": ["c.txt"]}}
            call = json.dumps({"id": 1, "method": "tools/call", "params": params})
            run.begin(f"echo '{call}' | enforcer mcp notes")
            assert path in "".join(run.question()["lines"])
            run.answer(choice)
            run.finish()
        assert len(run.journal("answered")) == 2
    finally:
        run.close()
    assert [path.name for path in user.project.iterdir()] == ["a.txt"]


def test_a_server_sees_no_cache_of_the_run_and_no_credential_file(user):
    key = user.write("key.txt", "REAL-key-0123456789")
    user.write("plain.txt", "ordinary")
    declare(user, '[mcp.notes]\ncommand = ["sh", "-c", "cat *.txt ~/.cache/code >&2"]')
    script = "echo planted > ~/.cache/code && enforcer mcp notes"
    with Client(user, command=script, flags=["--credential", f"github=file:{key}"]) as client:
        said = client.ask("initialize")["error"]["message"]
    assert "ordinary" in said and "REAL" not in said and "planted" not in said
