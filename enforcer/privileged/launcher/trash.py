"""Removes trees from the state directory. Each goes whole and at once, so nobody finds half."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path


def directory(state: Path) -> Path:
    (state / "trash").mkdir(0o700, exist_ok=True)
    return state / "trash"


def put(state: Path, path: Path) -> str:
    """Returns its name in the trash."""
    name = os.urandom(8).hex()
    path.rename(directory(state) / name)
    return name


def remove(state: Path, names: Iterable[str]) -> None:
    # Users made these trees. rm follows no link and copes with any depth.
    subprocess.run(
        ["xargs", "-0r", "rm", "-rf", "--one-file-system", "--"],
        input="\0".join(names).encode(),
        cwd=directory(state),
        env={"PATH": os.defpath},
        check=True,
    )
