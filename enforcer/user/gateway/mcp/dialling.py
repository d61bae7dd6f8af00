"""Connects to a remote MCP server or to its OAuth issuer."""

from enforcer.authority.kinds.web import split_url
from enforcer.protocol.http import Request
from enforcer.user.gateway.context import Context
from enforcer.user.gateway.dialling import DestinationRefused
from enforcer.user.gateway.mcp.rpc import ServerLost, Unavailable
from enforcer.user.gateway.monitor_client import Actor
from enforcer.user.gateway.upstreams import Upstream


def request_to(url: str, method: str) -> Request:
    address, _, query = url.partition("?")
    scheme, host, port, path = split_url(address)
    return Request(scheme, host, port, method, path, query, [])


def require_encryption(url: str, context: Context) -> None:
    target = request_to(url, "POST")
    if target.scheme == "http" and not context.dialler.is_direct(target.host, target.port):
        raise Unavailable(
            "a credential is not sent over plain HTTP; give the server an https:// url"
        )


async def connect(target: Request, context: Context, actor: Actor) -> Upstream:
    """Raises ServerLost."""
    try:
        return await Upstream.open(
            target, context.dialler, context.upstream_tls, actor.has_connect_grant
        )
    except DestinationRefused as refused:
        raise ServerLost(f"{refused.denial.cause}; {refused.denial.remedy}") from refused
    except OSError as error:
        raise ServerLost(f"cannot reach {target.host}: {error.strerror or error}") from error
