import pytest

from tests.everyday.programs import TOP, installed
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
)

MISE_PROJECT = """[tools]
node = "20.1.0"

[env]
APP_MODE = "dev"

[tasks.test]
run = "node; echo $APP_MODE"
"""


def install_nodes(user, installs):
    for version in ("18.1.0", "20.1.0", "22.1.0"):
        user.write(installs / version / "bin/node", f"#!/bin/sh\necho {version}\n", mode=0o755)
    user.write(installs / "20.1.0/etc/npmrc", f"_authToken={SECRET}")


def move_project_below(user, name):
    user.project = user.mkdir(user.home / name / "project")


@pytest.fixture
def mise(user):
    install_nodes(user, user.home / ".local/share/mise/installs/node")
    settings = f'[env]\nAPI = "{SECRET}"\nLIST = """\n{SECRET}"""\n\n[tools]\nnode = "22.1.0"\n'
    settings = settings.replace('"22.1.0"', f'{{ version = "22.1.0", api_key = "{SECRET}" }}')
    user.write(user.home / ".config/mise/config.toml", settings)
    user.write(user.home / ".config/mise/age.txt", f"# {SECRET}")
    user.environment["PATH"] = f"{installed('version-managers')}/bin:/usr/bin:/bin"
    user.environment |= {"MISE_OFFLINE": "1", "MISE_GITHUB_TOKEN": SECRET}
    outside(user, "mise reshim")


def use_shims(user, directory):
    user.environment["PATH"] = f"{user.home}/{directory}/shims:{user.environment['PATH']}"


def activate_mise(user):
    variables = outside(user, 'eval "$(mise activate bash)"; _mise_hook; env -0').split("\0")
    user.environment |= dict(each.split("=", 1) for each in variables if each)


@pytest.mark.usefixtures("mise")
@pytest.mark.parametrize("is_activated", [False, True])
def test_mise_gives_the_pinned_version_and_runs_tasks(user, is_activated):
    user.write("mise.toml", MISE_PROJECT)
    outside(user, "mise trust; mise run test")
    script, expected = "node; mise run -q test", "20.1.0\n20.1.0\ndev\n"
    if is_activated:
        activate_mise(user)
        script, expected = f"echo $APP_MODE; {script}", f"dev\n{expected}"
    else:
        use_shims(user, ".local/share/mise")
    assert_same_inside(user, script, expected)
    assert "private" not in user.run(script, "write ./").stderr
    assert_no_secret_inside(user)


@pytest.mark.usefixtures("mise")
def test_mise_takes_a_version_from_above_the_project(user):
    use_shims(user, ".local/share/mise")
    move_project_below(user, "work")
    assert inside(user, "node") == outside(user, "node") == "22.1.0\n"
    user.write(user.home / ".config/mise/conf.d/a.toml", '[tools]\nnode = "20.1.0"\n')
    user.write(user.home / ".config/mise/config.toml")
    assert inside(user, "node") == outside(user, "node") == "20.1.0\n"
    user.write("../mise.toml", f'[tools]\nnode = "18.1.0"\n[env]\nAPI = "{SECRET}"\n')
    outside(user, "mise trust ../mise.toml")
    assert inside(user, "node") == outside(user, "node") == "18.1.0\n"
    assert_no_secret_inside(user)


@pytest.mark.usefixtures("mise")
def test_a_run_can_neither_trust_nor_change_what_mise_runs_outside(user):
    user.write("mise.toml", MISE_PROJECT)
    inside(user, "mise trust; mise run test")
    assert "not trusted" in user.bare("mise run test").stderr

    outside(user, "mise trust")
    template = "# {{ exec(command='touch ~/ran') }}"
    ran = user.run(f'echo "{template}" > .tool-versions', "write ./")
    assert "held for your review" in ran.stderr
    outside(user, "mise hook-env -s bash")
    assert not (user.home / "ran").exists()
    user.write(".tool-versions", template)
    outside(user, "mise hook-env -s bash")
    assert (user.home / "ran").exists()


@pytest.mark.skipif(
    not (TOP / "asdf/bin/asdf").exists(),
    reason=f"no registry has asdf; put a release of it at {TOP}/asdf/bin/asdf",
)
def test_asdf_gives_the_pinned_version(user):
    install_nodes(user, user.home / ".asdf/installs/nodejs")
    plugin = user.home / ".asdf/plugins/nodejs/bin"
    user.write(plugin / "list-legacy-filenames", "#!/bin/sh\necho .nvmrc\n", mode=0o755)
    user.write(user.home / ".asdfrc", "legacy_version_file = yes\n")
    user.write(user.home / ".tool-versions", "nodejs 22.1.0\n")
    user.environment["PATH"] = f"{TOP}/asdf/bin:/usr/bin:/bin"
    use_shims(user, ".asdf")
    move_project_below(user, "work")
    outside(user, "asdf reshim nodejs")

    assert inside(user, "node") == "22.1.0\n"
    assert inside(user, "node", env={"ASDF_NODEJS_VERSION": "20.1.0"}) == "20.1.0\n"
    user.write("../.tool-versions", "nodejs 18.1.0\n")
    assert inside(user, "node") == "18.1.0\n"
    user.write(".nvmrc", "20.1.0\n")
    assert_same_inside(user, "node; asdf exec node", "20.1.0\n" * 2)
    assert_no_secret_inside(user)
