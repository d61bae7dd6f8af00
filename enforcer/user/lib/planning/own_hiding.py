"""Finds what the user's own profiles hide. A run gets no copy of it either.

The shipped profile hides some settings too, but only for the secrets in them, which a copy lacks.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from enforcer.user.lib.planning import hide_search, profile_files
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.view_additions import absolute_patterns


def hidden_by_user(hide: Sequence[str], dirs: LaunchDirs) -> set[str]:
    """`hide` is that of all the profiles. Nothing in the project is copied, so it is left out."""
    own = Counter(hide) - Counter(_shipped())
    patterns = {*absolute_patterns((p for p in own if p.startswith(("/", "~/"))), dirs)}
    # A run may have narrowed the project, and what was hidden stays hidden.
    for base in {*dirs.other_bases} - {dirs.base}:
        patterns.update(absolute_patterns(own, dirs._replace(project=base)))
    return hide_search.search(patterns, dirs).paths if patterns else set()


@cache
def _shipped() -> list[str]:
    default = profile_files.ProfileFile(
        "default", f"{profile_files.SHIPPED}/default.toml", "shipped"
    )
    return profile_files.load(default).profile.view.hide
