"""When a user's runs are rootless, and where those keep their state."""

import os

from enforcer import locations

_SERVICE_STATE = "ENFORCER_SERVICE_STATE_DIR"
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


def is_this_run() -> bool:
    """For the processes that a launcher starts."""
    return _SERVICE_STATE in os.environ


def state_directory(home: str | None = None) -> str:
    """No variable moves it, not even XDG_STATE_HOME: every run must know it, to keep out of it."""
    return os.path.abspath(f"{home or os.path.expanduser('~')}/.local/state/enforcer")


def service_state_directory() -> str:
    """Also that of `sudo enforcer run`. In a rootless run, `locations` gives the user's instead."""
    return os.environ.get(_SERVICE_STATE) or locations.state_directory()


def state_directories(home: str | None = None) -> list[str]:
    """Where the caller's runs may be, the service's first. Root trusts no user's directory."""
    own = filter(_may_be_ours, [state_directory(home)] if os.getuid() else [])
    return list(dict.fromkeys(map(os.path.realpath, [service_state_directory(), *own])))


def is_state_directory(path: str | os.PathLike[str]) -> bool:
    return os.getuid() != 0 and os.path.realpath(path) == os.path.realpath(state_directory())


def control_socket() -> str:
    """Nobody listens there. The runs' own sockets lie beside it."""
    return f"{state_directory()}/control.sock"


def settings() -> dict[str, str]:
    """The environment in which `locations` gives the rootless places."""
    return {
        "ENFORCER_STATE_DIR": state_directory(),
        "ENFORCER_SOCKET": control_socket(),
        _SERVICE_STATE: service_state_directory(),
    }


def _may_be_ours(directory: str) -> bool:
    """HOME may still name another user's, as after `su`."""
    try:
        return os.stat(directory).st_uid == os.getuid()
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        pass
    return True
