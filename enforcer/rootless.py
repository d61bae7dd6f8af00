"""When a user's runs are rootless, and where those keep their state."""

import os

from enforcer import locations

_UNIT_DIRECTORIES = ("/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system")


def sign_of_service() -> str | None:
    """What shows that a daemon is meant to serve here. While it is down, runs must fail."""
    if os.environ.get("ENFORCER_SOCKET"):
        return "ENFORCER_SOCKET"
    socket = locations.control_socket()
    units = [f"{directory}/enforcer.socket" for directory in _UNIT_DIRECTORIES]
    return next((path for path in (*units, socket, socket + ".lock") if _may_exist(path)), None)


def applies() -> bool:
    return os.geteuid() != 0 and sign_of_service() is None


def state_directory(home: str | None = None) -> str:
    """Not below XDG_STATE_HOME: every run must know the place, to keep out of it."""
    default = f"{home or os.path.expanduser('~')}/.local/state/enforcer"
    return default if home else os.path.abspath(os.environ.get("ENFORCER_STATE_DIR") or default)


def settings() -> dict[str, str]:
    """The environment in which `locations` gives the rootless places. Nobody listens there."""
    state = state_directory()
    return {"ENFORCER_STATE_DIR": state, "ENFORCER_SOCKET": f"{state}/control.sock"}


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        pass
    return True
