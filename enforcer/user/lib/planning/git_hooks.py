"""Stands in for the hooks that a run lacks. Git would skip them, and commit unchecked."""

import os
import shlex
from collections.abc import Mapping

from enforcer.user.lib.planning import git_paths
from enforcer.user.lib.planning.git_sources import COPIES

# It precedes a commit, a merge and a cherry-pick, even with --no-verify.
BEFORE_ANY_COMMIT = "prepare-commit-msg"


class StandIns:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add(self, directory: str, failures: Mapping[str, str], spelled: str = "") -> str:
        """Returns a directory in which these hooks fail with their message, and the others run.

        `spelled` is the setting that names `directory`. A relative one differs in each worktree.
        """
        commands = {}
        for name in map(os.path.basename, git_paths.hooks_in(directory)):
            hook = os.path.join(".", spelled or directory, name)
            commands[name] = f'exec {shlex.quote(hook)} "$@"'
        for name, message in failures.items():
            commands[name] = f"printf 'enforcer: %s\\n' {shlex.quote(message)} >&2; exit 1"
        place = f"{COPIES}/hooks-{len(self.files)}"
        for name, command in commands.items():
            self.files[f"{place}/{name}"] = os.fsencode(f"#!/bin/sh\n{command}\n")
        return place
