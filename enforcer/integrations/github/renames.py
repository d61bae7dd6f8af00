"""Follows a repository that was renamed or transferred after its name was written in a grant.

A grant is for whatever GitHub takes its name to mean. So the gateway asks GitHub about granted
names, and never about one that only the run has given. It remembers no answer, because an old
name may be given to a new repository.
"""

from collections.abc import Awaitable, Callable

from enforcer.authority.kinds.git import is_repository_path, site_of
from enforcer.authority.operations import Effect
from enforcer.integrations.github.site import LOOKUP, Site, path_in
from enforcer.protocol.http import Reading, Ungranted

MAX_ASKED = 8  # of the latest grants


async def follow(site: Site, read: Callable[[Site], Awaitable[Reading]]) -> Reading:
    """Reads the request again with the granted names, if only that lets it through."""
    covering = site.call.granted.covering
    try:
        reading = await read(site)
    except Ungranted as lack:
        if not await _find_granted_name(site, lack.effect):
            raise
        return await read(site)
    for effect in reading.effects:
        if not (covering(effect) or await _find_granted_name(site, effect)):
            return reading
    if not site.old_names:
        return reading
    second = await read(site)
    return second if all(map(covering, second.effects)) else reading


async def _find_granted_name(site: Site, effect: Effect) -> bool:
    """Whether the effect's repository is granted by an old name, which the site is then told."""
    granted, current = site.call.granted, path_in(next(iter(effect.fields.values())))
    given = {
        next(iter(grant.patterns.values()))
        for operation in granted.operations
        for grant in granted.of(operation)
        if grant.parent is None
    }
    candidates = [
        path
        for name in dict.fromkeys(granted.destinations(effect.operation, LOOKUP))
        if site_of(name) == site.name and is_repository_path(path := path_in(name))
        if path != current and "/" in path
        # Under `org/*`, a run could pick a name for its delegate that now leads to a stranger.
        if name in given or path.partition("/")[0] == current.partition("/")[0]
    ]
    for path in reversed(candidates[-MAX_ASKED:]):
        number = await site.moved_to(path)
        if number and (await site.path_of(number)).lower() == current:
            site.old_names[current] = path
            return True
    return False
