"""With no service, a user namespace gives the capabilities that building a sandbox needs."""

import os

from enforcer.errors import EnforcerError
from enforcer.kernel import process, user_namespace
from enforcer.privileged.processes import spawn_peer
from enforcer.protocol.wire import Channel


def new_user_namespace() -> int:
    def make(launcher: Channel) -> None:
        try:
            user_namespace.enter()
            process.unshare(process.CLONE_NEWUTS)  # AppArmor can allow all but its use
        except OSError as error:
            raise EnforcerError(
                f"no service is installed, and you may not use a user namespace ({error.strerror})"
                "\n`enforcer doctor` says how to allow one, or see `sudo enforcer install`"
            ) from error
        launcher.send({}, [os.open("/proc/self/ns/user", os.O_RDONLY)])

    _, child = spawn_peer("enforcer-userns", None, make)
    with child.socket:
        if failure := child.receive():
            raise EnforcerError(failure["message"])
        return child.take_descriptor()
