"""Asks the model, validates each line of its answer, and asks again with what was refused."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.operations import Operation
from enforcer.authority.selections import BadSelection
from enforcer.integrations.registry import PACKAGE_CLIENTS
from enforcer.user.cli.compiler.chat_client import Turn
from enforcer.user.cli.compiler.spans import TaskText
from enforcer.user.cli.compiler.validation import ValidSelection, overlaps, validate

MAX_ROUNDS = 3
MAX_PROPOSALS = 32
MAX_LINE = 512

_INSTRUCTIONS = """\
List the permissions that the user's task needs, one a line, and write nothing else. Do not do \
the task. A line is OPERATION DESTINATION [name=value ...]. Copy each value from the task exactly, \
and put double quotes round one with spaces. Ask for as little as will do. A line is good for one \
use; add uses=N only if the task gives a number. If the task needs nothing, answer: none

Operations:
"""
_BUILT_IN = {
    "read": "See a file or directory outside the project.",
    "write": "Save a file, or all files in a directory that ends in a slash.",
    "connect": "Open a TCP connection to HOST:PORT.",
    "listen": "Serve on a port.",
}
_EXAMPLES = {
    "fetch https://example.org/a.json and put a summary in notes.md": (
        "http https://example.org/a.json\nwrite notes.md"
    ),
    "fix the code in lib/, push branch fix/x to acme/app and comment on issue 7": (
        "write lib/\ngit.push acme/app ref=fix/x\ngithub.issue.comment acme/app number=7"
    ),
}
_DECORATION = re.compile(r"^(?:[-*]|[0-9]+[.)])\s+|`")


class Compilation(NamedTuple):
    kept: list[ValidSelection]
    dropped: dict[str, str]  # the proposal, and why
    passed_over: list[str]  # places that the text names, and no selection does


def compile_text(
    words: str,
    complete: Callable[[list[Turn]], str],
    operations: Mapping[str, Operation],
    summaries: Mapping[str, str],
    origin: Origin,
) -> Compilation:
    text, outcome = TaskText(words, origin), Compilation([], {}, [])
    turns = [*_prompt(operations, {**_BUILT_IN, **summaries}), _turn("user", words)]
    for _ in range(MAX_ROUNDS):
        answer = complete(turns).rpartition("</think>")[2].strip()
        proposals = list(dict.fromkeys(_proposals(answer, operations)))[:MAX_PROPOSALS]
        denials = []
        for proposal in proposals:
            try:
                kept = validate(proposal, text, operations, origin)
                if not overlaps(kept, outcome.kept, operations):
                    outcome.kept.append(kept)
                elif all(kept.text != earlier.text for earlier in outcome.kept):
                    outcome.dropped[proposal] = "it repeats part of another selection"
            except Malformed as error:
                why = error.problem if isinstance(error, BadSelection) else str(error)
                outcome.dropped[proposal] = why
                denials.append(f"Refused: {proposal} ({why})")
        if not proposals and answer.lower().strip("`. \n") != "none":
            denials.append("That holds no line of the form OPERATION DESTINATION.")
        if not denials:
            break
        retry = "\n".join([*denials, f"Answer again, with permissions only. The task: {words}"])
        turns += [
            _turn("assistant", "\n".join(proposals) or answer[:MAX_LINE]),
            _turn("user", retry),
        ]
    used = {span.start for kept in outcome.kept for span in kept.spans}
    named = {
        span.start: words[span.start : span.end]
        for operation in operations.values()
        for span in text.spans(operation, operation.destination)
        if span.is_marked and span.start not in used
    }
    return outcome._replace(passed_over=[named[start] for start in sorted(named)])


def _proposals(answer: str, operations: Mapping[str, Operation]) -> Iterator[str]:
    """Skips prose and code fences. A made-up operation is kept, so that the model is corrected."""
    for line in answer.splitlines():
        line = _DECORATION.sub("", line[: MAX_LINE + 1].strip())
        name, _, rest = line.partition(" ")
        if rest and len(line) < MAX_LINE and (name in operations or re.match(r"[a-z]+\.\w", name)):
            yield line


def _prompt(operations: Mapping[str, Operation], summaries: Mapping[str, str]) -> list[Turn]:
    brought = {name for operation in operations.values() for name in operation.brings}
    brought |= {step.operation for each in operations.values() if (step := each.follow_up)}
    usages = [
        f"{_usage(operation)} - {summaries.get(name, '')}".removesuffix(" - ")
        for name, operation in operations.items()
        if name not in brought
    ]
    turns = [_turn("system", _INSTRUCTIONS + "\n".join(usages))]
    for task, answer in _EXAMPLES.items():
        turns += [_turn("user", task), _turn("assistant", answer)]
    return turns


def _usage(operation: Operation) -> str:
    destination, *others = operation.user_fields
    clients = "".join(f"{client}|" for name, client in PACKAGE_CLIENTS if name == operation.name)
    settings = [f"{f.name}=..." if f.default is None else f"[{f.name}=...]" for f in others]
    return " ".join([operation.name, clients + destination.name.upper(), *settings])


def _turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}
