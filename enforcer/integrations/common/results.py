"""Finds an operation's declared results in its JSON response."""

from typing import Any

from enforcer.config.operations import OperationSchema
from enforcer.config.results import extract
from enforcer.protocol.http import Records, Results


def of_json(schema: OperationSchema) -> Results:
    async def results(_: int, wanted: list[str], answer: Any) -> Records:
        return extract(answer, {r.name: r.path for r in schema.results if r.name in wanted})

    return results
