"""What all of a run's connections share."""

import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, lru_cache

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.endpoint import canonical_host
from enforcer.authority.state import Grant
from enforcer.config.agent_logins import claims_in
from enforcer.config.agent_settings import Document
from enforcer.integrations.common.reader import scheme_among
from enforcer.integrations.registry import all_schemas, credential_scopes
from enforcer.integrations.router import interpreter
from enforcer.ip_addresses import is_loopback
from enforcer.protocol.gateway import Setup
from enforcer.protocol.http import Interpreter
from enforcer.user.gateway.certificates import CertificateAuthority
from enforcer.user.gateway.credentials import Credentials
from enforcer.user.gateway.dialling import Dialler
from enforcer.user.gateway.issued_credentials import IssuedCredentials
from enforcer.user.gateway.monitor_client import Actor
from enforcer.user.gateway.peers import Peer
from enforcer.user.gateway.planner_client import PlannerClient
from enforcer.user.gateway.proxy import Proxies
from enforcer.user.gateway.requests import Site, mismatch
from enforcer.user.gateway.upstream_tls import UpstreamTls

_LOCALHOST = ("127.0.0.1", "[::1]")
_KEPT_CERTIFICATES = 64


class Context:
    def __init__(
        self,
        setup: Setup,
        planner: PlannerClient,
        authority: CertificateAuthority,
        system_roots: bytes,
        forbidden: Sequence[str],
    ) -> None:
        schemas = all_schemas(setup.schemas)
        self.planner = planner
        self.forbidden = forbidden
        self.optional_endpoints = frozenset(setup.optional_endpoints)
        self.dialler = Dialler(
            setup.routes,
            Proxies(setup.proxy_variables),
            planner.look_up,
            private_domains=setup.private_domains,
        )
        self.credentials = Credentials(setup.secrets, credential_scopes(schemas), planner)
        self.issued = IssuedCredentials(setup.secrets.issued, planner)
        self.upstream_tls = UpstreamTls(system_roots + setup.upstream_ca.encode())
        self.mcp: Callable[[socket.socket, Actor], Awaitable[None]] | None = None
        self.secret_headers = frozenset(
            schema.credential.header.lower().replace("_", "-").encode()
            for schema in schemas
            if schema.credential
        )
        self._schemas = schemas
        self._asks = setup.ask
        self._authority = authority
        self._server_context = lru_cache(_KEPT_CERTIFICATES)(self._new_context)

    @cached_property
    def interpreter(self) -> Interpreter:
        return interpreter(self._schemas, asks=self._asks, claims_of=self._claims_of)

    def site(self, host: str, port: int, grants: Sequence[Grant]) -> Site | None:
        """None, unless these grants have requests to the endpoint judged one by one."""
        hosts = _spellings(host)
        schemes = (self.interpreter.describes(each, port, grants) for each in hosts)
        scheme = next(filter(None, schemes), None)
        return Site(scheme, hosts, port) if scheme else None

    async def index_site(self, host: str, port: int, pid: int | None) -> Site | None:
        """A package client is heard out even with no grant, so that its refusal can name one."""
        if not (own := await self.planner.own_indexes(pid)):
            return None
        hosts = _spellings(host)
        schemes = [scheme_among(own.urls, each, port) for each in hosts]
        usual = "https" if port == 443 and not is_loopback(host) else None
        scheme = next(filter(None, schemes), usual)
        return Site(scheme, hosts, port) if scheme else None

    def server_tls(self, site: Site) -> ssl.SSLContext | None:
        return self._server_context(site.hosts) if site.scheme == "https" else None

    async def _claims_of(self, scope: str) -> Document:
        return claims_in((await self.credentials.secret(scope) or b"").decode(errors="replace"))

    def _new_context(self, hosts: tuple[str, ...]) -> ssl.SSLContext:
        tls = self._authority.context(hosts)
        tls.sni_callback = _note_server_name
        return tls


def named_in_handshake(peer: Peer, site: Site) -> Site:
    """Narrowed to the server name that the client asked for, if any. Raises Unreadable."""
    asked = getattr(peer.tls, "server_name", None)
    if asked is None:
        return site
    if asked in site.hosts:
        return site._replace(hosts=(asked,))
    try:
        host = canonical_host(asked)
    except Malformed:
        host = ""
    if host not in site.hosts:
        raise mismatch("the TLS handshake", asked, site)
    return site._replace(hosts=(host,))


def _spellings(host: str) -> tuple[str, ...]:
    """Nothing tells whether a process that dials the loopback meant `localhost`."""
    return (host, "localhost") if host in _LOCALHOST else (host,)


def _note_server_name(tls: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
    vars(tls)["server_name"] = name
