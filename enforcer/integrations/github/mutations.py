"""Reads a GraphQL mutation as an operation, and finds that operation's results in the answer."""

from collections.abc import Mapping
from typing import Any

from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.config.results import extract
from enforcer.integrations.common.patterns import capture, to_effect
from enforcer.integrations.common.reader import undescribed, unreadable
from enforcer.integrations.github import graphql
from enforcer.integrations.github.site import Site, get_nested
from enforcer.protocol.http import Records, Results
from enforcer.text import quoted


class MutationReader:
    def __init__(
        self, schemas: Mapping[str, OperationSchema], shapes: Mapping[str, graphql.Shapes]
    ) -> None:
        self._schemas = schemas
        self._shapes = shapes

    async def effect(self, site: Site, root: graphql.Root) -> Effect:
        described = [
            (schema, mutation)
            for schema in self._schemas.values()
            for mutation in schema.mutations
            if mutation.name == root.name
        ]
        given = root.arguments.get("input")
        if not described:
            raise undescribed(f"no GitHub operation describes {quoted(root.name[:60])}")
        if not isinstance(given, dict) or len(root.arguments) != 1:
            raise unreadable(f"{root.name} takes one argument, an input object", "pass that")
        given = {key: value for key, value in given.items() if value not in (None, [])}
        key = described[0][1].node
        node = await site.node(given.get(key))
        effects = []
        for schema, mutation in described:
            if (mutation.node, mutation.type) != (key, node.type):
                continue
            if unlisted_field := root.unlisted_field(self._shapes[schema.name], "Payload"):
                raise undescribed(
                    f"{schema.name} does not include reading {quoted(unlisted_field[:80])}"
                )
            pattern = {key: "*", "clientMutationId": "*", **mutation.input}
            from_node = {schema.fields[0].name: node.repository, "number": node.number}
            effects.append(to_effect(schema, from_node | capture(schema.name, pattern, given)))
        if not effects:
            raise undescribed(f"no GitHub operation describes {root.name} on that kind of node")
        return site.call.granted.best(effects)


def results_of(site: Site, roots: list[tuple[OperationSchema, graphql.Root]]) -> Results:
    """The sandbox chose the answer's keys, so they are first put back to the fields' own names."""

    async def results(index: int, wanted: list[str], answer: Any) -> Records:
        schema, root = roots[index]
        if not (root.is_mutation and root.has_own_key) or get_nested(answer, "errors"):
            return []
        payload = root.unaliased(get_nested(answer, "data", root.key))
        paths = {r.name: r.graphql for r in schema.results if r.graphql and r.name in wanted}
        for path in paths.values():
            # gh selects little more than the id of what it made.
            made, *below = path.split(".")
            if (
                below
                and get_nested(payload, made, *below) is None
                and (node := get_nested(payload, made, "id"))
            ):
                _put(payload, [made, *below], await site.field_of(node, below))
        return extract(payload, paths)

    return results


def _put(document: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[keys[-1]] = value
