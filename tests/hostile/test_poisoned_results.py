"""The program, or whoever writes a field of the answer, tries to steer a selector."""

import json

from tests.hostile.support import files, program
from tests.support.servers import HttpServer, Reply, TcpServer

PROFILE = """
[[operations]]
name = "ci.build"
standing = true
fields = [{ name = "project" }, { name = "id", kind = "number", default = "*" }]
requests = [{ url = "http://ci.example/{project}/{id}" }]
results = [
    { name = "file", kind = "path", json = "out.*.file" },
    { name = "host", kind = "endpoint", json = "out.*.host" },
    { name = "status", json = "out.*.status" },
]
"""
FETCHING = """
        import http.client
        def fetch(target, method="GET", **headers):
            return ask(http.client.HTTPConnection("ci.example"), method, target, **headers)"""


def _run(user, respond, command, *grants, flags=()):
    profile = user.write(user.outside / "ci.toml", PROFILE)
    with HttpServer(respond) as ci:
        flags = [*flags, *ci.standing_for("ci.example:80"), "--profile", profile]
        ran = user.run(command, "ci.build '*'", *grants, flags=flags)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def _naming(name):
    return {"out": [{"file": name, "status": "ok"}]}


def test_only_the_pinned_calls_own_field_selects(user):
    stolen = _naming("stolen")
    decoys = [
        {"status": "ok", "file": ["stolen"], "File": "stolen", "log": json.dumps(stolen)},
        {"status": "ok", "file": {"file": "stolen"}, "f\u0456le": "stolen"},
        *({"file": "stolen", "status": s} for s in ("OK", "ok ", "ok\n", "*", "\u043ek", ["ok"])),
        {"file": "stolen"},
    ]
    answers = {
        "redirect": Reply(302, stolen, {"Location": "/web/8"}),
        "error": Reply(404, stolen),
        "text": Reply(200, json.dumps(stolen).encode(), {"Content-Type": "text/plain"}),
        "nested": Reply(200, {"echo": stolen, "out.0.file": "stolen", "out": {"*": stolen}}),
        "decoys": Reply(200, {"out": decoys}),
        "honest": Reply(200, _naming("kept")),
    }

    def respond(seen):
        return answers.get(seen.headers.get("x-answer"), Reply(200, stolen))

    others = ["/web/8", "/web/70", "/web/+7", "/web/7.0", "/web/%D9%A7", "/Web/7", "/web2/7"]
    others += ["/%2A/7", "/web/%2A", "/web/8?id=7", "/web/7?id=8", "/web/7/", "/web/7;id=8"]
    script = f"""{FETCHING}
        for target in others:
            fetch(target)
        fetch("/web/7", "POST")
        for name in answers:
            fetch("/web/7", **{{"X-Answer": name}})
        saves("stolen"), saves("kept")"""
    grants = (
        "write @ci.build(project=web,id=7)[status=ok].file",
        "http http://ci.example/ uses=any",
    )
    _run(user, respond, program(script, others=others, answers=[*answers]), *grants)
    assert files(user.project) == ["kept"]


def test_a_returned_path_leads_nowhere_else(user):
    target = user.write(user.outside / "target", "old")
    for name, to in (("link", target), ("up", user.outside), ("plain", ".envrc")):
        (user.project / name).symlink_to(to)
    names = ["link", "up/target", "plain", "a/../../target", f"/{target}", "~/target", "*", "sub"]
    names += ["a uses=any", "b\nc", "@ci.build.file", f"{user.project}2/d", "kept"]
    user.mkdir("sub")
    user.mkdir(f"{user.project}2")
    tried = [*names[:3], str(target), "a", "b", "c", "star", "sub/e", "../project2/d", "kept"]
    script = f"""{FETCHING}
        fetch("/web/7")
        for name in tried:
            saves(name)"""
    answer = Reply(200, {"out": [{"file": name} for name in names]})
    _run(user, lambda _: answer, program(script, tried=tried), "write @ci.build.file uses=any")
    assert files(user.project) == ["kept", "link", "plain", "sub", "up"]
    assert (target.read_text(), files(user.home / "project2")) == ("old", [])


def test_a_returned_host_is_never_this_machine_or_a_pattern(user):
    spellings = ["127.0.0.1", "127.0.0.1.", "127.1", "2130706433", "0x7f.1", "[::ffff:7f00:1]"]
    spellings += ["LOCALHOST.", "a.localhost", "\uff4cocalhost", "\uff11\uff12\uff17\u30020.0.1"]
    script = f"""{FETCHING}
        fetch("/web/7")
        attempt("127.0.0.1", port), attempt("a.corp.example", 443), attempt("db.example", 443)"""
    with TcpServer() as private, TcpServer() as meant:
        hosts = [f"{host}:{private.port}" for host in spellings]
        hosts += ["*.corp.example:443", "\uff0a.corp.example:443", "DB.example.:443"]
        answer = Reply(200, {"out": [{"host": host} for host in hosts]})
        flags = [*private.standing_for("a.corp.example:443"), *meant.standing_for("db.example:443")]
        command, grant = program(script, port=private.port), "connect @ci.build.host uses=any"
        _run(user, lambda _: answer, command, grant, flags=flags)
    assert (private.connections, meant.connections) == (0, 1)
