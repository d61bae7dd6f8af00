"""The planner's process. It reads the launch as the user, and then serves monitor and gateway."""

import codecs
import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from pydantic import ValidationError

from enforcer.config import mcp
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import credential_scopes, of_profiles
from enforcer.policy.ceiling import Ceiling
from enforcer.preload import shelve
from enforcer.protocol import messages
from enforcer.protocol.gateway import MAX_MESSAGE, PROXY_VARIABLES, Hello, Setup
from enforcer.protocol.plan import Launch, Plan
from enforcer.protocol.planner import TO_PLANNER, Begin, Resolve, Survey, TakeCredential
from enforcer.protocol.startup import PlannerStart
from enforcer.protocol.trust_stores import JAVA_RECIPE, completed
from enforcer.protocol.wire import LARGE, Channel, ChannelClosed
from enforcer.user.lib.planning import launch as planning
from enforcer.user.lib.planning import own_files
from enforcer.user.lib.planning.environment import flag_notices
from enforcer.user.lib.planning.launch_dirs import home_as_given
from enforcer.user.lib.writelog import store as writelog
from enforcer.user.planner import histories, processes
from enforcer.user.planner.credential_sources import SourceReader
from enforcer.user.planner.credentials import Credentials
from enforcer.user.planner.gateway_api import GatewayApi
from enforcer.user.planner.host_network import HostNetwork
from enforcer.user.planner.live_credentials import LiveCredentials
from enforcer.user.planner.live_grants import LiveGrants
from enforcer.user.planner.mcp import McpServers
from enforcer.user.planner.own_indexes import OwnIndexFinder
from enforcer.user.planner.routes import parse_routes
from enforcer.user.planner.sandbox_env import complete_plan
from enforcer.user.planner.trust_stores import read_upstream_ca

_LINGER_SECONDS = 0.1


class _Planned(NamedTuple):
    plan: Plan
    setup: Setup
    grants: LiveGrants
    added: LiveCredentials
    api: GatewayApi
    serve_histories: Callable[[Channel], None]


def warm_up() -> None:
    """Do once, before forking, what every run would otherwise do for itself."""
    planning.warm_up()
    completed(JAVA_RECIPE)  # for whoever builds the sandbox
    for name in ("idna", "punycode", "utf-8-sig"):
        codecs.lookup(name)
    shelve("idna.uts46data")


def main(start: PlannerStart) -> None:
    """Threads may be left waiting, so the caller must end the process with `os._exit`."""
    monitor, lookups, gateway, launch = start
    gateway.limit, monitor.limit, launch.limit = MAX_MESSAGE, LARGE, LARGE
    with contextlib.suppress(ChannelClosed):
        try:
            ceiling = _receive_ceiling(monitor)
            plan, setup, grants, added, api, serve_histories = _plan(
                _receive_launch(launch), gateway, ceiling
            )
        except EnforcerError as error:
            messages.send(monitor, messages.Failed(message=str(error)))
            return
        messages.send(monitor, plan)
        threading.Thread(target=processes.serve, args=[lookups], daemon=True).start()
        gateway.send(setup.model_dump(by_alias=True))
        if plan.histories:
            serve_histories(monitor)
        del plan, setup
        _serve(monitor, grants, added, api)
        # Freeing our memory and the gateway's would slow the run's end. The launcher kills us next.
        with contextlib.suppress(OSError):
            monitor.socket.shutdown(socket.SHUT_RDWR)
        time.sleep(_LINGER_SECONDS)


def _receive_ceiling(monitor: Channel) -> Ceiling | None:
    """None only where the monitor says that the administrator has set none."""
    try:
        entries = Begin.model_validate(monitor.receive()).ceiling
    except ValidationError:
        raise EnforcerError("the planner was not told the administrator's ceiling") from None
    return None if entries is None else Ceiling(entries, os.getuid())


def _receive_launch(launch: Channel) -> Launch:
    try:
        return Launch.model_validate(launch.receive())
    except (ValidationError, ChannelClosed):
        # Not the error's own text, which would quote the environment.
        raise EnforcerError("cannot read the launch; is the daemon of another version?") from None
    finally:
        launch.close()


