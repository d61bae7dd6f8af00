"""The real go, against a module proxy and a checksum database."""

import base64
import contextlib
import hashlib
import json
import re

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.control.support import Session
from tests.everyday.file_mirror import (
    BASIC,
    LOGIN,
    SECRET,
    FileMirror,
    assert_secret_stays_outside,
    git_repository,
    output,
    outputs,
    unchanged,
    zipped,
)
from tests.everyday.programs import installed
from tests.support.github import TOKEN
from tests.support.servers import Reply

WARM, COLD, OTHER = "corp.example/warm", "corp.example/Team/Cold", "corp.example/other"
DATABASE = "sums.example"


def encoded(data):
    return base64.b64encode(data).decode()


def sha256(data):
    return hashlib.sha256(data).digest()


def module_hash(files):
    lines = (f"{sha256(files[name]).hex()}  {name}\n" for name in sorted(files))
    return "h1:" + encoded(sha256("".join(lines).encode()))


def tree_hash(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + tree_hash(leaves[:half]) + tree_hash(leaves[half:]))


class Proxy(FileMirror):
    """Modules below /go/, and their checksum database both there and below /sums/."""

    def __init__(self, directory):
        super().__init__(directory, BASIC)
        self._records = {}
        self._key = Ed25519PrivateKey.generate()
        public = b"\1" + self._key.public_key().public_bytes_raw()
        self._key_id = sha256(f"{DATABASE}\n".encode() + public)[:4]
        self.database = f"{DATABASE}+{self._key_id.hex()}+{encoded(public)}"
        self.files[f"/go/sumdb/{DATABASE}/supported"] = b""

    def publish(self, module, version, contents):
        escaped = re.sub("[A-Z]", lambda letter: f"!{letter[0].lower()}", module)
        mod, start = f"module {module}\n".encode(), f"/go/{escaped}/@v/"
        files = {f"{module}@{version}/{name}": data for name, data in contents.items()}
        self.files |= {
            f"{start}list": version.encode(),
            f"{start}{version}.info": json.dumps({"Version": version}).encode(),
            f"{start}{version}.mod": mod,
            f"{start}{version}.zip": zipped(files),
        }
        self._records[f"{escaped}@{version}"] = (
            f"{module} {version} {module_hash(files)}\n"
            f"{module} {version}/go.mod {module_hash({'go.mod': mod})}\n"
        )
        self._sign()
        return f"{start}{version}.zip"

    def _sign(self):
        leaves = [sha256(b"\0" + record.encode()) for record in self._records.values()]
        tree = f"go.sum database tree\n{len(leaves)}\n{encoded(tree_hash(leaves))}\n"
        signature = encoded(self._key_id + self._key.sign(tree.encode()))
        note = f"{tree}\n\N{EM DASH} {DATABASE} {signature}\n"
        for start in (f"/go/sumdb/{DATABASE}", "/sums"):
            self.files[f"{start}/tile/8/0/000.p/{len(leaves)}"] = b"".join(leaves)
            for number, (name, record) in enumerate(self._records.items()):
                self.files[f"{start}/lookup/{name}"] = f"{number}\n{record}\n{note}".encode()


@pytest.fixture
def proxy(workspace):
    with Proxy(workspace) as server:
        for module in (WARM, COLD, OTHER):
            source = f'package inner; const Name = "{module}"'.encode()
            archive = server.publish(module, "v1.0.0", {"inner/inner.go": source})
            server.stored |= {archive} if module == COLD else set()
        server.flags += ["--credential", f"{server.site}=env:LOGIN"]
        yield server


@pytest.fixture
def bare(user, proxy):
    """Sets up a user whose go has fetched one module, and runs that user's scripts outside."""
    user.environment["PATH"] += f":{installed('go')}/bin"
    user.write(user.home / ".netrc", f"machine {proxy.site} login me password {SECRET}\n")

    def bare(script):
        return output(user.bare(script, env={"SSL_CERT_FILE": str(proxy.ca.path)}))

    proxies = f"https://{LOGIN}@{proxy.site}/empty|{proxy.url}/go"
    bare(f"go telemetry off; go env -w 'GOPROXY={proxies}' GOSUMDB={proxy.database}")
    bare(f"go mod init app && go get {WARM}/inner")
    return bare


def using(module, directory="."):
    source = f'package main; import "{module}/inner"; func main() {{ println(inner.Name) }}'
    return f"mkdir -p {directory}; cd {directory}; echo '{source}' >main.go; go run . 2>&1"


