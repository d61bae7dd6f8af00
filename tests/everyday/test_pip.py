from tests.everyday.python_index import index as index
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
    put_on_path,
)

INSTALL = """site=$(mktemp -d); pip install -q --target $site tiny-app
    PYTHONPATH=$site python -c 'import tiny_lib; tiny_lib.main()'; rm -r $site"""


def test_pip_installs_from_its_warm_cache(user, index):
    put_on_path(user, "python-tools")
    settings = f"[global]\r\nindex-url = http://me:{SECRET}@{index.endpoint}/simple\r\n"
    settings += f"trusted-host = {index.endpoint}\r\ncache-dir = ~/pip caché\r\n"
    user.write(user.home / ".config/pip/pip.conf", settings + "disable-pip-version-check = 1\r\n")
    # pip's cache is by URL, and the index's links have no login.
    assert outside(user, INSTALL) == "main\n"
    index.seen.clear()

    assert_same_inside(user, INSTALL, "main\n", "pypi.download pip")
    assert not [seen for seen in index.seen if seen.path.endswith(".whl")]
    assert_no_secret_inside(user)


def test_packages_that_the_user_installed_for_themselves_are_there(user, index):
    put_on_path(user, "python-tools")
    outside(user, f"pip install -q --user -i {index.url}/simple tiny-lib")
    assert inside(user, "python -c 'import tiny_lib; tiny_lib.main()'") == "main\n"


def test_another_clients_index_does_not_compete_with_pips(user, index):
    put_on_path(user, "python-tools")
    user.environment["PIP_INDEX_URL"] = f"{index.url}/corp/simple"
    user.environment["UV_DEFAULT_INDEX"] = f"{index.url}/simple"
    assert inside(user, INSTALL, "pypi.download uv", "pypi.download pip") == "corp\n"
    assert all("/corp/" in seen.path for seen in index.seen if "pip" in seen.headers["user-agent"])