def _plan(launch: Launch, gateway: Channel, ceiling: Ceiling | None) -> _Planned:
    forbidden = own_files.forbidden(launch.environment)
    writelog.use_home(home_as_given(launch.environment))
    for state in writelog.kept_logs():
        writelog.tidy(state)
    prepared = planning.prepare(launch, forbidden, ceiling)
    profile, routes = prepared.profile, parse_routes(launch.connect_to)
    scopes = credential_scopes(prepared.schemas)
    of_servers = mcp.credentials(prepared.roster.servers)
    reader = SourceReader(launch.environment, prepared.hiding.dirs, scopes, forbidden)
    credentials = Credentials(launch, reader, prepared.accounts, of_servers, profile.credentials)
    credentials.keep_out(prepared.roster.secrets, prepared.roster.secret_files)
    upstream_ca = ""
    if launch.upstream_ca:
        upstream_ca = read_upstream_ca(os.path.join(launch.cwd, launch.upstream_ca))
    # The gateway has made its authority meanwhile, and has read nothing hostile yet.
    authority = Hello.model_validate(gateway.receive()).certificate
    plan = complete_plan(prepared, credentials, (upstream_ca + authority).encode())
    plan.notices.extend(credentials.notices)
    plan.notices.extend(flag_notices(launch.variables, launch.environment, plan.environment))
    servers = McpServers(launch, prepared, plan, forbidden) if prepared.roster.servers else None
    if servers:
        plan = servers.extended_plan()
    network = HostNetwork(profile.agents, forbidden)
    setup = Setup(
        schemas=of_profiles(prepared.schemas),
        secrets=credentials.for_gateway(),
        routes=routes,
        private_domains=profile.network.private_domains,
        proxy_variables={k: v for k, v in launch.environment.items() if k in PROXY_VARIABLES},
        upstream_ca=upstream_ca,
        ask=plan.ask,
        forbidden=forbidden,
        optional_endpoints=[endpoint for endpoint, _ in network.optional],
        servers=servers.for_gateway if servers else {},
        server_operations=plan.operations if servers else [],
    )
    grants = LiveGrants(launch, prepared, network, forbidden)
    grants.begin(plan)
    indexes = OwnIndexFinder(launch.environment, prepared.hiding.dirs.untrusted_root)
    logins = {**credentials.logins, **(servers.logins if servers else {})}
    added = LiveCredentials(credentials, reader, plan, prepared.hiding)
    api = GatewayApi(gateway, network, logins, credentials.issuers, servers, indexes, added)
    serve_histories = partial(histories.serve, prepared.imports, credentials)
    return _Planned(plan, setup, grants, added, api, serve_histories)


def _serve(monitor: Channel, grants: LiveGrants, added: LiveCredentials, api: GatewayApi) -> None:
    """Until the monitor half-closes its channel, or the gateway sends what it never should."""
    sending, gave_up = threading.Lock(), threading.Event()

    def serve_gateway() -> None:
        try:
            api.serve()
        except ChannelClosed:
            api.hang_up()  # the monitor ends the run when the gateway is gone
        except Exception:
            gave_up.set()
            monitor.socket.shutdown(socket.SHUT_RDWR)

    def answer(request: Resolve | Survey | TakeCredential, descriptor: int | None) -> None:
        reply = (
            added.take(request, descriptor)
            if isinstance(request, TakeCredential)
            else grants.answer(request)
        )
        with sending, contextlib.suppress(ChannelClosed):
            messages.send(monitor, reply)

    threading.Thread(target=serve_gateway, daemon=True).start()
    threads = ThreadPoolExecutor()  # one slow file system must not hold up other requests
    with contextlib.suppress(ChannelClosed):
        while True:
            request = TO_PLANNER.validate_python(monitor.receive())
            has_socket = isinstance(request, TakeCredential) and request.login is None
            threads.submit(answer, request, monitor.take_descriptor() if has_socket else None)
    api.finish_logins()
    hang_up = select.poll()
    hang_up.register(monitor, select.POLLRDHUP)
    # If it is we who gave up, the run may still be writing. The monitor then notes its end.
    if hang_up.poll(0) and not gave_up.is_set():
        grants.end()
