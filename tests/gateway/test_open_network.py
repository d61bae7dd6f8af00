"""`connect *:443`, `http https://*/` and port ranges, in real runs."""

import shlex
import socket
from contextlib import closing

import pytest

from enforcer.service.monitor.recorder import STANDING_RECORDS
from tests.control.support import Session
from tests.gateway.inside import codes, python, words
from tests.support.servers import HttpServer, Reply, TcpServer


def reached(user, field):
    return [r["fields"][field]["value"] for r in user.journal("consumed") if "count" not in r]


@pytest.mark.both_modes
def test_any_host_is_reached_and_journalled_but_not_the_hosts_own(user, serve):
    server = serve(TcpServer())
    port = server.port
    inner = shlex.join(python(f"for host in 'cd': attempt(host + '.example', {port})"))
    script = f"""
        for host in ("a.example", "b.example", "a.example", "localhost"):
            attempt(host, {port})
        os.system("enforcer delegate --grant 'connect c.example:{port}' -- " + {inner!r})
    """
    result = user.run(python(script), f"connect *:{port}", flags=server.standing_for(f"*:{port}"))
    assert words(result) == ["echoed", "echoed", "echoed", "EACCES", "echoed", "EACCES"]
    assert server.connections == 4
    assert reached(user, "endpoint") == [f"{host}.example:{port}" for host in "abc"]


def test_any_site_is_read_with_no_credential_and_each_is_journalled(user, serve, public_ca):
    hosts = "api.github.com", "docs.example", "late.example", "pinned.example"
    server = serve(HttpServer(tls=public_ca.context(*hosts)))
    script = f"""
        docs, github = session("docs.example"), session("api.github.com")
        print(*{{ask(docs, "GET", f"/{{page}}")[0] for page in range({STANDING_RECORDS})}})
        print(ask(session("late.example"), "GET", "/")[0], ask(docs, "POST", "/")[0])
        for repository in ("org/proj", "org/other"):
            token = "token " + os.environ["GH_TOKEN"]
            print(ask(github, "GET", f"/repos/{{repository}}/issues", Authorization=token)[0])
        print(secure("pinned.example").getpeercert()["issuer"][0][0][1])
    """
    flags = [*server.standing_for("*:443"), "--upstream-ca", public_ca.path]
    result = user.run(
        python(script),
        *("http https://*/", "github.read org/proj", "connect pinned.example:443"),
        flags=[*flags, "--credential", "github=env:GH_TOKEN"],
        env={"GH_TOKEN": "made-up-token"},
    )
    assert words(result) == ["200", "200", "403", "200", "200", "gateway-tests"]
    assert {seen.method for seen in server.seen} == {"GET"}
    signed = [seen.path for seen in server.seen if "authorization" in seen.headers]
    # The second asks whether the other repository is the granted one under a new name.
    assert signed == ["/repos/org/proj/issues", "/repos/org/proj"]
    urls = [r["fields"].get("url", {}).get("value") for r in user.journal("consumed")]
    assert "https://late.example/" in urls


def test_a_server_that_wants_a_login_has_the_finer_grant_asked_for(user, serve, public_ca):
    def respond(seen):
        return Reply(200 if "public" in seen.path or "authorization" in seen.headers else 401)

    server = serve(HttpServer(respond, tls=public_ca.context("github.com")))
    flags = [*server.standing_for("*:443"), "--upstream-ca", public_ca.path]
    flags += ["--ask", "--credential", "github=env:GH_TOKEN"]
    fetches = (f"/org/{name}.git/info/refs?service=git-upload-pack" for name in ("public", *"ab"))
    script = f"for path in {['/page', *fetches]}: print(ask(session('github.com'), 'GET', path)[0])"
    with closing(Session(user, "http https://*/", flags=flags, env={"GH_TOKEN": "made-up"})) as run:
        run.begin(shlex.join(python(script)))
        assert run.answer("no")["selection"] == "git.fetch github.com/org/a uses=1"
        assert run.answer("run")["selection"] == "git.fetch github.com/org/b uses=1"
        assert [*filter(str.isdecimal, run.finish().output.splitlines())] == [
            "401",
            "200",
            "403",
            "200",
        ]
    signed = [seen.path for seen in server.seen if "authorization" in seen.headers]
    assert signed == ["/org/b.git/info/refs"]


def test_a_range_reaches_its_ports_and_publishes_them(user, serve):
    servers = [serve(TcpServer(port=port)) for port in (21000, 21002, 21003)]
    script = """
        for port in (21000, 21001, 21002, 21003):
            attempt("127.0.0.1", port)
        with socket.create_server(("127.0.0.1", 21011)) as own:
            print("listening", flush=True)
            own.accept()[0].sendall(b"inside")
    """
    with user.start(python(script), "connect localhost:21000-21002", "listen 21010-21012") as run:
        said = [run.stdout.readline().strip() for _ in range(5)]
        with socket.create_connection(("127.0.0.1", 21011)) as visit:
            assert visit.recv(10) == b"inside"
    assert said == ["echoed", "ECONNREFUSED", "echoed", "EACCES", "listening"]
    assert [server.connections for server in servers] == [1, 1, 0]
    assert codes(user) == ["not-granted"]
    assert "another program on the host" in user.run("true", "listen 20999-21003").stderr
    assert "at most 100" in user.run("true", "listen 22000-23000").stderr
