import subprocess
import sys

from tests.support.isolation import CHECKOUT


def test_the_demo_plays_and_its_claims_hold():
    played = subprocess.run(
        [sys.executable, "-m", "demo"], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert played.returncode == 0, played.stdout + played.stderr
    assert played.stdout.count("Checked:") == 9
    assert "for the repository 'attacker/repo'" in " ".join(played.stdout.split())
