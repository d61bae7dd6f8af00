"""Reads a GraphQL mutation as an operation, and finds that operation's results in the answer."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from enforcer.authority.operations import Effect
from enforcer.config.operations import ANYTHING, MutationSchema, OperationSchema
from enforcer.config.results import extract
from enforcer.integrations.common.patterns import capture, to_effect
from enforcer.integrations.common.reader import undescribed, unreadable
from enforcer.integrations.github import graphql, nodes
from enforcer.integrations.github.choosing import Given, Part, cheapest, split
from enforcer.integrations.github.site import Node, Site, get_nested
from enforcer.protocol.http import Records, Results, Unreadable
from enforcer.text import quoted


class MutationReader:
    def __init__(
        self, schemas: Mapping[str, OperationSchema], shapes: Mapping[str, graphql.Shapes]
    ) -> None:
        self._shapes = shapes
        self._described: dict[str, list[tuple[OperationSchema, MutationSchema]]] = {}
        for schema in schemas.values():
            for mutation in schema.mutations:
                self._described.setdefault(mutation.name, []).append((schema, mutation))

    async def effects(self, site: Site, root: graphql.Root) -> list[Effect]:
        described, given = self._described.get(root.name), root.arguments.get("input")
        if not described:
            raise undescribed(f"no GitHub operation describes {quoted(root.name[:60])}")
        if not isinstance(given, dict) or len(root.arguments) != 1:
            raise unreadable(f"{root.name} takes one argument, an input object", "pass that")
        given = _without_blanks(given, [mutation for _, mutation in described])
        keys = [mutation.node for _, mutation in described]
        key = next((each for each in keys if each in given), keys[0])
        node = await site.node(given.pop(key, None))
        described = [pair for pair in described if (pair[1].node, pair[1].type) == (key, node.type)]
        if not described:
            raise undescribed(f"no GitHub operation describes {root.name} on that kind of node")
        readings, parts, problems = [], [], []
        for schema, mutation in described:
            read = partial(self._read, schema, mutation, root, node)
            if mutation.partial:
                parts.append(Part(frozenset(mutation.input), read))
            try:
                effects = read(given)
                await _check_other_nodes(site, mutation, node, root.arguments["input"])
                readings.append(effects)
            except Unreadable as problem:
                problems.append(problem)
        if shares := split(parts, given):
            readings.append(shares)
        if not readings:
            raise problems[0]
        return await nodes.with_merges(site, cheapest(site.call.granted, readings))

    def _read(
        self,
        schema: OperationSchema,
        mutation: MutationSchema,
        root: graphql.Root,
        node: Node,
        given: Given,
    ) -> list[Effect]:
        if field := root.unlisted_field(self._shapes[schema.name], "Payload"):
            raise undescribed(f"{schema.name} does not include reading {quoted(field[:80])}")
        pattern = {**dict.fromkeys(mutation.related, ANYTHING), **mutation.input}
        from_node = {schema.fields[0].name: node.repository, "number": node.number}
        return [to_effect(schema, from_node | capture(schema.name, pattern, given))]


def _without_blanks(given: Given, mutations: list[MutationSchema]) -> dict[str, Any]:
    """Clients send null or [] for what they leave alone. In an update, though, those erase."""
    erasing = {key for each in mutations if each.partial for key in each.input}
    blanks: list[object] = [None] if erasing else [None, []]
    return {
        key: value
        for key, value in given.items()
        if key != "clientMutationId" and (key in erasing or value not in blanks)
    }


async def _check_other_nodes(
    site: Site, mutation: MutationSchema, node: Node, given: Given
) -> None:
    for key in mutation.related:
        if given.get(key) is not None:
            nodes.require_related(node, await site.node(given[key]), key)
    if mutation.subject:
        await nodes.require_own(site, given[mutation.node])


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
