"""What is remembered from one of a user's runs to the next. It is theirs, and no run's."""

import os

from enforcer.locations import state_directory


def directory(uid: int, state: str | os.PathLike[str] | None = None) -> str:
    return f"{os.path.realpath(state or state_directory())}/users/{uid}"
