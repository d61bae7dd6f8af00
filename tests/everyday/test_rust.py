"""The real rustup and cargo, against sparse registries and a server of toolchains."""

import contextlib
import hashlib
import io
import json
import os
import re
import tarfile

import pytest

from tests.control.support import Session
from tests.everyday.file_mirror import (
    SECRET,
    FileMirror,
    assert_secret_stays_outside,
    git_repository,
    output,
    outputs,
    unchanged,
)
from tests.everyday.programs import installed
from tests.support.github import TOKEN
from tests.support.servers import HttpServer, Reply


def tarball(top, files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def publish(mirror, index, name, path):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
    source = f'pub const NAME: &str = "{name}";'
    crate = tarball(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": source})
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    mirror.files[f"/{index}/{name[:2]}/{name[2:4]}/{name}".lower()] = json.dumps(entry).encode()
    mirror.files[path.format(checksum)] = crate


@pytest.fixture
def mirror(workspace):
    """`/main/` replaces the default registry, and `/team/` is another."""
    with FileMirror(workspace, SECRET) as server:
        templates = {"main": "/crates", "team": "/t/{prefix}/{crate}-{version}/{sha256-checksum}"}
        for index, template in templates.items():
            config = {"dl": server.url + template, "auth-required": True}
            server.files[f"/{index}/config.json"] = json.dumps(config).encode()
        for name in ("warm", "cold_one", "other"):
            publish(server, "main", name, f"/crates/{name}/1.0.0/download")
        publish(server, "team", "Ours", "/t/Ou/rs/Ours-1.0.0/{}")
        server.stored.add("/crates/cold_one/1.0.0/download")
        server.flags += ["--credential", f"{server.site}=env:TOKEN"]
        yield server


@pytest.fixture
def rustup(user):
    """Laid out as its installer does, with one toolchain."""
    programs, toolchain = user.home / ".cargo/bin", installed("rust") / "toolchain"
    user.write(programs / "rustup", (installed("rust") / "bin/rustup").read_bytes(), 0o755)
    user.environment["PATH"] = f"{programs}:{user.environment['PATH']}:{toolchain}/bin"
    links = "for each in cargo rustc; do ln ~/.cargo/bin/rustup ~/.cargo/bin/$each; done"
    output(user.bare(f"{links}; rustup toolchain link main {toolchain} && rustup default main"))


@pytest.fixture
def bare(user, mirror, rustup):
    """Sets up a user whose cargo has fetched one crate, and runs that user's scripts outside."""
    settings = f"""
        [source.crates-io]
        replace-with = "mirror"
        [registry]
        global-credential-providers = [
            "cargo:token",
        ]
        [registries]
        mirror = {{ index = "sparse+{mirror.url}/main/", token = "{SECRET}" }}
        [registries.our-team]
        index = "sparse+{mirror.url}/team/"
        credential-provider = "cargo:token"
        [alias]
        go = "run -q"
    """
    user.write(user.home / ".cargo/config.toml", settings.replace("\n", "\r\n"))
    user.write(user.home / ".cargo/credentials.toml", f'registries.our-team.token = "{SECRET}"')

    def bare(script):
        return output(user.bare(script, env={"CARGO_HTTP_CAINFO": str(mirror.ca.path)}))

    assert bare(f"cargo init -q --name app --vcs none && cargo add -q warm && {using('warm')}")
    return bare


def using(crate):
    return f"""echo 'fn main() {{ print!("{{}}", {crate}::NAME) }}' >src/main.rs && cargo go"""


def test_a_warm_home_works_offline_and_new_crates_stay_in_the_run(user, mirror, bare):
    granted = {"flags": mirror.flags, "env": {"TOKEN": SECRET}}
    fetch = f"cargo new -q /tmp/app && cd /tmp/app && cargo add -q cold_one && {using('cold_one')}"
    with unchanged(user.home / ".cargo", user.home / ".rustup"):
        assert output(user.run(f"rm -r target && {using('warm')}", "write ./")) == "warm"
        assert user.journal("denied") == []
        runs = [user.start(fetch, "cargo.download cargo", **granted) for _ in "12"]
        assert outputs(runs) == ["cold_one"] * 2
        script = f"cargo add -q --registry our-team Ours && {using('Ours')}"
        assert output(user.run(script, "write ./", "cargo.download cargo", **granted)) == "Ours"
        assert output(user.run(f"rm -r target && {using('Ours')}", "write ./")) == "Ours"
        assert_secret_stays_outside(user)
    assert bare(using("Ours")) == "Ours"


def test_a_grant_for_some_crates_is_enough_and_a_refusal_names_the_next(user, mirror, bare):
    def fetch(crate, *grants):
        script = f"cargo new -q /tmp/app && cd /tmp/app && echo '{crate} = \"1\"' >>Cargo.toml"
        return user.run(
            f"{script} && cargo fetch", *grants, flags=mirror.flags, env={"TOKEN": SECRET}
        )

    mirror.seen.clear()
    assert "--grant 'cargo.download cargo'" in fetch("other").stderr
    assert mirror.seen == []
    grant = f"cargo.download {mirror.url}/main package=cold_*"
    refused = fetch("other", grant)
    assert refused.returncode
    assert f"--grant 'cargo.download {mirror.url}/main/ package=other'" in refused.stderr
    assert not any("other" in path for path in mirror.paths())
    output(fetch("cold_one", grant))
    assert user.journal("denied") == []


def test_settings_above_the_project_apply_and_an_install_is_reported(user, bare):
    project = user.mkdir(user.home / "work/app")
    user.write(project.parent / ".cargo/config.toml", 'env.TEAM = "ours"')
    user.write(project / "Cargo.toml", '[package]\nname = "tool"\nedition = "2021"')
    user.write(project / "src/main.rs", 'fn main() { print!(env!("TEAM")) }')
    with unchanged(user.home / ".cargo"):
        built = user.run("cargo go", "write ./", cwd=project)
        assert output(built) == "ours"
        assert "private copy" not in built.stderr
        added = user.run("cargo install -q --path . && tool", "write ./", cwd=project)
        assert output(added) == "ours"
        assert f"private copy of '{user.home}/.cargo/bin' was changed" in added.stderr


def test_a_crate_comes_through_git(user, mirror, bare, workspace):
    url = "https://forge.example/org/lib.git"
    files = {"Cargo.toml": 'package.name = "private"', "src/lib.rs": "pub const NAME: u8 = 7;"}
    with git_repository(workspace / "git", mirror.ca, files) as flags:
        script = f"""echo 'private.git = "{url}"' >>Cargo.toml && {using("private")}"""
        ran = user.run(
            script, "write ./", f"git.fetch {url}", flags=flags, env={"FORGE_TOKEN": TOKEN}
        )
        assert output(ran) == "7"


def test_one_yes_is_enough(user, mirror, bare):
    user.environment["TOKEN"] = SECRET
    with contextlib.closing(Session(user, flags=[*mirror.flags, "--ask"])) as run:
        run.begin("cargo new /tmp/app && cd /tmp/app && cargo add cold_one other && cargo fetch")
        assert "cargo.download cargo" in "\n".join(run.answer("once")["lines"])
        assert run.finish().status == 0
    assert len(run.journal("asked")) == 1


def test_with_no_settings_cargo_names_its_built_in_index(user, rustup):
    output(user.run("true", "cargo.download cargo"))
    (grant,) = user.journal("granted")
    assert re.search(r"https://index\.[a-z.]+/", json.dumps(grant))


@pytest.fixture
def toolchains():
    """Releases whose rustc only prints its version."""
    host = f"{os.uname().machine}-unknown-linux-gnu"
    files = {}
    with HttpServer(
        lambda s: Reply(200, files[s.path]) if s.path in files else Reply(404)
    ) as server:
        server.url = f"http://localhost:{server.port}"
        for version in ("1.70.0", "1.71.0"):
            parts = {"rust-installer-version": "3\n", "components": "rustc\n"}
            parts["rustc/manifest.in"] = "file:bin/rustc\n"
            parts["rustc/bin/rustc"] = f"#!/bin/sh\necho rustc {version}\n"
            files[f"/{version}.tar.gz"] = archive = tarball("rustc", parts)
            target = f'available = true\nurl = "{server.url}/{version}.tar.gz"\n'
            target += f'hash = "{hashlib.sha256(archive).hexdigest()}"'
            manifest = f"""
                manifest-version = "2"
                date = "2023-01-01"
                profiles.default = ["rustc"]
                pkg.rustc.version = "{version}"
                pkg.rust.version = "{version}"
                [pkg.rustc.target.{host}]
                {target}
                [pkg.rust.target.{host}]
                {target}
                components = [{{ pkg = "rustc", target = "{host}" }}]
            """.encode()
            channel = f"/dist/channel-rust-{version}.toml"
            files[channel] = manifest
            files[f"{channel}.sha256"] = hashlib.sha256(manifest).hexdigest().encode()
        yield server


def test_rustup_picks_the_same_toolchain_and_installs_only_in_the_run(user, rustup, toolchains):
    user.environment["RUSTUP_DIST_SERVER"] = toolchains.url
    install = "rustup toolchain install --no-self-update {} >&2"
    output(user.bare(f"{install.format('1.70.0')} && rustup override set 1.70.0"))
    script = f"{install.format('1.71.0')} && rustc +1.71.0"
    with unchanged(user.home / ".rustup", user.home / ".cargo"):
        assert output(user.run("rustc")) == "rustc 1.70.0"
        grant = f"http {toolchains.url}/ uses=any"
        assert outputs([user.start(script, grant) for _ in "12"]) == ["rustc 1.71.0"] * 2
        removed = user.run("rustup toolchain uninstall 1.70.0 && rustup toolchain list")
        assert "1.71.0" in output(removed)
        assert "1.70.0" not in removed.stdout
        assert ".rustup" in removed.stderr  # the user is told that the host's is as it was
    assert output(user.bare("rustc")) == "rustc 1.70.0"
