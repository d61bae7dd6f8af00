"""Adds the folder `gems` to a copy of enforcer, as docs/integrations.md says, and uses it."""

import shutil
from pathlib import Path

import pytest

from tests.support.isolation import CHECKOUT
from tests.support.people import Daemon, User
from tests.support.servers import HttpServer, Reply

INDEX = "https://gems.example/"
FILES = "https://files.example"


def respond(seen):
    if seen.path.startswith("/info/"):
        return Reply(200, f"{FILES}/{seen.path.removeprefix('/info/')}-1.0.gem\n".encode())
    return Reply(200, b"content")


@pytest.fixture
def index(public_ca):
    with HttpServer(respond, public_ca.context("gems.example", "files.example")) as server:
        server.flags = server.standing_for("gems.example:443", "files.example:443")
        server.flags += ["--upstream-ca", public_ca.path]
        yield server


@pytest.fixture
def extended(workspace, user):
    """A user of the copy. The registry is the only file of ours that is changed."""
    copy = workspace / "copy"
    for name in ("enforcer", "profiles"):
        shutil.copytree(CHECKOUT / name, copy / name)
    shutil.copytree(Path(__file__).with_name("gems"), copy / "enforcer/integrations/gems")
    registry = copy / "enforcer/integrations/registry.py"
    entry = "\nfrom enforcer.integrations import gems\nINTEGRATIONS = (\n    gems.INTEGRATION,"
    registry.write_text(registry.read_text().replace("\nINTEGRATIONS = (", entry))
    daemon = Daemon(workspace / "daemon")
    daemon.environment["PYTHONPATH"] = str(copy)
    daemon.start()
    yield User(user.uid, workspace / "extended", daemon)
    daemon.stop()


def test_one_entry_in_the_registry_brings_the_grant_the_reader_and_the_client_set_up(
    extended, index
):
    extended.write(extended.home / ".gem-sources", INDEX)
    script = f"""
        curl -fsS "$(curl -fsS "$GEM_SOURCE"info/tiny)"
        curl -sS "$GEM_SOURCE"info/other {FILES}/other-1.0.gem {FILES}/tiny-2.0.gem >&2
    """
    ran = extended.run(script, "gems.download gem package=tiny", flags=index.flags)
    assert ran.stdout == "content", ran.stderr
    assert {seen.path for seen in index.started} == {"/info/tiny", "/tiny-1.0.gem"}
    assert f"gems.download {INDEX} package=other" in ran.stderr
    assert {record["operation"] for record in extended.journal("downloaded")} == {"gems.download"}


def test_without_the_entry_there_is_no_such_grant(user, index):
    ran = user.run(f"curl -fsS {INDEX}info/tiny", f"gems.download {INDEX}", flags=index.flags)
    assert ran.returncode != 0
    assert "gems.download" in ran.stderr
    assert not index.started
