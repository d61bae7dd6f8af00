"""Whether an undo would make tools obey content that a run was free to write."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from enforcer.paths import is_within
from enforcer.user.lib.guard import dry_run, gitfiles
from enforcer.user.lib.guard.content import Content
from enforcer.user.lib.guard.dry_run import Pending
from enforcer.user.lib.guard.guard import Guard
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.known import KnownContent
from enforcer.user.lib.writelog import lookup


def unreviewed(
    root: int, directory: Path, own: int, pending: Mapping[str, Pending]
) -> Iterator[str]:
    """Yields each such file. Raises OSError.

    `directory` is the run's undo directory, and `own` the user's state directory.
    """
    policy, then = dry_run.recorded_rules(root, directory)
    host, known = Host(root, may_open=lambda _: True), KnownContent(own, policy.base)
    now, log = Guard(policy, host), lookup.current()
    for path in dry_run.newly_obeyed(root, policy, pending):
        source = pending.get(path, path)
        if not isinstance(source, str) or is_within(source, str(directory)):
            # It comes back as that run found it. With no record, the user had named each file.
            link = source.target if isinstance(source, Content) else None
            if policy.home and not then.protection(path, link):
                yield path
        elif log.changed(source) and (content := host.content(source)):
            is_carried = path in pending and now.protection(source, content.target)
            if not (is_carried or known.has(path, content)):
                yield source
    # Under another name, an index was not checked when a run ended.
    for path, source in pending.items():
        is_moved = isinstance(source, str) and not is_within(source, str(directory))
        if is_moved and _is_git_index(path) and not _is_git_index(str(source)):
            yield str(source)


def _is_git_index(path: str) -> bool:
    return "/.git/" in path and gitfiles.is_index_or_packed_refs(os.path.basename(path))
