"""Decides which of a name's addresses may be dialled."""

from collections.abc import Callable, Sequence
from ipaddress import ip_address

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.endpoint import ANY, patterns_over
from enforcer.authority.kinds.web import DEFAULT_PORTS, host_of, join_url
from enforcer.authority.state import Grant
from enforcer.ip_addresses import is_company_address, is_public
from enforcer.text import quoted


class DestinationRefused(Exception):
    """The grant covers the name, but not the place that it leads to."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(denial.cause)
        self.denial = denial


class AddressGuard:
    def __init__(self, private_domains: Sequence[str]) -> None:
        self._private_domains = tuple(f".{domain}" for domain in private_domains)
        self._open: set[str] = set()  # the patterns that leave the host to the run
        self._named: set[str] = set()  # the hosts and domains that the user wrote

    def note(self, grant: Grant) -> None:
        """Only the user's own grants count: a run chooses the words of a delegate's."""
        if grant.parent or grant.selectors or grant.operation == "listen":
            return
        destination = next(iter(grant.patterns.values()))
        # A URL, an endpoint, or a repository such as `git.example/org/proj`.
        host = host_of(destination) or destination.partition("/")[0].partition(":")[0]
        if host != ANY:
            self._named.add(host)
        elif grant.operation in ("connect", "http"):
            self._open.add(destination)

    def is_runs_choice(self, name: str, port: int) -> bool:
        """Whether only an open network covers the name, so that anyone may own it."""
        if not self._open or not self._named.isdisjoint(patterns_over(name)):
            return False
        return any(join_url(each, ANY, port, "/") in self._open for each in DEFAULT_PORTS) or any(
            KINDS["endpoint"].covers(pattern, f"{name}:{port}") for pattern in self._open
        )

    def allowed(
        self,
        name: str,
        port: int,
        found: list[str],
        has_connect_grant: Callable[[str], bool],
        named_by: str | None,
    ) -> list[str]:
        """Raises DestinationRefused if that leaves none."""
        # A server outside the company must not lead a download or an upload into it.
        is_companys = self._is_listed(name) and self._is_listed(named_by or name)
        # Under a name of its own choice, a run would reach a granted address and spend no use.
        may_borrow = not self.is_runs_choice(name, port)
        allowed = [
            address
            for address in found
            if _permits(address, is_companys)
            or (may_borrow and has_connect_grant(f"{address}:{port}"))
        ]
        if found and not allowed:
            raise _refusal(name, port, found[0], named_by)
        return allowed

    def require_all(self, name: str, port: int, found: list[str]) -> None:
        """For when somebody else picks the address. Raises DestinationRefused."""
        for address in found:
            if not _permits(address, self._is_listed(name)):
                raise _refusal(name, port, address)

    def _is_listed(self, name: str) -> bool:
        return f".{name}".endswith(self._private_domains)


def _permits(address: str, is_companys: bool) -> bool:
    parsed = ip_address(address.strip("[]"))
    return is_public(parsed) or (is_companys and is_company_address(parsed))


def _refusal(name: str, port: int, address: str, named_by: str | None = None) -> DestinationRefused:
    cause = f"{quoted(name)} leads to the private address {address}, which the user did not name"
    remedy = f"the user can allow it with --connect-to '{name}:{port}={address}:{port}'"
    if named_by:
        cause += f"; {quoted(named_by)} supplied that name"
    elif is_company_address(ip_address(address.strip("[]"))):
        remedy += ", or list its domain under network.private_domains in a profile"
    return DestinationRefused(Denial("private-address", cause, remedy))
