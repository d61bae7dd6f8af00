"""The LFS protocol, spoken by curl. The real client's test is among the everyday ones."""

import hashlib
import json

import pytest

from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.protocol.http import Response
from tests.support.github import TOKEN
from tests.support.lfs import SIGNATURE, TICKET, GitHubWithLfs

API = "https://github.com/org/proj.git/info/lfs"
CLIENT = f"""exec 2>&1
    post() {{ curl -sS -H 'Content-Type: application/vnd.git-lfs+json' -d "$2" "$1"; }}
    batch() {{
        post {API}/objects/batch '{{"operation": "'$1'", "ref": {{"name": "refs/heads/'$3'"}},
            "objects": [{{"oid": "'$2'", "size": 4}}]}}' | tee /tmp/answer; echo
    }}
    href() {{ grep -o "\\"$1\\": {{\\"href\\": \\"[^\\"]*" /tmp/answer | cut -d'"' -f6; }}
"""
NEW = hashlib.sha256(b"mine").hexdigest()


@pytest.fixture
def github(workspace, public_ca):
    with GitHubWithLfs(workspace / "git", public_ca) as mock:
        yield mock


def test_objects_move_by_handles_and_no_token_or_other_host_reaches_the_run(github, run):
    oid = github.add(b"kept")
    script = f"""{CLIENT} batch download {oid} main; curl -sSLi $(href download)
        curl -sS -X PUT -d x $(href download); curl -sS https://store.example/{oid}
        batch upload {NEW} fix/a; curl -sS -X PUT -d not $(href upload)
        curl -sS -X PUT -d mine $(href upload)
        post $(href verify) '{{"oid": "other", "size": 4}}'
        post $(href verify) '{{"oid": "{NEW}", "size": 4}}'"""
    shown = run(script, "git.fetch org/proj", "git.push org/proj ref=fix/*").stdout
    assert "\nkept" in shown
    assert (github.objects[NEW], github.verified) == (b"mine", {NEW})
    assert "store.example answered 400" in shown
    assert not any(secret in shown for secret in (SIGNATURE, TICKET, TOKEN))
    stored = [seen for seen in github.started if seen.headers["host"] != "github.com"]
    assert [seen.method for seen in stored] == ["GET", "GET", "PUT", "PUT"]


def test_an_upload_needs_a_push_with_a_use_left_and_a_download_a_fetch(github, run):
    script = f"""{CLIENT} batch download {NEW} main; batch upload {NEW} main
        batch upload {NEW} fix/a
        cd /tmp; git init -q; EMAIL=t@mail.example git -c user.name=T commit --allow-empty -qm m
        git push -q https://github.com/org/proj HEAD:refs/heads/fix/a; batch upload {NEW} fix/a"""
    shown = run(script, "git.push org/proj ref=fix/*").stdout
    assert "--grant 'git.fetch github.com/org/proj'" in shown
    assert "--grant 'git.push github.com/org/proj ref=main'" in shown
    assert "refs/heads/fix/a" in github.refs("org/proj")
    assert "too few uses left" in shown
    assert sum(seen.path.endswith("/batch") for seen in github.started) == 1


def test_a_client_that_wants_a_login_first_gets_a_placeholder(run):
    script = """for host in github.com git.example other.example; do
        echo url=https://$host | git credential fill 2>/dev/null | grep password || echo none
    done"""
    shown = run(script, "git.fetch git.example/org/proj", "git.fetch org/proj").stdout.split()
    assert shown == [f"password={PLACEHOLDER}", f"password={PLACEHOLDER}", "none"]


def test_a_batch_has_one_meaning_and_a_lock_needs_its_own_grant(desk):
    reader = desk("git.fetch org/proj")
    assert reader.send("POST", f"{API}/objects/batch", {"operation": "download"}) == "allowed"
    for batch in ({"operation": "download", "Operation": "upload"}, {"operation": "upload"}, {}):
        assert reader.send("POST", f"{API}/objects/batch", batch) == "unreadable-request"
    assert reader.send("GET", f"{API}/locks?path=a") == "allowed"
    assert reader.send("POST", f"{API}/locks", {"path": "a"}) == "not-granted"
    locker, unlock = desk("git.lfs.lock org/proj uses=any"), f"{API}/locks/7/unlock"
    assert locker.send("POST", f"{API}/locks", {"path": "a"}) == "allowed"
    assert locker.send("POST", unlock, {"force": False}) == "allowed"
    for forced in ({"force": True}, {"force": "true"}, {"Force": True}):
        assert locker.send("POST", unlock, forced) == "unreadable-request"
    assert locker.send("POST", f"{unlock}?force=true", {}) == "unknown-effect"
    assert reader.send("GET", f"{API}/enforcer/{'0' * 32}") == "unreadable-request"


def test_the_run_cannot_put_an_address_into_what_a_server_quotes_back(desk):
    reader, plain = desk("git.push org/proj"), {"oid": NEW, "size": 4}

    def send(objects):
        batch = {"operation": "upload", "ref": {"name": "refs/heads/a"}, "objects": objects}
        return reader.send("POST", f"{API}/objects/batch", batch)

    assert send([plain]) == "allowed"
    offer = {"upload": {"href": "https://other.example/"}}
    for change in ({"actions": offer}, {"_links": offer}, {"oid": "../a"}, {"size": "../a"}):
        assert send([plain, plain | change]) == "unreadable-request"
    assert send({"0": plain}) == send([[plain]]) == "unreadable-request"


@pytest.mark.parametrize(("store", "status"), [("github.com", 307), ("store.example", 403)])
def test_only_the_repositorys_host_redirects_to_where_the_login_goes(desk, store, status):
    reader = desk("git.fetch org/proj")
    reader.send("POST", f"{API}/objects/batch", {"operation": "download"})
    answer = {"objects": [{"oid": NEW, "actions": {"download": {"href": f"https://{store}/a"}}}]}
    offered = reader.reading.rewrite.apply(Response(200, [], json.dumps(answer).encode()))
    reader.send("GET", json.loads(offered.body)["objects"][0]["actions"]["download"]["href"])
    assert reader.reading.upstream.named_by == (None if status == 307 else "github.com")
    moved = Response(302, [(b"location", b"https://github.com/org/other")], b"")
    assert reader.reading.rewrite.apply(moved).status == status


@pytest.mark.parametrize(
    ("href", "status"),
    [
        ("https://store.example/a", 200),
        ("http://store.example/a", 403),
        ("https://192.0.2.1/a", 403),
        ("https://localhost/a", 403),
        ("https://store.example/a b", 403),
        (None, 403),
    ],
)
def test_a_server_may_offer_only_https_at_a_name(desk, href, status):
    reader = desk("git.fetch org/proj")
    reader.send("POST", f"{API}/objects/batch", {"operation": "download"})
    answer = {"objects": [{"oid": NEW, "size": 4, "actions": {"download": {"href": href}}}]}
    rewritten = reader.reading.rewrite.apply(Response(200, [], json.dumps(answer).encode()))
    assert rewritten.status == status
