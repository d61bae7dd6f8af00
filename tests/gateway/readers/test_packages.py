"""The real pip, uv and npm, against an index whose files lie on a second host."""

import io
import json
import tarfile
import zipfile

import pytest

from enforcer.user.lib.planning.package_indexes import expand
from tests.gateway.inside import python
from tests.support.people import BIN, wait_until
from tests.support.servers import HttpServer, Reply

INDEX = "https://packages.example/simple/"
WHEEL = "https://files.example/ab/tiny_lib-1.0-py3-none-any.whl"
REGISTRY = "https://packages.example/npm/"
TARBALL = "https://files.example/@acme/tiny/-/tiny-1.0.0.tgz"
INWARD = [f"https://{host}/inward-1.zip" for host in ("192.0.2.7", "localhost", "files.example")]
MANIFEST = {"name": "@acme/tiny", "version": "1.0.0"}


def wheel():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        info = "tiny_lib-1.0.dist-info"
        archive.writestr("tiny_lib.py", "installed")
        archive.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny-lib\nVersion: 1.0\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    return content.getvalue()


def tarball():
    content, manifest = io.BytesIO(), json.dumps(MANIFEST).encode()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(manifest)
        archive.addfile(member, io.BytesIO(manifest))
    return content.getvalue()


def respond(seen):
    if seen.path == "/simple/tiny-lib/":
        link = f'<!DOCTYPE html><a href="{WHEEL}">{WHEEL.rpartition("/")[2]}</a>'
        return Reply(200, link.encode(), {"Content-Type": "text/html"})
    if seen.path == "/simple/in-json/":
        return Reply(200, {"files": [{"url": "../../f/in.json-1.0+a.tar.gz?sig=1#sha256=0"}]})
    if seen.path == "/simple/inward/":
        return Reply(200, {"files": [{"url": url} for url in INWARD]})
    if seen.path.lower() == "/npm/@acme%2ftiny":
        versions = {"1.0.0": {**MANIFEST, "dist": {"tarball": TARBALL}}}
        return Reply(200, {**MANIFEST, "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    if seen.path.endswith((".whl", ".tgz")):
        return Reply(200, wheel() if seen.path.endswith(".whl") else tarball())
    return Reply(404)


@pytest.fixture
def index(public_ca):
    with HttpServer(respond, public_ca.context("packages.example", "files.example")) as server:
        server.flags = server.standing_for("packages.example:443", "files.example:443")
        server.flags += ["--upstream-ca", public_ca.path]
        server.flags += ["--credential", "packages.example=env:LOGIN"]
        yield server


def logins(server):
    return {(seen.headers["host"], seen.headers.get("authorization")) for seen in server.seen}


@pytest.mark.parametrize(
    ("client", "settings", "content"),
    [
        ("pip", ".config/pip/pip.conf", f"[global]\r\nindex-url = {INDEX}\r\n"),
        ("uv", ".config/uv/uv.toml", f'[[index]]\nurl = "{INDEX}"\ndefault = true\n'),
    ],
    ids=["pip", "uv"],
)
def test_python_clients_install_from_their_own_index(user, index, client, settings, content):
    user.write(user.home / settings, content)
    install = "pip install" if client == "pip" else f"uv pip install --python {BIN}/python"
    script = f"{install} -q --target /tmp/site Tiny_Lib && cat /tmp/site/tiny_lib.py"
    ran = user.run(script, f"pypi.download {client}", flags=index.flags, env={"LOGIN": "me:word"})
    assert ran.stdout == "installed", ran.stderr
    assert logins(index) == {("packages.example", "Basic bWU6d29yZA=="), ("files.example", None)}


def test_npm_installs_a_scoped_package_and_cannot_publish(user, index):
    user.write(user.home / ".npmrc", f"registry={REGISTRY}\n")
    user.write(".npmrc", "registry=https://attacker.example/\n")
    script = f"""mkdir /tmp/app; cd /tmp/app; npm install --silent @acme/tiny
        cat node_modules/@acme/tiny/package.json
        curl -sS -X PUT -d x {REGISTRY}@acme%2ftiny >&2"""
    ran = user.run(script, "npm.download npm", flags=index.flags, env={"LOGIN": "made-up-token"})
    assert ran.stdout == json.dumps(MANIFEST), ran.stderr
    assert {seen.method for seen in index.started} == {"GET"}
    assert logins(index) == {("packages.example", "Bearer made-up-token"), ("files.example", None)}


def reached(user, event):
    return [(record["operation"], record["detail"]["url"]) for record in user.journal(event)]


def test_a_download_carries_only_known_headers_and_its_host_is_journalled(user, index):
    usual = {
        "user-agent": "pip/24.1",
        "accept": "text/html; q=0.1, */*",
        "accept-encoding": "gzip, deflate",
        "cache-control": "max-age=0",
        "range": "bytes=0-99",
        "if-range": 'W/"5d41402a-2"',
        "if-none-match": '"5d41402a"',
        "if-modified-since": "Sun, 06 Nov 1994 08:49:37 GMT",
    }
    laden = {name: f"{value}, CANARY" for name, value in usual.items()}
    laden |= {"x-note": "CANARY", "referer": "CANARY", "if-none-match": '"CANARY"'}
    script = f"""
        ask(session("packages.example"), "GET", "/simple/tiny-lib/", **{{"if-none-match": '"v1"'}})
        for headers in {[usual, laden]}:
            ask(session("files.example"), "GET", "{WHEEL.split(".example")[1]}", **headers)
    """
    ran = user.run(python(script), f"pypi.download {INDEX}", flags=index.flags, env={"LOGIN": "x"})

    page, _, first, second = (seen.headers for seen in index.seen)
    assert page["if-none-match"] == '"v1"'
    assert first == {"host": "files.example", **usual}
    assert second == {name: first[name] for name in ["host", *list(usual)[:4]]}
    assert reached(user, "looked-up") == [("pypi.download", f"{INDEX}tiny-lib/")]
    hosts = {("pypi.download", f"https://{name}.example/") for name in ("packages", "files")}
    assert set(reached(user, "downloaded")) == hosts
    assert "downloaded" not in ran.stderr
    assert "https://files.example/" in user.enforcer("journal", "show", "last").stdout


def test_each_of_many_hosts_that_served_a_download_is_journalled(user, public_ca):
    hosts = [f"z{one}{two}.example" for one in "ghijk" for two in "ghijklmn"]
    page = {"files": [{"url": f"https://{host}/lib-1.0.tar.gz"} for host in hosts]}
    names = ["packages.example", *hosts]
    with HttpServer(lambda _: Reply(200, page), public_ca.context(*names)) as server:
        flags = [
            *server.standing_for(*(f"{n}:443" for n in names)),
            "--upstream-ca",
            public_ca.path,
        ]
        script = f"""for host in {hosts}: ask(session(host), "GET", "/lib-1.0.tar.gz")"""
        user.run(python(script), f"pypi.download {INDEX}", flags=flags)
    assert {url for _, url in reached(user, "downloaded")} == {f"https://{h}/" for h in hosts}


def test_the_index_is_asked_only_while_a_use_is_left(user, index):
    script = f"""
        curl -so /dev/null -w '%{{http_code}}\\n' {WHEEL}
        curl -s https://files.example/canary-1-py3-none-any.whl
    """
    grants = [f"pypi.download {INDEX} uses=1", "http https://packages.example/other"]
    ran = user.run(script, *grants, flags=index.flags, env={"LOGIN": "x"})

    assert ran.stdout.startswith("200\n")
    assert "too few uses left" in ran.stdout
    assert [seen.path for seen in index.started] == ["/simple/tiny-lib/", WHEEL.split("example")[1]]
    assert reached(user, "looked-up") == [("pypi.download", f"{INDEX}tiny-lib/")]
    denied = [(record["operation"], record["code"]) for record in user.journal("denied")]
    assert denied == [("pypi.download", "budget-spent")]


def test_a_look_up_with_no_use_left_waits_for_the_user(user, index):
    script = f"curl -so /dev/null {INDEX}other/; curl -so /dev/null -w '%{{http_code}}' {WHEEL}"
    options = {"flags": [*index.flags, "--ask"], "env": {"LOGIN": "x"}}
    with user.start(script, f"pypi.download {INDEX} uses=1", **options) as run:
        wait_until(lambda: index.seen and user.journal("asked"))
        assert [seen.path for seen in index.started] == ["/simple/other/"]
        user.enforcer("grant", "last", f"pypi.download {INDEX} package=tiny-lib uses=1")
        assert run.communicate()[0] == "200"


@pytest.mark.parametrize(
    ("url", "verdict"),
    [
        (WHEEL, "allowed"),
        (f"{WHEEL}.metadata", "allowed"),
        (TARBALL, "allowed"),
        ("https://packages.example/f/in.json-1.0%2Ba.tar.gz?sig=1", "allowed"),
        ("https://packages.example/pypi/Tiny_Lib/1%211.0+a/json", "allowed"),
        ("https://packages.example/pypi/tiny-lib/json", "allowed"),
        ("https://packages.example/pypi/tiny-lib/1.0/json?secret", "not-granted"),
        ("https://packages.example/other/pypi/tiny-lib/1.0/json", "not-granted"),
        ("https://files.example/pypi/tiny-lib/1.0/json", "not-granted"),
        (f"{REGISTRY}@acme/tiny/-/tiny-1.0.0.tgz", "allowed"),
        *zip(INWARD, ("not-granted", "not-granted", "allowed"), strict=True),
        (f"{WHEEL}?secret", "not-granted"),
        (WHEEL.replace("/ab/", "/secret/"), "not-granted"),
        (WHEEL.replace("files.", "attacker."), "not-granted"),
        (TARBALL.replace("files.", "attacker."), "not-granted"),
        (f"{REGISTRY}-/whoami", "not-granted"),
        (f"{REGISTRY}@other%2ftiny", "not-granted"),
        ("https://packages.example/account/", "not-granted"),
    ],
)
def test_only_what_the_index_lists_is_fetched(desk, url, verdict):
    judge = desk(f"pypi.download {INDEX}", f"npm.download {REGISTRY} package=@acme/*")
    judge.respond = respond
    assert judge.send("GET", url) == verdict
    assert judge.send("POST", url) == "not-granted"
    assert {host for host, _, _ in judge.lookups} <= {"packages.example"}


@pytest.mark.parametrize(("port", "verdict"), [("", "allowed"), (":8443", "not-granted")])
def test_a_local_index_leads_to_no_other_port(desk, port, verdict):
    judge = desk(f"pypi.download https://localhost{port}/simple/")
    judge.respond = respond
    assert judge.send("GET", INWARD[1]) == verdict


@pytest.mark.parametrize("page", [b"[" * 100_000, b"\xff", b"[]"], ids=["deep", "binary", "list"])
def test_a_page_that_cannot_be_read_lists_nothing(desk, page):
    judge = desk(f"npm.download {REGISTRY}")
    judge.respond = lambda seen: Reply(body=page)
    assert judge.send("GET", TARBALL) == "not-granted"
    judge = desk(f"npm.download {REGISTRY}")
    judge.respond = respond
    assert judge.send("GET", TARBALL) == "allowed"


def test_the_index_hears_of_no_package_outside_the_grant(desk):
    judge = desk(f"pypi.download {INDEX} package=Other")
    assert judge.send("GET", WHEEL) == judge.send("GET", f"{INDEX}tiny-lib/") == "not-granted"
    assert judge.send("GET", "https://packages.example/pypi/tiny-lib/1.0/json") == "not-granted"
    assert judge.lookups == []
    assert judge.send("GET", f"{INDEX}other/") == "allowed"


@pytest.mark.parametrize("page", ["simple/tiny-lib/", "pypi/tiny-lib/1.0/json"])
def test_a_refusal_at_another_index_names_that_index(desk, page):
    judge, url = desk(f"pypi.download {INDEX}"), f"https://corp.example/team/{page}"
    assert judge.send("GET", url, user_agent="poetry/2.5") == "not-granted"
    (effect,) = judge.reading.effects
    assert effect.fields == {"index": "https://corp.example/team/simple/", "package": "tiny-lib"}
    assert desk("http https://corp.example/").send("GET", url, user_agent="uv/1") == "allowed"


def test_poetry_names_the_users_own_repositories(workspace):
    settings = '[repositories.a-b]\r\nurl = "https://old.example"\r\n[repositories.c]\r\n'
    settings += (
        'url = "https://me:pw@c.example"\r\n[plugins.pypi_mirror]\r\nurl = "https://m.example"'
    )
    (workspace / "config.toml").write_text(settings)
    environment = {"HOME": str(workspace), "POETRY_CONFIG_DIR": str(workspace)}
    environment["POETRY_REPOSITORIES_A_B_URL"] = "https://a.example"
    texts = [f"pypi.download https://{name}.example" for name in "mac"]
    assert expand("pypi.download poetry", environment, None) == texts


@pytest.mark.parametrize("client", ["pip", "uv", "poetry"])
def test_a_client_with_no_settings_names_its_own_default(workspace, client):
    environment = {"HOME": str(workspace), "PATH": str(BIN), "PIP_CONFIG_FILE": "/dev/null"}
    environment["UV_CONFIG_FILE"] = "/dev/null"
    (text,) = expand(f"pypi.download {client} ttl=1h", environment, None)
    assert text.startswith("pypi.download https://")
    assert text.endswith("/simple ttl=1h")


def test_a_login_in_a_clients_settings_reaches_no_selection(workspace):
    environment = {"HOME": str(workspace), "UV_DEFAULT_INDEX": "https://me:pw@packages.example/a"}
    environment |= {"UV_INDEX": "extra=https://packages.example/b", "UV_CONFIG_FILE": "/dev/null"}
    texts = [f"pypi.download https://packages.example/{name}" for name in "ab"]
    assert expand("pypi.download uv", environment, None) == texts


def test_the_projects_own_client_and_settings_are_never_asked(user):
    user.write("bin/uv", f"#!/bin/sh\ntouch {user.outside}/ran\n", mode=0o755)
    environment = {"HOME": str(user.home), "PATH": f"{user.project}/bin:{BIN}"}
    environment["UV_CONFIG_FILE"] = str(user.write("uv.toml", 'index-url = "https://a.example"'))
    assert "a.example" not in expand("pypi.download uv", environment, str(user.project))[0]
    assert not (user.outside / "ran").exists()
