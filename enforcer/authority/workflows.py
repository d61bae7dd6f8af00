"""A workflow says which operations a run may perform, and which must come first.

A workflow can only refuse. It has no place for a destination, a budget or an approval.
"""

from collections.abc import Mapping
from typing import NamedTuple

from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Operation
from enforcer.authority.sources import Source, Witness
from enforcer.text import quoted


class Workflow(NamedTuple):
    witness: Witness
    operations: tuple[str, ...] | None  # None: any
    after: Mapping[str, tuple[str, ...]]  # operation -> all that must have been allowed before it


def validate(workflow: Workflow, known: Mapping[str, Operation]) -> None:
    if workflow.witness.source is not Source.WORKFLOW:
        raise Malformed(
            f"only a profile or a Skill can set a workflow, not {workflow.witness.source.in_words}"
        )
    ordered = {*workflow.after, *(name for first in workflow.after.values() for name in first)}
    if unknown := sorted({*ordered, *(workflow.operations or ())} - known.keys()):
        raise Malformed(f"there is no operation {quoted(unknown[0])}")
