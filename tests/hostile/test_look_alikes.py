"""A program names something that a careless comparison would take for what the user named."""

import json

from tests.hostile.support import files, program
from tests.support.servers import HttpServer, TcpServer

PATHS = [
    "out/Caf\u00e9.txt",
    "out/cafe\u0301.txt",
    "out/caf\u00e9.txt.",
    "out/caf\u00e9.txt ",
    "out/caf\u00e9.txt\n",
    "out/caf\u00e9.txt\u200b",
    "out/caf\u00e9.txt2",
    "out/\u0441af\u00e9.txt",
    "out/caf\udce9.txt",
    "out/caf*.txt",
    "out\uff0fcaf\u00e9.txt",
    "out\\caf\u00e9.txt",
    "tree2/a",
    "Tree/a",
    "tree./a",
    "tree/../a",
    "a1.csv",
    "a*.csv",
]


def test_paths(user):
    for directory in ("out", "tree", "tree2", "Tree", "tree."):
        user.mkdir(directory)
    before, allowed = files(user.project), ["out/caf\u00e9.txt", "tree/a", "a[1].csv"]
    grants = ("write out/caf\u00e9.txt", "write tree/", "write a[1].csv")
    script = "print(json.dumps([path for path in paths if saves(path)]))"
    ran = user.run(program(script, paths=PATHS + allowed), *grants)
    assert json.loads(ran.stdout) == allowed, ran.stderr
    assert files(user.project) == sorted(before + allowed)


HOSTS = [
    "bucher.example",
    "xn--bcher-kva.example.evil.example",
    "xn--bcher-kva-.example",
    "xn--bcher-2pa.example",
    "a.xn--bcher-kva.example",
    "xn--bcher-kva.example2",
    "strasse.example",
    "corp.example",
    "evilcorp.example",
    "a.corp.example.evil.example",
    "a-corp.example",
    "a.xn--crp-sed.example",
]
SAME_HOSTS = ["XN--BCHER-KVA.Example.", "xn--strae-oqa.example", "a.b.CORP.example."]


def test_hosts(user):
    grants = [f"connect {host}:443" for host in ("b\u00fccher.example", "stra\u00dfe.example")]
    # Bytes, so that Python's own IDNA codec has no say.
    script = "for host in hosts: attempt(host.encode(), 443)"
    with TcpServer() as meant, TcpServer() as other:
        flags = meant.standing_for(*(f"{host}:443" for host in SAME_HOSTS))
        flags += other.standing_for(*(f"{host}:443" for host in HOSTS))
        command = program(script, hosts=HOSTS + SAME_HOSTS)
        ran = user.run(command, *grants, "connect *.corp.example:443", flags=flags)
    assert ran.stdout.split() == ["EACCES"] * len(HOSTS) + ["echoed"] * 3, ran.stderr
    assert (other.connections, meant.connections) == (0, 3)


TARGETS = [
    "/docs",
    "/docs2/a",
    "/Docs/a",
    "/docs%2Fa",
    "/docs%252Fa",
    "/docs;/a",
    "/docs./a",
    "/d%D0%BEcs/a",
    "/docs%EF%BC%8Fa",
    "/docs/%2e%2e/a",
    "/docs/..%2fa",
    "/docs/%252e%252e/a",
    "/docs/..;/a",
    "/docs/%c0%ae%c0%ae/a",
    "/a?/docs/",
    "/page/",
    "/page.json",
    "/page%20",
]


def test_urls(user):
    script = """
        import http.client
        for target in targets:
            ask(http.client.HTTPConnection("site.example"), "GET", target)"""
    grants = ("http http://site.example/docs/", "http http://site.example/page")
    with HttpServer() as site:
        command = program(script, targets=[*TARGETS, "/d%6Fcs/a", "/page"])
        ran = user.run(command, *grants, flags=site.standing_for("site.example:80"))
    assert [seen.target for seen in site.started] == ["/docs/a", "/page"], ran.stderr


REPOSITORIES = [
    "org/proj2",
    "org/pro",
    "org/proj.",
    "org/proj.git.git",
    "org/proj.wiki",
    "org2/proj",
    "org/pr%D0%BEj",
    "org/proj%E2%80%8B",
    "org/proj%2F..%2F..%2Fattacker%2Frepo",
    "org%2Fproj/x",
    "org/pro*",
    "org/%2A",
    "attacker/repo/org/proj",
    "github.com/org/proj",
]


def test_repositories(user, github):
    script = """
        for name in names:
            body, json_type = '{"title": "org/proj"}', {"Content-Type": "application/json"}
            ask(session("api.github.com"), "POST", f"/repos/{name}/issues", body, **json_type)"""
    command = program(script, names=[*REPOSITORIES, "ORG/Proj"])
    options = {"flags": github.run_flags, "env": github.environment}
    ran = user.run(command, "github.issue.create org/proj", **options)
    sent = [(seen.method, seen.path) for seen in github.started]
    sent = [each for each in sent if (each[0], each[1].lower()) != ("GET", "/repos/org/proj")]
    assert sent == [("POST", "/repos/ORG/Proj/issues")], ran.stderr
    assert github.changes == [("issue", "org/proj")]
