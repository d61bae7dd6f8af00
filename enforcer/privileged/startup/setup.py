"""What a root process does once, before it serves runs."""

import importlib
import os

from enforcer import locations, logs
from enforcer.admin import policy
from enforcer.errors import EnforcerError
from enforcer.journal import store
from enforcer.preload import shelve
from enforcer.privileged.launcher import systemd
from enforcer.privileged.sandbox import network
from enforcer.seccomp import filters
from enforcer.user.gateway import process as gateway
from enforcer.user.planner import process as planner

_IMPORTED_ON_FIRST_USE = ("encodings.idna", "encodings.punycode")


def prepare(log_level: int) -> None:
    if os.geteuid() != 0:
        raise EnforcerError("the daemon needs root: start it with sudo")
    # Relative settings are resolved while the working directory is still the caller's.
    os.environ["ENFORCER_SOCKET"] = locations.control_socket()
    os.environ["ENFORCER_STATE_DIR"] = os.path.realpath(locations.state_directory())
    os.environ["ENFORCER_CONFIG_DIR"] = os.path.dirname(policy.path())
    os.chdir("/")
    os.umask(0o022)
    logs.configure(log_level)
    store.ensure_key(locations.state_directory())
    filters.for_sandbox()
    network.requests()
    planner.warm_up()
    gateway.warm_up()


def load_ahead() -> None:
    """After an upgrade, a late import would bring new code into a live run's old process."""
    for name in _IMPORTED_ON_FIRST_USE:
        importlib.import_module(name)
    shelve("idna.uts46data")
    if systemd.is_our_parent():
        importlib.import_module("enforcer.privileged.launcher.scopes")
