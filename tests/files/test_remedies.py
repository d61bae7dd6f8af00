"""What a refusal tells the user to type works, and where nothing would, it says so."""

import re

import pytest

from tests.files.support import names

ONLY_OUTSIDE = "only outside a run"


def suggested(result):
    return re.findall(r"--grant '([^']*)'", result.stderr)[-1]


@pytest.fixture(autouse=True)
def names_that_are_never_held(user):
    text = '[view]\nprotected = ["deploy.sh", "ci/steps"]\n'
    user.write(user.home / ".config/enforcer/profiles/default.toml", text)


@pytest.mark.parametrize("script", ["rm .mcp.json", "mv .mcp.json old"])
def test_the_tree_suggested_for_a_held_name_lets_it_go(user, script):
    doomed = user.write(".mcp.json", "{}")
    result = user.run(script)
    assert doomed.exists()
    assert user.run(script, suggested(result)).returncode == 0
    assert not doomed.exists()


@pytest.mark.parametrize("script", ["rm deploy.sh", "mv deploy.sh old", "ln deploy.sh old"])
def test_no_grant_is_promised_to_remove_a_protected_file(user, script):
    user.write("deploy.sh", "{}")
    result = user.run(script, "write ./", "write deploy.sh")
    assert ONLY_OUTSIDE in result.stderr
    assert "--grant" not in result.stderr
    assert names(user.project) == ["deploy.sh"]
    assert user.run("echo [] > deploy.sh", "write deploy.sh").returncode == 0


def test_the_first_refusal_to_remove_a_protected_file_says_so_too(user):
    user.write("deploy.sh", "{}")
    result = user.run("rm deploy.sh", "write ./")
    assert "replacing it with --grant 'write deploy.sh'; " in result.stderr
    assert ONLY_OUTSIDE in result.stderr
    assert names(user.project) == ["deploy.sh"]


@pytest.mark.parametrize("grants", [[], ["write ./"]])
@pytest.mark.parametrize("script", ["mv deploy.sh old", "ln deploy.sh old"])
def test_the_first_refusal_to_move_a_protected_file_suggests_nothing(user, script, grants):
    user.write("deploy.sh", "{}")
    result = user.run(script, *grants)
    assert ONLY_OUTSIDE in result.stderr
    assert "--grant" not in result.stderr
    assert names(user.project) == ["deploy.sh"]


@pytest.mark.parametrize(
    ("command", "made", "grants"),
    [
        ("mv ci/steps/a", "ci/steps/b", []),
        ("mv ci/steps/a", "ci/steps/b", ["write ./"]),
        ("mv ci/steps/a", "old", ["write ./"]),
        ("mv ci/steps/a", "old", ["write ./", "write ci/steps/a"]),
        ("mv ci/steps/a", "old", ["write ci/steps/"]),
        ("ln ci/steps/a", "old", ["write ./"]),
        ("mv ci/steps/inner", "old", ["write ./"]),
        ("mv plain", "ci/steps/b", ["write ./"]),
        ("mv plain/a", "deploy.sh", ["write deploy.sh"]),
        ("mkfifo", "ci/steps/b", ["write ./"]),
    ],
)
def test_the_grant_suggested_around_protected_names_is_the_one_missing(user, command, made, grants):
    for name in ("ci/steps/a", "ci/steps/inner/a", "plain/a"):
        user.write(name)
    result = user.run(f"{command} {made}", *grants)
    assert not (user.project / made).exists()
    again = user.run(f"{command} {made}", *grants, suggested(result))
    assert again.returncode == 0, result.stderr + again.stderr
    assert (user.project / made).exists()


@pytest.mark.parametrize("name", ["ci/steps/a", "plain/a"])
@pytest.mark.parametrize("is_named", [False, True])
def test_the_tree_suggested_for_a_removal_allows_it(user, name, is_named):
    doomed = user.write(name)
    result = user.run(f"rm {name}", "write ci/", *[f"write {name}"] * is_named)
    assert doomed.exists()
    user.run(f"rm {name}", suggested(result))
    assert not doomed.exists()


@pytest.mark.parametrize("before", ["true", "echo > out/spent"])
def test_a_move_in_a_counted_tree_is_told_to_drop_the_count(user, before):
    user.write("out/a")
    result = user.run(f"{before}; mv out/a out/b", "write out/ uses=1")
    assert not (user.project / "out/b").exists()
    assert user.run("mv out/a out/b", suggested(result)).returncode == 0
    assert (user.project / "out/b").exists()


def test_repeats_past_a_budget_are_told_how_many_uses_they_need(user):
    script = "for n in 1 2 3 4 5; do echo $n >> log; done"
    result = user.run(script, "write log uses=2")
    assert "--grant 'write log uses=any' (or uses=5 for just what was tried)" in result.stderr
    assert (user.project / "log").read_text().split() == ["1", "2"]
    assert user.run(script, "write log uses=5").returncode == 0
