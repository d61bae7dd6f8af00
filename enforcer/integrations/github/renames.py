"""Follows a repository that was renamed or transferred after its name was written in a grant.

A grant is for whatever GitHub takes its name to mean. So the gateway asks GitHub about granted
names, and never about one that only the run has given. It remembers no move, because an old name
may be given to a new repository.
"""

import time
from collections.abc import Awaitable, Callable

from enforcer.authority.kinds.git import is_repository_path, site_of
from enforcer.authority.operations import Effect
from enforcer.integrations.github.site import LOOKUP, Site, path_in
from enforcer.protocol.http import Reading, Ungranted

MAX_ASKED = 8  # of the latest grants
_QUIET_SECONDS = 60


class Renames:
    def __init__(self) -> None:
        # Requests for other repositories must not use up the user's rate limit with look-ups.
        self._unmoved_until: dict[tuple[str, str], float] = {}

    async def follow(self, site: Site, read: Callable[[Site], Awaitable[Reading]]) -> Reading:
        """Reads the request again with the granted names, if only that lets it through."""
        covering = site.call.granted.covering
        try:
            reading = await read(site)
        except Ungranted as lack:
            if not await self._find_granted_name(site, lack.effect):
                raise
            return await read(site)
        for effect in reading.effects:
            if not (covering(effect) or await self._find_granted_name(site, effect)):
                return reading
        if not site.old_names:
            return reading
        second = await read(site)
        return second if all(map(covering, second.effects)) else reading

    async def _find_granted_name(self, site: Site, effect: Effect) -> bool:
        """Whether the effect's repository is granted by an old name. The site is then told it."""
        current, now = path_in(next(iter(effect.fields.values()))), time.monotonic()
        unmoved = self._unmoved_until = {k: t for k, t in self._unmoved_until.items() if t > now}
        is_from_github = site.was_asked  # such a name may be of a move that has just happened
        for path in reversed(_candidates(site, effect.operation, current)[-MAX_ASKED:]):
            if (site.name, path) in unmoved and not is_from_github:
                continue
            if not (number := await site.moved_to(path)):
                unmoved[site.name, path] = now + _QUIET_SECONDS
                continue
            unmoved.pop((site.name, path), None)
            if (await site.path_of(number)).lower() == current:
                site.old_names[current] = path
                return True
        return False


def _candidates(site: Site, operation: str, current: str) -> list[str]:
    granted = site.call.granted
    given = {
        next(iter(grant.patterns.values()))
        for each in granted.operations
        for grant in granted.of(each)
        if grant.parent is None
    }
    return [
        path
        for name in dict.fromkeys(granted.destinations(LOOKUP, operation))
        if site_of(name) == site.name and is_repository_path(path := path_in(name))
        if path != current and "/" in path
        # Under `org/*`, a run could pick a name for its delegate that now leads to a stranger.
        if name in given or path.partition("/")[0] == current.partition("/")[0]
    ]
