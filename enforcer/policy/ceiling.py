"""The administrator's ceiling: each grant must lie within one of its entries.

An entry is a selection, or only the name of an operation, in which `*` stands for anything.
"""

import os
import pwd
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin, escape, matches
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.operations import Operation
from enforcer.authority.selections import Selection, parse, spell
from enforcer.authority.state import Grant, State
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas
from enforcer.text import quoted

_NAMES = re.compile(r"[a-z*][A-Za-z0-9_.*-]*")
# Dummy directories for a relative path and a missing home. No grant can lie below /proc.
_RELATIVE, _NO_HOME = "/proc/relative", "/proc/homeless"
_MAX_SHOWN = 5


class _Entry(NamedTuple):
    text: str
    selection: Selection  # its `uses` is None unless the entry spells one out


def check_entry(text: str) -> str:
    """Raises ValueError. Only a run knows the operations that profiles describe."""
    text = text.strip()
    name = next(iter(text.split()), "")
    if _NAMES.fullmatch(text) or (_NAMES.fullmatch(name) and _may_be_custom(name)):
        return text
    try:
        selection = parse(text, _shipped(), Origin(_RELATIVE, _NO_HOME))
    except Malformed as error:
        raise ValueError(str(error)) from error
    if selection.selectors:
        raise ValueError(f"{quoted(text)} holds a selector; name what is allowed")
    if any(pattern.startswith(_RELATIVE) for pattern in selection.patterns.values()):
        raise ValueError(f"{quoted(text)} holds a relative path; start it with '/' or '~/'")
    return text


class Ceiling:
    def __init__(
        self, entries: Sequence[str], uid: int, users_view: Mapping[str, str] | None = None
    ) -> None:
        """`users_view` is the planner's `resolved`, for paths that a monitor cannot look at."""
        self.entries = entries
        self._origin = Origin(_RELATIVE, home_of(uid))
        self._users_view = {} if users_view is None else users_view
        self._parsed: dict[Operation, list[_Entry]] = {}

    def require(self, state: State, wanted: Selection) -> None:
        """Raises Malformed. `uses` is a budget for all of a run's grants under the entry."""
        operation = state.operations[wanted.operation]
        if any(matches(text, operation.name) for text in self.entries if _NAMES.fullmatch(text)):
            return
        if any(self._allows_member(state, each, wanted) for each in _bundles(state, operation)):
            return
        entries = self._entries_for(operation, state.operations)
        covering = [entry for entry in entries if _includes(operation, entry.selection, wanted)]
        fits = [_within_budget(state, entry.selection, wanted) for entry in covering]
        # Which entry a selector's value will fall under is not known yet.
        if any(fits) and (all(fits) or not wanted.selectors):
            return
        texts = [quoted(entry.text) for entry in covering or entries]
        allowed = ", ".join(texts[:_MAX_SHOWN]) + (", ..." if texts[_MAX_SHOWN:] else "")
        if covering:
            allowed += " in one run; say uses= and ttl= within that"
        raise Malformed(
            f"{quoted(spell(wanted, operation, state.origin))} is beyond the administrator's "
            f"ceiling, which allows {f'only {allowed}' if texts else f'no {operation.name}'}"
        )

    def _allows_member(self, state: State, bundle: Operation, wanted: Selection) -> bool:
        """An entry for a bundle allows less too, unless it has a budget to count against."""
        if any(matches(text, bundle.name) for text in self.entries if _NAMES.fullmatch(text)):
            return True
        member, name = state.operations[wanted.operation], bundle.destination.name
        whole = wanted._replace(
            operation=bundle.name, patterns={name: wanted.patterns[member.destination.name]}
        )
        return any(
            entry.selection.uses is None
            and _includes(bundle, entry.selection, whole)
            and _within_budget(state, entry.selection, whole)
            for entry in self._entries_for(bundle, state.operations)
        )

    def resolved(self) -> dict[str, str]:
        """Where the path of each entry leads, as far as this process can see."""
        texts = (text for text in self.entries if text.split()[0] in ("read", "write"))
        patterns = (parse(t, _shipped(), self._origin).patterns for t in texts if t.split()[1:])
        return {each["path"]: _resolve_root_links(each["path"]) for each in patterns}

    def _entries_for(self, operation: Operation, known: Mapping[str, Operation]) -> list[_Entry]:
        if operation not in self._parsed:
            self._parsed[operation] = [
                self._entry(text, known)
                for text in self.entries
                if text.split()[0] == operation.name
            ]
        return self._parsed[operation]

    def _entry(self, text: str, known: Mapping[str, Operation]) -> _Entry:
        selection = parse(text, known, self._origin)
        if not any(word.startswith("uses=") for word in shlex.split(text)[2:]):
            selection = selection._replace(uses=None)
        if selection.operation in ("read", "write"):
            pattern = selection.patterns["path"]
            theirs = self._users_view.get(pattern) if _is_out_of_reach(pattern) else None
            selection = selection._replace(
                patterns={"path": theirs or _resolve_root_links(pattern)}
            )
        return _Entry(text, selection)


def _bundles(state: State, member: Operation) -> list[Operation]:
    return [each for each in state.operations.values() if member.name in each.members]


def _includes(operation: Operation, entry: Selection, wanted: Selection | Grant) -> bool:
    """A field with a selector is skipped: each value is checked later, when it is observed."""
    open_fields = {selector.field for selector in wanted.selectors}
    return wanted.operation == operation.name and all(
        KINDS[field.kind].includes(entry.patterns[field.name], wanted.patterns[field.name])
        for field in operation.user_fields
        if field.name not in open_fields
    )


def _within_budget(state: State, entry: Selection, wanted: Selection) -> bool:
    if entry.ttl is not None and (wanted.ttl is None or wanted.ttl > entry.ttl):
        return False
    if entry.uses is None:
        return True
    operation = state.operations[entry.operation]
    # A delegated or implied grant is charged to its parent, so it is not counted again.
    taken = sum(
        grant.uses or 0
        for grant in state.grants.values()
        if grant.parent is None and _includes(operation, entry, grant)
    )
    return wanted.uses is not None and taken + wanted.uses <= entry.uses


def _resolve_root_links(pattern: str) -> str:
    """Grants hold resolved paths, so resolve an entry too, but only by links that root controls."""
    typed, real = fixed_prefix(pattern), "/"
    for name in typed.split("/")[1:]:
        step = os.path.join(real, name)
        real = os.path.realpath(step) if _is_root_only(real) else step
    return escape(real).rstrip("/") + pattern.removeprefix(escape(typed).rstrip("/"))


def _is_out_of_reach(pattern: str) -> bool:
    try:
        os.stat(fixed_prefix(pattern))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_root_only(directory: str) -> bool:
    """Whether only root can change it and each directory above it. A link does not count."""
    try:
        status = os.lstat(directory)
    except OSError:
        return False
    closed = status.st_uid == 0 and not status.st_mode & 0o022
    return closed and (directory == "/" or _is_root_only(os.path.dirname(directory)))


@cache
def home_of(uid: int) -> str:
    """From the user database, since $HOME is the user's to set."""
    try:
        return pwd.getpwuid(uid).pw_dir.rstrip("/") or _NO_HOME
    except KeyError:
        return _NO_HOME


def _may_be_custom(name: str) -> bool:
    families = {each.partition(".")[0] for each in _shipped()}
    return "." in name and "*" not in name and name.partition(".")[0] not in families


@cache
def _shipped() -> dict[str, Operation]:
    return to_operations(all_schemas())
