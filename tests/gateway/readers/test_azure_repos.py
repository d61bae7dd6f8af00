"""The real git and `git http-backend`, behind the addresses and logins of Azure DevOps."""

import base64
from urllib.parse import unquote

import pytest

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import NOWHERE
from tests.support.git_backend import answer, git, make_repository
from tests.support.servers import HttpServer, Reply

PAT = "madeupmadeupmadeupmadeupmadeupmadeupmadeupmadeup0000"
HOSTS = ("dev.azure.com", "acme.visualstudio.com", "vs-ssh.visualstudio.com")
NEW = "dev.azure.com/acme/%C3%A9quipe%20web/_git/shop"
OLD = "acme.visualstudio.com/%C3%A9quipe%20web/_git/shop"
SPELLINGS = {
    "https://Acme@dev.azure.com/Acme/%C3%89quipe%20Web/_git/Shop": NEW,
    "git@ssh.dev.azure.com:v3/Acme/%c3%89quipe%20Web/Shop": NEW,
    "ssh://git@ssh.dev.azure.com/v3/acme/Équipe%20Web/shop": NEW,
    "https://acme.visualstudio.com/DefaultCollection/%C3%89quipe%20Web/_git/Shop": OLD,
    "acme@vs-ssh.visualstudio.com:v3/acme/%C3%89quipe%20Web/Shop": OLD,
}
SIGN_IN = {"Location": "https://login.example/_signin?realm=dev.azure.com"}


class Azure(HttpServer):
    def __init__(self, directory, ca):
        self._directory, self.sign_in = directory, None
        for name in ("shop", "other"):
            make_repository(directory / "équipe web/_git" / name)
        super().__init__(self._respond, tls=ca.context(*HOSTS))
        self.flags = [*self.standing_for(*(f"{h}:443" for h in HOSTS)), "--upstream-ca", ca.path]

    def branches(self, name):
        bare = self._directory / "équipe web/_git" / name
        return git("-C", bare, "branch", "--format=%(refname:short)").split()

    def _respond(self, seen):
        login = base64.b64decode(seen.headers.get("authorization", "").removeprefix("Basic "))
        if login.partition(b":")[2] != PAT.encode():
            is_suppressed = seen.headers.get("x-tfs-fedauthredirect") == "Suppress"
            return self.sign_in or (Reply(401, b"") if is_suppressed else Reply(302, b"", SIGN_IN))
        top = "/acme" if seen.headers["host"] == "dev.azure.com" else "/defaultcollection"
        return answer(self._directory, unquote(seen.path).lower().removeprefix(top), seen)


@pytest.fixture
def azure(serve, workspace, public_ca):
    return serve(Azure(workspace / "azure", public_ca))


def run(user, azure, script, *grants, token=PAT):
    logins = [word for host in HOSTS if token for word in ("--credential", f"{host}=env:PAT")]
    flags = [*azure.flags, *logins]
    return user.run(
        f"exec 2>&1; cd /tmp; {script}", *grants, flags=flags, env={"PAT": token}
    ).stdout


def remote(text):
    return KINDS["remote"].pattern(text, NOWHERE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *SPELLINGS.items(),
        ("dev.azure.com/Acme/Équipe Web/_git/Shop/", NEW),
        ("git@ssh.dev.azure.com:v3/acme/*", "dev.azure.com/acme/*"),
        ("git@ssh.dev.azure.com:v3/acme/web/*", "dev.azure.com/acme/web/_git/*"),
        ("dev.azure.com/acme/_git/shop", "dev.azure.com/acme/_git/shop"),
        ("dev.azure.com/acme/\u212a/_git/a", "dev.azure.com/acme/%E2%84%AA/_git/a"),
        ("https://me@tfs.example/My (Old) Site/_git/A", "tfs.example/My%20%28Old%29%20Site/_git/A"),
        ("git.example/Org/a+b~c.git", "git.example/Org/a+b~c"),
    ],
)
def test_each_spelling_has_one_form(text, expected):
    assert remote(text) == remote(expected) == expected


@pytest.mark.parametrize(
    "path",
    [
        "a%2Fb",
        "..%20",
        "%2e%2E",
        "a%5Cb",
        "%2A",
        "a%2520",
        "a;b",
        "%FF",
        "a%0A",
        "%EF%BC%8F",
        "a%E2%80%AE",
        "%20a",
        "a%",
        "%73hop",
        "a%2Bb",
    ],
)
def test_a_name_that_servers_could_read_differently_is_no_repository(path):
    with pytest.raises(Malformed):
        remote(f"dev.azure.com/acme/{path}/_git/shop")


def test_a_wildcard_does_not_end_within_an_escape():
    kind, name = KINDS["remote"], remote("git.example/sprint 24")
    for holds in (kind.covers, kind.includes):
        assert not holds(remote("git.example/*2024"), name)
        assert holds(remote("git.example/* 24"), name)


def test_a_host_cannot_pose_as_the_user():
    with pytest.raises(Malformed, match="before '@'"):
        remote("https://github.com@git.example/github.com/shop")


@pytest.mark.parametrize("login", [PAT, "me:secret", "github.com", ""])
def test_a_login_in_a_selection_is_refused(login):
    with pytest.raises(Malformed, match="before '@'"):
        remote(f"https://{login}@dev.azure.com/acme/web/_git/shop")


def test_every_address_clones_and_pushes_only_its_repository(user, azure):
    script = "".join(
        f"""git clone -q {url} {n}; git -C {n} push -q origin HEAD:b{n}
            git -C {n} push -q {url[:-4]}other HEAD:b{n}\n"""
        for n, url in enumerate(SPELLINGS)
    )
    grants = [f"git.{verb} {url} uses=any" for verb in ("fetch", "push") for url in (NEW, OLD)]
    shown = run(user, azure, script, *grants)
    assert azure.branches("shop") == ["b0", "b1", "b2", "b3", "b4", "main"], shown
    assert not any("other" in seen.path for seen in azure.started)
    assert shown.count(f"--grant 'git.push {NEW[:-4]}other'") == 3
    assert shown.count(f"--grant 'git.push {OLD[:-4]}other'") == 2


def test_a_missing_grant_and_a_missing_login_are_named(user, azure):
    script = f"git ls-remote https://{NEW}; git ls-remote https://{OLD}"
    # In lower case, the Kelvin sign is a k.
    script += "; git ls-remote https://vs-ssh.visualstudio.com/v3/%E2%84%AA/web/shop"
    grants = f"git.fetch {NEW}", "git.fetch k.visualstudio.com/web/_git/shop"
    shown = run(user, azure, script, *grants, token="")
    assert "wants a login, and this run has none for it" in shown
    assert f"--grant 'git.fetch {OLD}'" in shown
    assert [seen.headers["host"] for seen in azure.started] == ["dev.azure.com"]


@pytest.mark.parametrize("reply", [Reply(203, b"<html>"), Reply(302, b"", SIGN_IN), None])
def test_each_way_to_refuse_a_login_is_told_as_one(user, azure, reply):
    azure.sign_in = reply
    shown = run(user, azure, f"git ls-remote https://{NEW}", f"git.fetch {NEW}", token="expired")
    assert "has none that it accepts" in shown
    assert "--credential dev.azure.com=" in shown
