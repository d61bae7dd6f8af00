"""The gateway's process. It reads the launch as the user, and keeps the secrets in it."""

import codecs
import contextlib
import os
import resource
import select
import signal
from collections.abc import Sequence

import uvloop
from pydantic import ValidationError

from enforcer.config import mcp
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import LOADED_ON_FIRST_USE, credential_scopes
from enforcer.preload import shelve
from enforcer.protocol import messages
from enforcer.protocol.plan import Launch, Plan
from enforcer.protocol.trust_stores import JAVA_RECIPE, completed
from enforcer.protocol.wire import Channel, ChannelClosed
from enforcer.user.gateway.certificates import Authority
from enforcer.user.gateway.credentials import Credentials
from enforcer.user.gateway.dialling import Dialler
from enforcer.user.gateway.needless import Needless
from enforcer.user.gateway.proxy import Proxies
from enforcer.user.gateway.service import Service
from enforcer.user.gateway.trust import Trust
from enforcer.user.gateway.web import Web
from enforcer.user.lib.planning.launch import prepare
from enforcer.user.lib.writelog import store as writelog
from enforcer.user.planner.live import Fitter
from enforcer.user.planner.sandbox_env import outfit


def warm_up() -> None:
    """Do once, before forking, what every run would otherwise do for itself.

    This authority is thrown away. OpenSSL reseeds after a fork, so each run's key is its own.
    """
    completed(JAVA_RECIPE + Authority().certificate)
    codecs.lookup("idna")
    shelve(*LOADED_ON_FIRST_USE)


def main(monitor: Channel, launch: Channel, forbidden: Sequence[str]) -> None:
    with contextlib.suppress(ChannelClosed):
        try:
            real = [os.path.realpath(path) for path in forbidden]
            plan, web, fitter = _set_up(_receive(launch), real)
            fitter.begin(plan)
        except EnforcerError as error:
            messages.send(monitor, messages.Failed(message=str(error)))
            return
        messages.send(monitor, plan)
        del plan
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # splice has no MSG_NOSIGNAL
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        uvloop.run(_serve(monitor, web, fitter))


def _receive(launch: Channel) -> Launch:
    try:
        return Launch.model_validate(launch.receive())
    except (ValidationError, ChannelClosed):
        # Not the error's own text, which would quote the environment.
        raise EnforcerError("cannot read the launch; is the daemon of another version?") from None
    finally:
        launch.close()


def _set_up(launch: Launch, forbidden: Sequence[str]) -> tuple[Plan, Web, Fitter]:
    writelog.tidy()
    prepared = prepare(launch, forbidden)
    dialler = Dialler(launch.connect_to, Proxies(launch.environment), forbidden)
    scopes = credential_scopes(prepared.schemas)
    home, servers = prepared.plan.home, mcp.credentials(prepared.profile.mcp)
    credentials = Credentials(launch, home, scopes, forbidden, prepared.accounts, servers)
    trust = Trust(launch.upstream_ca and os.path.join(launch.cwd, launch.upstream_ca))
    authority = Authority()
    plan = outfit(prepared, credentials, trust, authority.certificate)
    web = Web(prepared.schemas, dialler, credentials, trust, authority, asks=plan.ask)
    web.needless = Needless(prepared.profile.agents)
    if prepared.profile.mcp:
        from enforcer.user.gateway.mcp import hub  # only runs with servers pay for it

        plan = hub.attach(launch, prepared.profile, plan, web, forbidden, prepared.hiding)
    return plan, web, Fitter(launch, prepared, forbidden)


async def _serve(monitor: Channel, web: Web, fitter: Fitter) -> None:
    # The monitor kills us as soon as the socket closes, so this copy keeps it open for the log.
    with monitor.socket.dup() as held:
        await Service(monitor, web, fitter).closed
        hang_up = select.poll()
        hang_up.register(held, select.POLLRDHUP)
        # If it is we who gave up, the run may still be writing. The monitor then notes its end.
        if hang_up.poll(0):
            fitter.end()
