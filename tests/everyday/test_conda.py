import hashlib
import io
import json
import os
import re
import tarfile

import pytest

from tests.everyday.programs import installed
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
)
from tests.support.servers import HttpServer, Reply

RECORDS = {
    name: {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": []}
    | {"subdir": "noarch", "noarch": "generic"}
    for name in ("hello", "other")
}


def package(name):
    files = {"info/index.json": json.dumps(RECORDS[name]), "info/files": f"bin/{name}\n"}
    files[f"bin/{name}"] = f"#!/bin/sh\necho {name}\n"
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:bz2") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


def respond(seen):
    files = {f"{name}-1.0-0.tar.bz2": name for name in RECORDS}
    subdir, file = seen.path.split("/")[-2:]
    if file in files:
        return Reply(200, package(files[file]))
    if file != "repodata.json":
        return Reply(404)
    listed = {
        file: RECORDS[name]
        | {"size": len(package(name)), "sha256": hashlib.sha256(package(name)).hexdigest()}
        for file, name in files.items()
        if subdir == "noarch"
    }
    return Reply(200, {"info": {"subdir": subdir}, "packages": listed})


@pytest.fixture
def channel(user):
    """The user has an install of their own, as Miniforge makes it, with only `condabin` on PATH."""
    root = user.home / "miniforge3"
    user.write(root / "bin/python", (installed("conda") / "bin/python").read_bytes(), mode=0o755)
    (root / "lib").symlink_to(installed("conda") / "lib")
    conda = f"#!{root}/bin/python\nfrom conda.cli import main\n"
    conda += "if __name__ == '__main__': raise SystemExit(main())\n"
    for directory in ("bin", "condabin"):
        user.write(root / directory / "conda", conda, mode=0o755)
    user.write(root / "conda-meta/history")
    user.environment["PATH"] = f"{root}/condabin:/usr/bin:/bin"
    with HttpServer(respond) as server:
        server.url = f"http://{server.endpoint}/"
        yield server


def set_up(user, channel, top):
    settings = f"channels: [{channel.url}mine]\noverride_channels_enabled: true\n"
    if top != "~/miniforge3":
        settings += f"envs_dirs:\n  - {top}/envs\npkgs_dirs:\n  - {top}/pkgs\n"
    settings += f"proxy_servers:\n  https: {SECRET}.example\nnotify_outdated_conda: false\n"
    user.write(user.home / ".condarc", settings + "allow_softlinks: true\nalways_yes: true\n")
    user.write(user.home / ".continuum/anaconda-client/tokens/one.token", SECRET)
    outside(user, "conda create -q -n work hello")


@pytest.mark.parametrize("top", ["~/miniforge3", "~/moved"])
def test_its_environments_and_warm_cache_work_offline(user, channel, top):
    set_up(user, channel, top)
    channel.close()
    script = """conda run -n work hello
        eval "$(conda shell.bash hook)"; conda activate work; hello
        new=$(mktemp -du -p .); conda create -q --offline -p $new hello >&2; $new/bin/hello"""
    assert_same_inside(user, script, "hello\n" * 3)
    assert_no_secret_inside(user)


def test_an_environment_made_in_the_project_works_outside(user, channel):
    set_up(user, channel, "~/miniforge3")
    ran = user.run(
        "conda create -q -p ./env hello other", "write ./", f"http {channel.url} uses=any"
    )
    assert "private copy" not in ran.stderr
    assert "refused" not in ran.stderr
    assert outside(user, "env/bin/hello; conda run -p ./env other") == "hello\nother\n"


def test_the_user_is_told_of_an_install_into_their_environment(user, channel):
    set_up(user, channel, "~/miniforge3")
    environment = user.home / "miniforge3/envs/work"
    user.environment["PATH"] = f"{environment}/bin:{user.environment['PATH']}"
    user.environment["CONDA_PREFIX"] = str(environment)
    ran = user.run(
        "conda install -q other >&2 && other", "write ./", f"http {channel.url} uses=any"
    )
    assert ran.stdout == "other\n", ran.stderr
    assert f"private copy of '{environment.parent}'" in ran.stderr
    assert os.listdir(environment / "bin") == ["hello"]
    assert inside(user, "other") == "other\n"


def test_a_login_that_conda_recorded_stays_out_unless_its_records_are_granted(user, channel):
    channel.url = f"http://me:{SECRET}@{channel.endpoint}/t/{SECRET}/"
    set_up(user, channel, "~/miniforge3")
    user.environment["PATH"] += f":{user.home}/miniforge3/envs/work/bin"
    assert_no_secret_inside(user)
    ran = user.run("hello")
    assert ran.stdout == "hello\n"
    grants = [f"read {path}/" for path in re.findall(r"'(\S+/conda-meta)'", ran.stderr)]
    assert inside(user, "conda run -n work hello", *grants) == "hello\n"
