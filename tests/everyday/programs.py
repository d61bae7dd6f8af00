"""Where `make test-everyday` puts the real tools. Each script in `install/` gets one directory."""

import os
from pathlib import Path

TOP = Path(os.environ.get("TEST_PROGRAMS", "/opt/enforcer-test-programs"))


def installed(name):
    assert (TOP / f"{name}.ready").exists(), f"{name} is not installed; run `make test-everyday`"
    return TOP / name
