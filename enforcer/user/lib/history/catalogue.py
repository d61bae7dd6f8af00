"""Finds a project's conversations, on the host or in a kept history."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from enforcer.integrations.common.conversations import ConversationFormat, Header
from enforcer.paths import is_within
from enforcer.user.lib.history.tree import Tree

ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_HEADER_BYTES = 32 << 20  # a first prompt may hold images


class Scope(NamedTuple):
    cwd: str
    project: str | None  # None where the cwd is too wide to be one

    @property
    def base(self) -> str:
        return self.project or self.cwd

    def includes(self, directory: str) -> bool:
        if self.project is None:
            return directory == self.cwd
        return directory == os.path.normpath(directory) and is_within(directory, self.project)


class Conversation(NamedTuple):
    tree: Tree
    path: str
    modified: int  # in nanoseconds
    header: Header


def conversations(
    form: ConversationFormat, tree: Tree, scope: Scope, *, after: int = 0, among: int | None = None
) -> Iterator[Conversation]:
    """Newest first. `among` limits the search to so many of the latest files."""
    for modified, path in sorted(tree.dated(form.pattern(scope.base)), reverse=True)[:among]:
        if modified <= after:
            return
        try:
            header = form.header(tree, path, tree.first_records(path, _MAX_HEADER_BYTES))
        except OSError:
            continue  # nor could the agent read it
        if header and ID.fullmatch(header.id) and scope.includes(header.cwd):
            yield Conversation(tree, path, modified, header)
