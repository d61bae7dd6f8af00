"""A profile's `[network]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.endpoint import canonical_host
from enforcer.config.values import Section
from enforcer.ip_addresses import literal
from enforcer.text import quoted


def _check_domain(text: str) -> str:
    """`*.corp.example` and `.corp.example` are how other tools spell the same."""
    try:
        domain = canonical_host(text.strip().removeprefix("*.").removeprefix("."))
    except Malformed:
        domain = ""
    if not domain or literal(domain):
        raise ValueError(f"{quoted(text)} is not a domain, such as 'corp.example'")
    return domain


class NetworkSection(Section):
    private_domains: list[Annotated[str, AfterValidator(_check_domain)]] = Field(
        default=[], max_length=256
    )
