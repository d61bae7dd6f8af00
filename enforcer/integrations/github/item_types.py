"""Tells an issue from a pull request, where REST gives both the same path."""

import re
from typing import Any

from enforcer.authority.kinds import KINDS
from enforcer.integrations.common.patterns import Route
from enforcer.integrations.github.site import LOOKUP, Site

_Match = tuple[Route, dict[str, Any]]


async def of_its_type(site: Site, repository: str, matches: list[_Match]) -> list[_Match]:
    """With no grant in the repository, GitHub is not asked, and the first type is assumed."""
    typed = [(route, found) for route, found in matches if route.request.type]
    if not typed:
        return matches
    actual: str | None = typed[0][0].request.type
    granted = site.call.granted.destinations(LOOKUP, *(route.schema.name for route, _ in typed))
    if any(KINDS["repository"].covers(pattern, repository) for pattern in granted):
        if not re.fullmatch(r"[0-9]{1,18}", number := typed[0][1]["number"]):
            return [match for match in matches if match not in typed]
        actual = await site.type_of(repository, number)
    return [(route, found) for route, found in matches if route.request.type in (None, actual)]
