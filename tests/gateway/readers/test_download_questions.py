"""A download that no grant allows is refused, or asked about, as one package grant."""

import contextlib
import shlex

import pytest

from enforcer.user.planner.own_indexes import client_of
from tests.control.support import Session
from tests.support.npm_registry import REGISTRY, NpmRegistry
from tests.support.servers import HttpServer, Reply

NAMES = ["one", "two", "three", "four", "@acme/five"]
INSTALL = f"mkdir -p /tmp/app; cd /tmp/app; npm install --silent {' '.join(NAMES)}"
INDEX = "https://packages.example/simple/"


@pytest.fixture
def registry(user, public_ca):
    with NpmRegistry(public_ca.context("packages.example")) as server:
        for name in NAMES:
            server.publish(name)
        server.flags = [*server.standing_for("packages.example:443")]
        server.flags += ["--upstream-ca", public_ca.path]
        user.write(user.home / ".npmrc", f"registry={REGISTRY}\n")
        yield server


def test_one_yes_installs_five_packages(user, registry):
    with contextlib.closing(Session(user, flags=[*registry.flags, "--ask"])) as run:
        run.begin(INSTALL)
        text = "\n".join(run.question()["lines"])
        assert registry.started == []
        run.answer("once")
        assert run.finish().status == 0
    assert "ANY package" in text
    assert "your own settings; 'npm.download npm'" in text
    assert len(run.journal("asked")) == 1
    [granted] = run.journal("granted")
    assert granted["fields"]["registry"]["witness"]["span"] == f"npm.download {REGISTRY} ttl=600s"


def test_a_refusal_names_the_package_grant_once(user, registry):
    script = f"""{INSTALL}; npm view one --registry https://other.example/a/
        curl -sS https://third.example/npm"""
    ran = user.run(script, flags=registry.flags)
    remedies = [shlex.split(line)[-1] for line in ran.stderr.split("\n") if "to allow it:" in line]
    elsewhere = ["npm.download https://other.example/a/", "connect third.example:443"]
    assert remedies == ["npm.download npm", *elsewhere], ran.stderr
    assert registry.connections == 0


def test_a_yes_for_a_locked_file_allows_only_what_the_index_lists(user, public_ca):
    listed, other = (f"https://files.example/{each}/lib-1-py3-none-any.whl" for each in "ab")
    page = Reply(200, {"files": [{"url": listed}]})
    user.write(user.home / ".config/uv/uv.toml", f'index-url = "{INDEX}"')
    with HttpServer(lambda _: page, public_ca.context("packages.example", "files.example")) as web:
        flags = web.standing_for("packages.example:443", "files.example:443")
        flags += ["--upstream-ca", public_ca.path, "--ask"]
        with contextlib.closing(Session(user, flags=flags)) as run:
            fetch = "(exec -a uv curl -fso /dev/null {})".format
            run.begin(fetch(other))
            assert f"'{INDEX}'" in run.answer("run")["lines"][1]
            assert f"'{other}'" in run.answer("no")["lines"][1]
            assert run.finish().status != 0
            run.ok(fetch(listed))
    [granted] = run.journal("granted")
    assert granted["fields"]["index"]["witness"]["span"] == f"pypi.download {INDEX}"
    assert [seen.path for seen in web.started] == ["/simple/lib/", "/a/lib-1-py3-none-any.whl"]


def test_a_question_tells_how_far_a_go_module_reaches(user):
    granted = "go.download https://packages.example/ package=corp.example/lib"
    with contextlib.closing(Session(user, granted, flags=["--ask"])) as run:
        for host, told in (("packages", "EVERY module below it"), ("other", "on to ANY host")):
            run.begin(f"curl -sA Go-http-client https://{host}.example/forge.example/@v/list")
            assert told in "\n".join(run.answer("no")["lines"])
            run.finish()


def test_a_grant_for_some_packages_is_not_widened(desk):
    judge = desk(f"npm.download {REGISTRY} package=@acme/*")
    assert judge.send("GET", f"{REGISTRY}one") == "not-granted"
    assert judge.denial.selection == f"npm.download {REGISTRY} package=one"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["npm install @acme/five", ""], "npm"),
        (["/env/bin/python3.12", "-I", "-m", "pip", "install"], "pip"),
        (["/env/bin/python", "/env/bin/pip3"], "pip"),
        (["curl", "https://packages.example/npm"], None),
        (["node", "server.js", "npm"], None),
        ([], None),
    ],
)
def test_a_client_is_known_by_its_command(command, name):
    assert getattr(client_of(command), "name", None) == name
