import pytest

from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
    put_on_path,
)

ENVRC = """export APP_MODE=dev
export TITLE="two words"  # a comment
export DATA=$PWD/data
export STAMP=$(date +%Y)
use flavour
source_env_if_exists .envrc.local
"""
SHOW = "direnv exec . printenv APP_MODE FLAVOUR"


@pytest.fixture(autouse=True)
def _allowed_envrc(user):
    put_on_path(user, "version-managers")
    functions = f"use_flavour() {{ export FLAVOUR=mint; }}\nexport API_TOKEN='{SECRET}'\n"
    user.write(user.home / ".config/direnv/direnvrc", functions)
    user.write(".envrc", ENVRC)
    outside(user, "direnv allow")


def enter_project(user):
    variables = outside(user, 'eval "$(direnv export bash)"; env -0').split("\0")
    user.environment |= dict(each.split("=", 1) for each in variables if each)


def test_an_allowed_envrc_loads(user):
    assert_same_inside(user, SHOW, "dev\nmint\n")
    assert_no_secret_inside(user)
    outside(user, "direnv deny")
    assert user.run(SHOW, "write ./").stdout == ""


def test_a_run_inherits_what_the_envrc_spells_out_and_the_user_is_told_of_the_rest(user):
    enter_project(user)
    ran = user.run("printenv APP_MODE TITLE DATA STAMP", "write ./")
    assert ran.stdout == f"dev\ntwo words\n{user.project}/data\n"
    assert "STAMP" in ran.stderr
    assert inside(user, SHOW) == "dev\nmint\n"
    assert_no_secret_inside(user)


def test_a_hidden_envrc_gives_the_run_nothing(user):
    enter_project(user)
    user.write(user.home / ".config/enforcer/profiles/default.toml", '[view]\nhide = [".envrc"]')
    assert inside(user, "echo $APP_MODE") == "\n"


@pytest.mark.parametrize("grants", [[], ["write .envrc"]], ids=["held", "landed"])
def test_what_a_run_changes_and_allows_is_not_trusted_outside(user, grants):
    change = "echo export APP_MODE=run | tee -a .envrc > .envrc.local; direnv allow"
    assert inside(user, f"{change}; {SHOW}", *grants) == "run\nmint\n"
    after = user.bare(SHOW)
    assert after.stdout == ("" if grants else "dev\nmint\n")
    assert ("is blocked" in after.stderr) == bool(grants)


def test_what_an_allowed_envrc_loads_waits_for_review(user):
    user.write(".envrc", "dotenv_if_exists\nsource_env_if_exists more.sh\n")
    outside(user, "direnv allow")
    show = "direnv exec . sh -c 'echo $A$B'"
    assert inside(user, f"echo A=1 > .env; echo export B=2 > more.sh; {show}") == "12\n"
    assert outside(user, show) == "\n"
    assert user.enforcer("accept", "--yes", "last").returncode == 0
    assert outside(user, show) == "12\n"
