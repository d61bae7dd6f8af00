import sys

import pytest

from tests.support.isolation import CHECKOUT

pytestmark = pytest.mark.needs_root


@pytest.mark.parametrize("who", ["root", "rootless_user"])
def test_the_demo_plays_and_its_claims_hold(request, who):
    played = request.getfixturevalue(who).bare([sys.executable, "-m", "demo"], cwd=CHECKOUT)
    assert played.returncode == 0, played.stdout + played.stderr
    assert played.stdout.count("Checked:") == 9
    assert "for the repository 'attacker/repo'" in " ".join(played.stdout.split())
