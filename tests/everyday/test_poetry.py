import contextlib
import select
import socket
from urllib.parse import urlsplit

import pytest

from enforcer.user.lib.planning.package_indexes import expand
from tests.everyday.python_index import index as index
from tests.everyday.python_index import responder
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
    put_on_path,
)
from tests.support.servers import CertificateAuthority, HttpServer, Reply

PROJECT = """[project]
name = "app"
version = "1"
requires-python = ">=3.11"

[tool.poetry]
package-mode = false
"""


@pytest.fixture(autouse=True)
def _project(user):
    put_on_path(user, "python-tools")
    user.environment["POETRY_VIRTUALENVS_OPTIONS_NO_PIP"] = "true"
    user.write("pyproject.toml", PROJECT)


def add_source(user, index):
    source = f'[[tool.poetry.source]]\nname = "corp"\nurl = "{index.url}/corp/simple"\n'
    user.write("pyproject.toml", PROJECT + source)


def relay(one, port):
    with socket.create_connection(("127.0.0.1", port)) as other, contextlib.suppress(OSError):
        while data := (ready := select.select([one, other], [], [])[0][0]).recv(65536):
            (other if ready is one else one).sendall(data)


@pytest.fixture
def public_index(workspace):
    """Stands for Poetry's built-in index: by `flags` in a run, and by `variables` outside."""
    (selection,) = expand("pypi.download poetry", {"HOME": str(workspace)}, None)
    hosts = urlsplit(selection.split()[1]).hostname, "files.example"
    authority = CertificateAuthority(workspace)
    with (
        HttpServer(responder("https://files.example"), authority.context(*hosts)) as server,
        HttpServer(lambda _: Reply(then=lambda stream: relay(stream, server.port))) as proxy,
    ):
        server.flags = server.standing_for(*(f"{host}:443" for host in hosts))
        server.flags += ["--upstream-ca", authority.path]
        server.variables = {
            "HTTPS_PROXY": f"http://{proxy.endpoint}",
            "REQUESTS_CA_BUNDLE": str(authority.path),
        }
        yield server


def test_poetry_writes_the_same_files_as_outside(user, public_index):
    script = (
        "poetry add -q --no-cache tiny-app; poetry run tiny-lib; cat pyproject.toml poetry.lock"
    )
    expected = outside(user, f"{script}; rm -r poetry.lock ~/.cache", env=public_index.variables)
    user.write("pyproject.toml", PROJECT)
    public_index.seen.clear()

    assert inside(user, script, "pypi.download poetry", flags=public_index.flags) == expected
    assert "/pypi/tiny-lib/1.0/json" in [seen.path for seen in public_index.seen]


def test_a_source_counts_if_the_user_set_it_up(user, index):
    add_source(user, index)
    script = "poetry add -q --lock --no-cache tiny-app; cat poetry.lock"
    expected = outside(user, f"{script}; rm poetry.lock")
    add_source(user, index)
    index.seen.clear()

    ran = user.run(script, "write ./", "pypi.download poetry", f"pypi.download {index.url}/other")
    assert f"pypi.download {index.url}/corp/simple/" in ran.stderr
    assert index.seen == []

    outside(user, f"poetry config repositories.corp {index.url}/corp/simple")
    assert inside(user, script, "pypi.download poetry") == expected


@pytest.mark.parametrize("is_activated", [False, True])
def test_its_environment_below_the_cache_works(user, index, is_activated):
    add_source(user, index)
    user.write(user.home / ".config/pypoetry/auth.toml", f'[pypi-token]\nother = "{SECRET}"\n')
    settings = f'[http-basic.other]\nusername = "me"\npassword = "{SECRET}"\n'
    settings += '[virtualenvs]\nprompt = "mine"\n'
    user.write(user.home / ".config/pypoetry/config.toml", settings)
    environment = outside(user, "poetry add -q tiny-app; poetry env info --path").strip()
    index.close()
    script = "poetry install -q; poetry run tiny-lib; poetry config virtualenvs.prompt"
    if is_activated:
        user.environment["PATH"] = f"{environment}/bin:{user.environment['PATH']}"
        user.environment["VIRTUAL_ENV"] = environment
        script = "tiny-lib; poetry config virtualenvs.prompt"

    assert_same_inside(user, script, "corp\nmine\n")
    assert "private" not in user.run(script, "write ./").stderr
    assert_no_secret_inside(user)


def test_the_user_is_told_that_only_the_runs_environment_has_a_new_package(user, index):
    add_source(user, index)
    outside(user, "poetry add -q tiny-lib")
    grant = f"pypi.download {index.url}/corp/simple"
    ran = user.run("poetry add -q other-lib && poetry run other-lib", "write ./", grant)
    assert ran.stdout == "corp\n"
    assert f"private copy of '{user.home}/.cache/pypoetry/virtualenvs'" in ran.stderr
    assert inside(user, "poetry run other-lib") == "corp\n"
    assert user.bare("poetry run other-lib").returncode != 0
    assert outside(user, "poetry install -q; poetry run other-lib") == "corp\n"
    assert inside(user, "poetry run other-lib") == "corp\n"


def test_the_user_is_told_of_an_environment_that_only_the_run_has(user, index):
    add_source(user, index)
    ran = user.run("poetry add -q tiny-lib", "write ./", f"pypi.download {index.url}/corp/simple")
    assert f"private copy of '{user.home}/.cache/pypoetry/virtualenvs'" in ran.stderr
    again = user.run("poetry run tiny-lib", "write ./")
    assert again.stdout == "corp\n"
    assert "private copy" not in again.stderr
