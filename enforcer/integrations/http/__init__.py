"""Plain `http`: what a request is read as when no other integration has a grant for it."""

from collections.abc import Sequence
from pathlib import Path

from enforcer.authority.kinds.web import DEFAULT_PORTS, is_any_site, join_url, sites_over
from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import GrantIndex, HttpCall, scheme_among
from enforcer.protocol.http import Reading, Unreadable

# It has no reader of its own. The router calls the functions below as a last resort.
INTEGRATION = Integration(name="http", operations=Path(__file__).with_name("operations.toml"))


def scheme(host: str, port: int, granted: GrantIndex) -> str | None:
    urls = list(granted.destinations("http"))
    named = [url for url in urls if "*" not in url]
    if (found := scheme_among(named, host, port)) or len(named) == len(urls):
        return found
    # A grant of every site is no finer than `connect`, so it leaves that one's endpoints unread.
    is_opaque = granted.covering(Effect("connect", {"endpoint": f"{host}:{port}"}))
    for each in DEFAULT_PORTS:
        for pattern in sites_over(join_url(each, host, port, "/")):
            if pattern in urls and not (is_opaque and is_any_site(pattern)):
                return each
    return None


def if_private(
    call: HttpCall, covering: list[Grant], refused: Sequence[Reading | Unreadable]
) -> Reading | None:
    """The operation with a credential that a request also is, if only an open network allows it."""
    is_open = all(is_any_site(grant.patterns["url"]) for grant in covering)
    if not is_open or call.request.method not in ("GET", "HEAD"):  # others cannot be sent again
        return None
    return next((each for each in refused if isinstance(each, Reading) and each.credential), None)


def effect_of(call: HttpCall) -> Effect:
    return Effect("http", {"url": call.url, "method": call.request.method})
