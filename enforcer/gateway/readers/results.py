"""Finds an operation's declared results in the answer to it."""

from typing import Any

from enforcer.config.operations import OperationSchema
from enforcer.config.results import extract
from enforcer.gateway.exchange import Records, Results
from enforcer.gateway.readers import graphql
from enforcer.gateway.readers.github_site import Site, at


def of_json(schema: OperationSchema) -> Results:
    async def results(_: int, wanted: list[str], answer: Any) -> Records:
        return extract(answer, {r.name: r.path for r in schema.results if r.name in wanted})

    return results


def of_mutations(site: Site, roots: list[tuple[OperationSchema, graphql.Root]]) -> Results:
    """The sandbox chose the answer's keys, so they are first put back to the fields' own names."""

    async def results(index: int, wanted: list[str], answer: Any) -> Records:
        schema, root = roots[index]
        if not (root.is_mutation and root.has_own_key) or at(answer, "errors"):
            return []
        payload = root.unaliased(at(answer, "data", root.key))
        paths = {r.name: r.graphql for r in schema.results if r.graphql and r.name in wanted}
        for path in paths.values():
            # gh selects little more than the id of what it made.
            made, *below = path.split(".")
            if below and at(payload, made, *below) is None and (node := at(payload, made, "id")):
                _put(payload, [made, *below], await site.field_of(node, below))
        return extract(payload, paths)

    return results


def _put(document: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[keys[-1]] = value
