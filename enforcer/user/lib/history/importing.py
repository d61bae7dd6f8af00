"""Copies the user's own conversations and memory into the history that a run gets.

A conversation may hold whatever the agent read outside, so it comes in only when it is asked for.
"""

import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from enforcer.integrations.common.conversations import ConversationFormat, Place, Wanted
from enforcer.text import counted, quoted
from enforcer.user.lib.history import exporting
from enforcer.user.lib.history.catalogue import Conversation, Scope, conversations
from enforcer.user.lib.history.tree import Tree

MAX_CONVERSATIONS = 50
MAX_BYTES = 512 << 20
_MAX_BRANCHES = 100
_MAX_NOTES = 1000
_MAX_NOTE_BYTES = 1 << 20


class Importer:
    def __init__(
        self,
        form: ConversationFormat,
        host: Tree,
        kept: Tree,
        scope: Scope,
        blank: Callable[[bytes], bytes],
    ) -> None:
        """`blank` takes the run's credentials out of a file's content."""
        self._form = form
        self._host = host
        self._kept = kept
        self._scope = scope
        self._blank = blank
        self._copied = self._bytes = 0

    def copy_conversations(self, wanted: Wanted, ids: Sequence[str]) -> list[str]:
        """Returns notices for the user."""
        notices = []
        for number, each in enumerate(self._chosen(wanted, ids)):
            if number >= MAX_CONVERSATIONS or self._bytes > MAX_BYTES:
                notices.append(
                    f"only the latest {number} conversations from outside are in this run; "
                    f"for an older one, run `{self._form.resume_command} ID`"
                )
                break
            copied = self._copied
            try:
                name = self._copy(each, is_named=bool(ids))
            except OSError as error:
                cause = f"cannot bring the conversation {each.header.id} into this run"
                notices.append(f"{cause}: {error.strerror}")
                continue
            if name != each.header.id and (ids or self._copied > copied):
                notices.append(
                    f"the conversation {each.header.id} went on both outside and in a run; "
                    f"in runs, the one from outside is {name}"
                )
        if self._copied:
            notices.append(
                f"copied {counted(self._copied, 'conversation')} from outside into this project's "
                "history, where this run and later ones can read all that was said and read"
            )
        return notices

    def has_newer(self) -> bool:
        """Whether the latest conversation in this directory is one that was held outside."""
        latest, _ = max(self._kept.dated(self._form.pattern(self._scope.base)), default=(0, ""))
        # Any launch may ask this, so it must be quick.
        return any(self._here(after=latest, among=MAX_CONVERSATIONS))

    def copy_memory(self, repository: str) -> list[str]:
        """Follows the user's notes, and keeps the lines that runs added. Returns notices."""
        theirs = self._form.memory(self._host, self._scope.cwd, repository)
        ours = self._form.memory(self._kept, self._scope.cwd, repository)
        if theirs is None or ours is None:
            return []
        copies = f"{ours.path}.outside"  # each file as it was when it last came in
        found = [*self._host.paths("*.md", theirs.path), *self._kept.paths("*.md", copies)]
        notices = []
        for name in list(dict.fromkeys(map(os.path.basename, found)))[:_MAX_NOTES]:
            try:
                content = self._blank(
                    self._host.read(f"{theirs.path}/{name}", _MAX_NOTE_BYTES) or b""
                )
                self._follow(content, ours._replace(path=f"{ours.path}/{name}"), f"{copies}/{name}")
            except OSError as error:
                notices.append(f"cannot bring the memory {quoted(name)} in: {error.strerror}")
        return notices[:1]

    def _follow(self, content: bytes, place: Place, copy: str) -> None:
        kept = self._kept
        if content == (before := kept.read(copy, _MAX_NOTE_BYTES) or b""):
            return
        known = {*before.splitlines(), *content.splitlines()}
        present = kept.read(place.path, _MAX_NOTE_BYTES) or b""
        added = [line for line in present.splitlines() if line not in known]
        merged = b"\n".join([*content.splitlines(), *added, b""]) if added else content
        for target, text in ((place, merged), (Place(copy), content)):
            kept.remove(target.path)
            if text:
                kept.create(target, text)

    def _chosen(self, wanted: Wanted, ids: Sequence[str]) -> Iterator[Conversation]:
        if wanted is Wanted.LATEST:
            kinds = set()
            for each in islice(self._here(), MAX_CONVERSATIONS):
                if each.header.kind not in kinds and not self._is_unused_export(each):
                    kinds.add(each.header.kind)
                    yield each
        else:
            found = conversations(self._form, self._host, self._scope)
            yield from (each for each in found if not ids or each.header.id in ids)

    def _here(self, after: int = 0, among: int | None = None) -> Iterator[Conversation]:
        found = conversations(self._form, self._host, self._scope, after=after, among=among)
        return (each for each in found if each.header.cwd == self._scope.cwd)

    def _is_unused_export(self, each: Conversation) -> bool:
        """The run has the original, which is the fuller of the two."""
        try:
            return exporting.is_unused(self._host.read(each.path) or b"")
        except OSError:
            return False

    def _copy(self, each: Conversation, *, is_named: bool) -> str:
        """Returns its id in runs: another one, if it has gone different ways on the two sides."""
        content = self._host.read(each.path) or b""
        self._bytes += len(content)
        name = each.header.id
        if exporting.is_unused(content) and not is_named:
            return name
        # The agent outside may be in the middle of a line.
        content = self._blank(self._form.for_run(content[: content.rfind(b"\n") + 1]))
        place = self._form.place_of_copy(self._kept, each.header, each.path)
        for _ in range(_MAX_BRANCHES):
            present = self._kept.read(place.path)
            if present is None:
                self._kept.create(place, content, each.modified)
            elif present.startswith(content):
                return name
            elif content.startswith(present):
                self._kept.append(place.path, content[len(present) :], each.modified)
            else:
                earlier, name = name, str(uuid.uuid5(uuid.UUID(name), "outside"))
                content = content.replace(earlier.encode(), name.encode())
                folder, file = os.path.split(place.path)
                file = file.replace(earlier, name).replace(earlier[:8], name[:8])
                place = place._replace(path=f"{folder}/{file}")
                continue
            self._copied += 1
            return name
        raise OSError(0, "too many other versions of it are in the way")
