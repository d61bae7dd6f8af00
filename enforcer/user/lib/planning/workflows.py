"""A profile's `[workflow]` and a Skill's front matter. Both are read once, at launch."""

import difflib
import graphlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from enforcer.authority.kinds.base import Malformed, matches
from enforcer.authority.operations import Operation
from enforcer.authority.sources import Source, Witness
from enforcer.authority.workflows import Workflow
from enforcer.config.files import read_start
from enforcer.config.workflow import MAX_STEPS, WorkflowSection
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.provenance import trusted_file

MAX_FRONT_MATTER = 32 * 1024
_MAX_NESTING = 32
_ARROW = "->"
# The Agent Skills format leaves `metadata`, a map of strings to strings, to other tools.
_OPERATIONS_KEY = "enforcer-operations"
_ORDER_KEY = "enforcer-order"
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.S | re.M)
# These set a run up. They are not steps that it takes.
_SETUP_OPERATIONS = ("read", "device", "mcp.use", "mcp.accept")


def from_profile(
    section: WorkflowSection,
    path: str,
    known: Mapping[str, Operation],
    agent_operations: Collection[str],
) -> list[Workflow]:
    """`agent_operations` are those that enforcer itself describes for an agent's own use."""
    try:
        return _compile(section, "profile", path, known, agent_operations)
    except Malformed as error:
        raise Malformed(f"{printable(path)}: workflow: {error}") from error


def from_skill(
    typed: str, cwd: str, known: Mapping[str, Operation], agent_operations: Collection[str]
) -> list[Workflow]:
    """`typed` is a SKILL.md or its directory. Nothing in it counts but the two keys."""
    path = os.path.normpath(os.path.join(cwd, typed))
    if os.path.isdir(path):
        path = os.path.join(path, "SKILL.md")
    try:
        section = _section(_front_matter(read_start(trusted_file(path), MAX_FRONT_MATTER)))
        return _compile(section, "skill", path, known, agent_operations)
    except OSError as error:
        raise Malformed(f"--skill: cannot read {quoted(path)}: {error.strerror}") from error
    except Malformed as error:
        raise Malformed(f"{printable(path)}: {error}") from error


def _front_matter(content: bytes) -> Any:
    import yaml  # at launch, and only in runs that have a Skill

    found = _FRONT_MATTER.match(content)
    if not found:
        raise Malformed(
            "it must start with YAML between two lines of '---', "
            f"in UTF-8 and within {MAX_FRONT_MATTER // 1024} KiB"
        )
    try:
        # The empty line keeps the parser's line numbers those of the file.
        text = "\n" + found[1].decode()
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_NESTING:
                raise Malformed(f"its front matter has more than {_MAX_NESTING} levels")
        # This loader makes only strings, lists and tables.
        return yaml.load(text, yaml.BaseLoader)
    except UnicodeDecodeError as error:
        raise Malformed("its front matter is not UTF-8; save the file as UTF-8") from error
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"line {mark.line + 1}" if mark else "its front matter"
        raise Malformed(f"{where} is not valid YAML: {printable(str(problem))}") from error


def _section(front_matter: Any) -> WorkflowSection:
    metadata = front_matter.get("metadata") if isinstance(front_matter, dict) else None
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    ours = {key: value for key, value in pairs if key.lower().startswith("enforcer")}
    if not ours:
        raise Malformed(
            f"it sets no procedure; put {_OPERATIONS_KEY} or {_ORDER_KEY} under `metadata`"
        )
    for key, value in ours.items():
        if key not in (_OPERATIONS_KEY, _ORDER_KEY):
            raise Malformed(
                f"metadata: {quoted(key)} is unknown; a Skill can set only {_OPERATIONS_KEY} and "
                f"{_ORDER_KEY}, and never a grant or an approval"
            )
        if not isinstance(value, str):
            raise Malformed(f"metadata: {key} must be text, not a list or a table")
    listed = ours.get(_OPERATIONS_KEY)
    operations = None if listed is None else listed.replace(",", " ").split()
    order = [chain for chain in re.split(r"[;\n]", ours.get(_ORDER_KEY, "")) if chain.strip()]
    if max(len(operations or ()), len(order)) > MAX_STEPS:
        raise Malformed(f"it has more than {MAX_STEPS} steps")
    return WorkflowSection(operations=operations, order=order)


def _compile(
    section: WorkflowSection,
    channel: str,
    path: str,
    known: Mapping[str, Operation],
    agent_operations: Collection[str],
) -> list[Workflow]:
    if section.operations is None and not section.order:
        return []
    after, words, allowed = _order(section.order, known), [], None
    if section.operations is not None:
        words.append(f"only {' '.join(section.operations) or 'reading'}")
        listed = {
            name
            for word in section.operations
            for name in _matching_operations(word.strip(), known)
        }
        # These need no listing, since a Skill cannot know which agent will follow it.
        listed |= {*agent_operations, *_SETUP_OPERATIONS} & known.keys()
        listed = listed.union(*(known[name].members for name in listed))
        listed |= {step.operation for name in listed if (step := known[name].follow_up)}
        allowed = tuple(sorted(listed.union(*(known[name].brings for name in listed))))
        if left_out := sorted(set(after).union(*after.values()).difference(allowed)):
            raise Malformed(f"the order has {left_out[0]}, which is not among the operations")
    span = "; ".join([*words, *(" ".join(chain.split()) for chain in section.order)])
    return [Workflow(Witness(Source.WORKFLOW, channel, path, span), allowed, after)]


def _order(chains: Iterable[str], known: Mapping[str, Operation]) -> dict[str, tuple[str, ...]]:
    after: dict[str, dict[str, None]] = {}
    for chain in chains:
        steps = [step.strip() for step in chain.replace("\u2192", _ARROW).split(_ARROW)]
        if not 1 < len(steps) <= MAX_STEPS or not all(steps):
            raise Malformed(f"{quoted(chain)} is not an order such as 'write -> git.push'")
        for step in steps:
            is_one = _matching_operations(step, known) == [step] and not known[step].members
            if not is_one or step in _SETUP_OPERATIONS:
                hint = "; name one of its operations" * (step in known and not is_one)
                raise Malformed(f"{quoted(step)} is not one step that a run takes{hint}")
        for earlier, later in itertools.pairwise(steps):
            after.setdefault(later, {})[earlier] = None
    try:
        graphlib.TopologicalSorter(after).prepare()
    except graphlib.CycleError as error:
        raise Malformed(f"the order is a circle: {' -> '.join(error.args[1])}") from error
    return {later: tuple(earlier) for later, earlier in after.items()}


def _matching_operations(word: str, known: Mapping[str, Operation]) -> list[str]:
    if not re.fullmatch(r"[\w.*-]{1,128}", word):
        raise Malformed(
            f"{quoted(word[:200])} is not the name of an operation; "
            "a workflow names no destination, which only the user can do"
        )
    if names := [name for name in known if matches(word, name)]:
        return names
    close = difflib.get_close_matches(word.lower(), known, n=1)
    hint = f"; did you mean {quoted(close[0])}?" if close else ""
    raise Malformed(f"there is no operation {quoted(word)}{hint}")
