"""Git's settings show no more than the administrator lets the user grant."""

import pytest

from enforcer.policy.ceiling import Ceiling
from enforcer.protocol.plan import Launch
from enforcer.user.lib.planning.launch import prepare


@pytest.mark.parametrize("is_allowed", [True, False])
def test_hooks_are_shown_only_within_the_ceiling(tmp_path, is_allowed):
    hooks, project = tmp_path / "hooks", tmp_path / "project"
    hooks.mkdir()
    project.mkdir()
    (tmp_path / ".gitconfig").write_text("[core]\nhooksPath = ~/hooks\n")
    launch = Launch(command=["true"], cwd=str(project), environment={"HOME": str(tmp_path)})
    plan = prepare(launch, [], Ceiling([f"read {hooks if is_allowed else project}/"], 0)).plan
    assert (str(hooks) in plan.view.visible) == is_allowed
    assert any("lacks the hooks" in notice for notice in plan.notices) != is_allowed
