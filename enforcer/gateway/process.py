"""The gateway's process. It reads the launch as the user, and keeps the secrets in it."""

import contextlib
import resource
import signal
from collections.abc import Sequence

import uvloop
from pydantic import ValidationError

from enforcer.config.planner import prepare
from enforcer.daemon import protocol
from enforcer.daemon.launch import Launch
from enforcer.errors import EnforcerError
from enforcer.gateway.dialling import Dialler
from enforcer.gateway.proxy import Proxies
from enforcer.gateway.service import Service
from enforcer.wire import Channel, ChannelClosed


def warm_up() -> None:
    """Do once, before forking, what every run would otherwise do for itself."""


def main(monitor: Channel, launch: Channel, forbidden: Sequence[str]) -> None:
    with contextlib.suppress(ChannelClosed):
        try:
            request = _receive(launch)
            plan = prepare(request, forbidden).plan
            dialler = Dialler(request.connect_to, Proxies(request.environment), forbidden)
        except EnforcerError as error:
            protocol.send(monitor, protocol.Failed(message=str(error)))
            return
        protocol.send(monitor, plan)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # splice has no MSG_NOSIGNAL
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        uvloop.run(_serve(monitor, dialler))


def _receive(launch: Channel) -> Launch:
    try:
        return Launch.model_validate(launch.receive())
    except (ValidationError, ChannelClosed):
        # Not the error's own text, which would quote the environment.
        raise EnforcerError(
            "the launch cannot be read; is the daemon of another version?"
        ) from None
    finally:
        launch.close()


async def _serve(monitor: Channel, dialler: Dialler) -> None:
    await Service(monitor, dialler).closed
