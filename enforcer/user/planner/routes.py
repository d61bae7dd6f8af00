"""Reads `--connect-to`."""

from collections.abc import Iterable

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.endpoint import canonical_host, port_number
from enforcer.authority.selections import NOWHERE
from enforcer.errors import EnforcerError
from enforcer.protocol.gateway import Routes
from enforcer.text import quoted


def parse_routes(flags: Iterable[str]) -> Routes:
    routes: Routes = {}
    for flag in flags:
        sides = [side.strip() for side in flag.split("=")]
        try:
            if len(sides) != 2 or any(side.startswith(("/", ".", "~")) for side in sides):
                raise Malformed("write HOST:PORT=ADDRESS:PORT")
            source, target = (KINDS["endpoint"].pattern(side, NOWHERE) for side in sides)
            port_number(source.rpartition(":")[2])  # one port, not a range
            host, _, port = target.rpartition(":")
            route = canonical_host(host), port_number(port)
            if routes.setdefault(source, route) != route:
                raise Malformed(f"{source} already leads somewhere else")
        except Malformed as error:
            raise EnforcerError(f"--connect-to {quoted(flag)}: {error}") from error
    return routes
