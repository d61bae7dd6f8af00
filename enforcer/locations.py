"""Where the daemon and its state are found."""

import os

# Inside a run, the monitor answers `enforcer lease` here.
RUN_SOCKET = "/run/enforcer/run.sock"


def control_socket() -> str:
    return os.path.abspath(os.environ.get("ENFORCER_SOCKET") or "/run/enforcer/control.sock")


def run_sockets() -> str:
    return control_socket() + ".runs"


def state_directory() -> str:
    return os.path.abspath(os.environ.get("ENFORCER_STATE_DIR") or "/var/lib/enforcer")


def own_paths() -> list[str]:
    """This launcher's own. The planner adds the other mode's."""
    return [os.path.realpath(path) for path in (state_directory(), control_socket(), run_sockets())]