def test_a_warm_home_works_offline_and_new_modules_stay_in_the_run(user, proxy, bare):
    assert bare(using(WARM)) == WARM
    fetch = f"cd $(mktemp -d) && go mod init app && go get {COLD}/inner && {using(COLD)}"
    granted = {"flags": proxy.flags, "env": {"LOGIN": LOGIN}}
    with unchanged(user.home / "go", user.home / ".cache/go-build", user.home / ".config/go"):
        assert output(user.run(using(WARM), "write ./")) == WARM
        assert output(user.run("go env GOSUMDB")) == proxy.database
        assert user.journal("denied") == []
        assert outputs([user.start(fetch, "go.download go", **granted) for _ in "12"]) == [COLD] * 2
        output(user.run(f"go get {COLD}/inner", "write ./", "go.download go", **granted))
        assert output(user.run(using(COLD), "write ./")) == COLD
        assert_secret_stays_outside(user)
    proxy.stored.clear()
    assert bare(f"go mod download; {using(COLD)}") == COLD


def test_a_grant_for_one_module_is_enough_and_a_refusal_names_the_next(user, proxy, bare):
    def get(module, *grants):
        script = f"go get {module}/inner"
        return user.run(script, "write ./", *grants, flags=proxy.flags, env={"LOGIN": LOGIN})

    bare(f"go env -w GOPROXY={proxy.url}/go")
    proxy.seen.clear()
    assert "--grant 'go.download go'" in get(COLD).stderr
    assert proxy.seen == []
    refused = get(OTHER, f"go.download go package={COLD}")
    assert refused.returncode
    assert f"--grant 'go.download {proxy.url}/go/ package={OTHER}'" in refused.stderr
    assert not any("other" in path for path in proxy.paths())
    output(get(COLD, f"go.download go package={COLD}"))
    assert user.journal("denied") == []


def test_one_yes_is_enough(user, proxy, bare):
    bare(f"go env -w GOPROXY={proxy.url}/go")
    user.environment["LOGIN"] = LOGIN
    with contextlib.closing(Session(user, flags=[*proxy.flags, "--ask"])) as run:
        run.begin(f"cd $(mktemp -d) && go mod init app && go get {COLD}/inner {OTHER}/inner")
        assert "go.download go" in "\n".join(run.answer("once")["lines"])
        assert run.finish().status == 0
    assert len(run.journal("asked")) == 1


def test_a_url_sets_the_proxy_and_a_database_of_its_own_needs_a_grant(user, proxy, bare):
    bare(f"go env -w GOPROXY=direct 'GOSUMDB={proxy.database} {proxy.url}/sums'")
    grants = ["write ./", f"go.download {proxy.url}/go"]
    granted = {"flags": proxy.flags, "env": {"LOGIN": LOGIN}}
    refused = user.run(f"go get {OTHER}", *grants, **granted)
    assert refused.returncode
    assert f"{proxy.url}/sums/" in refused.stderr
    output(user.run(f"go get {OTHER}", *grants, f"go.download {proxy.url}/sums", **granted))
    assert f"/sums/lookup/{OTHER}@v1.0.0" in proxy.paths()


def test_a_newer_toolchain_is_downloaded_and_run(user, proxy, bare):
    serve = proxy.respond

    def publish_on_demand(seen):
        if found := re.fullmatch(r"/go/(\S+/toolchain)/@v/(\S+)\.zip", seen.path):
            files = {"bin/go": b"#!/bin/sh\necho newer", "bin/gofmt": b"", "pkg/tool/none": b""}
            proxy.stored.add(proxy.publish(found[1], found[2], files | {"lib/none": b""}))
        return serve(seen) if "/empty/" not in seen.path else Reply(404)

    proxy.respond = publish_on_demand
    user.write("go.mod", "module app\ngo 1.99.0\n")
    with unchanged(user.home / "go"):
        ran = user.run("go version", "go.download go", flags=proxy.flags, env={"LOGIN": LOGIN})
        assert output(ran) == output(user.run("go version")) == "newer"


def test_a_private_module_comes_through_git(user, proxy, bare, workspace):
    module = "forge.example/org/lib.git"
    files = {"go.mod": f"module {module}", "inner/a.go": 'package inner; const Name = "private"'}
    bare("go env -w GOPRIVATE=forge.example")
    with git_repository(workspace / "git", proxy.ca, files) as flags:
        script = f"go get {module}/inner && {using(module)}"
        grants = ["write ./", f"git.fetch https://{module}"]
        assert (
            output(user.run(script, *grants, flags=flags, env={"FORGE_TOKEN": TOKEN})) == "private"
        )
