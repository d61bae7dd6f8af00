"""Warns of a filter that git may have skipped, in a repository that the launch did not find."""

import os
import re
from collections.abc import Iterator

from enforcer.protocol.findings import Finding
from enforcer.text import quoted
from enforcer.user.lib.closing.audit import RunChanges
from enforcer.user.lib.guard import checkouts, gitfiles
from enforcer.user.lib.guard.guard import GuardPolicy

_KEY = re.compile(r"filter\.(.+)\.(clean|smudge|process|required)", re.DOTALL)


def findings(changes: RunChanges, policy: GuardPolicy) -> Iterator[Finding]:
    others = [each for each in changes.repositories if each.base != policy.project]
    found = {policy.project, *checkouts.nested(policy.project)} if others and policy.project else ()
    # A worktree shares its settings.
    checked = {each.common for each in changes.repositories if each.base in found}
    for own, base, common in others:
        if common in checked or base == own:
            continue
        directory, _ = gitfiles.git(f"--git-dir={own}", "rev-parse", "--absolute-git-dir")
        index = os.fsdecode(directory).removesuffix("\n") + "/index"
        if index not in changes.paths:
            continue
        asked = f"--git-dir={own}", "config", "-z", "--name-only", "--get-regexp", r"^filter\."
        printed, _ = gitfiles.git(*asked, home=policy.home)
        keys = [key for key in map(_KEY.fullmatch, os.fsdecode(printed).split("\0")) if key]
        optional = {key[1] for key in keys} - {key[1] for key in keys if key[2] == "required"}
        for name in sorted(optional)[:1]:
            reason = (
                f"if the run lacked the filter {quoted(name)}, git left files unfiltered; "
                f"to have it fail instead, set {quoted(f'filter.{name}.required')} there"
            )
            yield Finding("flagged", index, reason, affects_commit=True)
