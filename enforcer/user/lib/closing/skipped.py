"""Warns of a filter or a hook that git may have skipped, where the launch did not check."""

import os
import re
from collections.abc import Iterator

from enforcer.paths import is_within
from enforcer.protocol.findings import Finding
from enforcer.text import quoted
from enforcer.user.lib.closing.audit import Repository, RunChanges
from enforcer.user.lib.guard import gitfiles
from enforcer.user.lib.guard.guard import GuardPolicy

_KEY = re.compile(r"filter\.(.+)\.(clean|smudge|process|required)", re.DOTALL)


def findings(changes: RunChanges, policy: GuardPolicy) -> Iterator[Finding]:
    others = [each for each in changes.repositories if each.base != policy.project]
    found = {policy.project, *policy.checkouts}
    # A worktree shares its settings.
    checked = {each.common for each in changes.repositories if each.base in found}
    for repository in others:
        if repository.common not in checked and repository.base != repository.own:
            yield from _filters(changes, policy, repository)
            yield from _hooks(changes, policy, repository)


def _filters(changes: RunChanges, policy: GuardPolicy, repository: Repository) -> Iterator[Finding]:
    option = f"--git-dir={repository.own}"
    directory, _ = gitfiles.git(option, "rev-parse", "--absolute-git-dir")
    index = os.fsdecode(directory).removesuffix("\n") + "/index"
    if index not in changes.paths:
        return
    asked = option, "config", "-z", "--name-only", "--get-regexp", r"^filter\."
    printed, _ = gitfiles.git(*asked, home=policy.home)
    keys = [key for key in map(_KEY.fullmatch, os.fsdecode(printed).split("\0")) if key]
    optional = {key[1] for key in keys} - {key[1] for key in keys if key[2] == "required"}
    for name in sorted(optional)[:1]:
        reason = (
            f"if the run lacked the filter {quoted(name)}, git left files unfiltered; "
            f"to have it fail instead, set {quoted(f'filter.{name}.required')} there"
        )
        yield Finding("flagged", index, reason, affects_commit=True)


def _hooks(changes: RunChanges, policy: GuardPolicy, repository: Repository) -> Iterator[Finding]:
    """Only the repository's own: the launch checks the global ones for every repository."""
    own, base, common = repository
    host = changes.host
    if not any(is_within(directory, f"{common}/refs") for directory in changes.directories):
        return
    asked = f"--git-dir={own}", "config", "-z", "--type=path", "core.hooksPath"
    printed, _ = gitfiles.git(*asked, home=policy.home)
    hooks = host.follow(base, os.fsdecode(printed).removesuffix("\0") or f"{common}/hooks").real
    for name in sorted(set(gitfiles.HOOKS).intersection(changes.entries(hooks))):
        real = host.follow(hooks, name).real
        is_shown = any(is_within(real, top) for top in (policy.project or base, base, common))
        if not is_shown and os.access(real, os.X_OK):
            reason = (
                f"if the run could not read the hook {quoted(real)}, git skipped it; "
                "to have that checked, start the run in this checkout"
            )
            yield Finding("flagged", base, reason, affects_commit=True)
            return
