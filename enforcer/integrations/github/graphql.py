"""Finds every root field of a GraphQL request, through aliases, fragments and variables."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from graphql import GraphQLError, Undefined, parse, value_from_ast_untyped
from graphql import language as ast

from enforcer.integrations.common.reader import unreadable
from enforcer.protocol.http import Unreadable
from enforcer.text import quoted

MAX_TOKENS = 5000
MAX_DEPTH = 32
MAX_ROOTS = 32
MAX_EXPANDED = 2 << 20  # characters of variables, each counted wherever it is used
MAX_STEPS = 100_000  # selections, each counted whenever it is compared with a shape

# shape -> field -> the shape of what may be selected below it, or "" for a scalar
Shapes = Mapping[str, Mapping[str, str]]
_Fragments = Mapping[str, ast.FragmentDefinitionNode]
# Parsers differ on whether these end a comment or a string.
_AMBIGUOUS_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)")


class _Budget:
    """A fragment is walked again for each root, operation and shape, so they share one limit."""

    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise _malformed("uses large fragments in too many places")


class Root(NamedTuple):
    is_mutation: bool
    name: str
    arguments: dict[str, Any]
    node: ast.FieldNode
    fragments: _Fragments
    variables: dict[str, Any]
    budget: _Budget
    has_own_key: bool = False  # nothing else in the document can answer under its key

    @property
    def key(self) -> str:
        return _key(self.node)

    def unaliased(self, answer: Any) -> Any:
        """The answer, keyed by real field names. Ambiguous fields and those with arguments go."""
        return _unaliased([self.node], self.fragments, answer)

    def selected(self) -> dict[str, dict[str, Any]]:
        """The fields at any depth below this one, with the arguments of one of each name."""
        found, pending = {}, [self.node]
        seen: set[tuple[str, str]] = set()
        while pending:
            for field in _fields(pending.pop().selection_set, self.fragments, seen, ""):
                # Not `_arguments`, which copies a variable's whole value.
                found[field.name.value] = {
                    each.name.value: value_from_ast_untyped(each.value, self.variables)
                    for each in field.arguments or ()
                }
                pending.append(field)
        return found

    def unlisted_field(self, shapes: Shapes, shape: str) -> str | None:
        """The first field below this one that the shape does not list."""
        pending = [(self.node, shape)]
        seen: set[tuple[str, str]] = set()
        while pending:
            parent, shape = pending.pop()
            for field in _fields(parent.selection_set, self.fragments, seen, shape, self.budget):
                name = field.name.value
                below = "" if name == "__typename" else shapes.get(shape, {}).get(name)
                if below is None:
                    return f"{parent.name.value}.{name}"
                pending.append((field, below))
        return None


def roots(request: Mapping[str, Any]) -> list[Root]:
    """The root fields of every operation, regardless of `operationName` and directives."""
    text, given = request.get("query"), request.get("variables") or {}
    if (
        not isinstance(text, str)
        or not isinstance(given, dict)
        or request.keys() - {"query", "variables", "operationName"}
    ):
        raise _malformed("must be a query, with its variables in an object, and nothing else")
    operations, fragments, uses = _definitions(text)
    if len(operations) > MAX_ROOTS:
        raise _malformed(f"has more than {MAX_ROOTS} operations")
    found, expanded, budget = [], 0, _Budget()
    for operation in operations:
        defaults = {
            definition.variable.name.value: value_from_ast_untyped(definition.default_value)
            for definition in operation.variable_definitions or ()
            if definition.default_value
        }
        variables = defaults | given
        expanded += sum(count * _size(variables.get(name)) for name, count in uses.items())
        if expanded > MAX_EXPANDED:
            raise _malformed(f"has over {MAX_EXPANDED >> 20} MiB of variables, counting each use")
        is_mutation = operation.operation is ast.OperationType.MUTATION
        for field in _fields(operation.selection_set, fragments, set(), ""):
            name, values = field.name.value, _arguments(field, variables)
            found.append(Root(is_mutation, name, values, field, fragments, variables, budget))
            if len(found) > MAX_ROOTS:
                raise _malformed(f"has more than {MAX_ROOTS} root fields")
    if not found:
        raise _malformed("asks for nothing")
    keys = [root.key for root in found]
    return [root._replace(has_own_key=keys.count(root.key) == 1) for root in found]


def parse_shapes(tables: Iterable[Mapping[str, str]]) -> Shapes:
    shapes: dict[str, dict[str, str]] = {}
    for table in tables:
        for shape, words in table.items():
            shapes.setdefault(shape, {}).update(word.partition(":")[::2] for word in words.split())
    return shapes


def _definitions(text: str) -> tuple[list[ast.OperationDefinitionNode], _Fragments, Counter[str]]:
    """The operations, the fragments, and how often each variable is used."""
    if _AMBIGUOUS_CHARACTER.search(text):
        raise _malformed("holds a control character")
    try:
        document = parse(text, no_location=True, max_tokens=MAX_TOKENS)
    except RecursionError:
        raise _malformed(f"is nested more than {MAX_DEPTH} deep") from None
    except GraphQLError:
        # The parser's own message quotes the body.
        raise _malformed(f"is not valid, or has more than {MAX_TOKENS} tokens") from None
    ast.visit(document, _AmbiguityCheck())
    ast.visit(document, uses := _VariableUses())
    operations, fragments = [], []
    for definition in document.definitions:
        if isinstance(definition, ast.FragmentDefinitionNode):
            fragments.append(definition)
        elif (
            isinstance(definition, ast.OperationDefinitionNode)
            and definition.operation is not ast.OperationType.SUBSCRIPTION
        ):
            operations.append(definition)
        else:
            raise _malformed("may hold only queries, mutations and fragments")
    _require_unique(fragment.name for fragment in fragments)
    return operations, {fragment.name.value: fragment for fragment in fragments}, uses.counts


class _VariableUses(ast.Visitor):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def enter_variable(self, node: ast.VariableNode, key: object, *_: object) -> None:
        if key != "variable":  # that is its declaration
            self.counts[node.name.value] += 1


class _AmbiguityCheck(ast.Visitor):
    """Where a name is given twice, the server might take the one that we did not."""

    def __init__(self) -> None:
        super().__init__()
        self._depth = 0

    def enter(self, node: ast.Node, *_: object) -> None:
        self._depth += _nests(node)
        if self._depth > MAX_DEPTH:
            raise _malformed(f"is nested more than {MAX_DEPTH} deep")
        if isinstance(node, ast.FieldNode):
            _require_unique(argument.name for argument in node.arguments or ())
        elif isinstance(node, ast.ObjectValueNode):
            _require_unique(field.name for field in node.fields)
        elif isinstance(node, ast.OperationDefinitionNode):
            _require_unique(each.variable.name for each in node.variable_definitions or ())

    def leave(self, node: ast.Node, *_: object) -> None:
        self._depth -= _nests(node)


def _nests(node: ast.Node) -> bool:
    return isinstance(node, ast.SelectionSetNode | ast.ObjectValueNode | ast.ListValueNode)


def _require_unique(names: Iterable[ast.NameNode]) -> None:
    seen = set()
    for name in names:
        if name.value in seen:
            raise _malformed(f"gives {quoted(name.value[:40])} twice")
        seen.add(name.value)


def _fields(
    selections: ast.SelectionSetNode | None,
    fragments: _Fragments,
    seen: set[tuple[str, str]],
    shape: str,
    budget: _Budget | None = None,
) -> Iterator[ast.FieldNode]:
    """Each fragment is expanded once per shape, so cycles and repeated spreads cost no more."""
    pending = list(reversed(selections.selections)) if selections else []
    while pending:
        selection = pending.pop()
        if budget:
            budget.spend()
        if isinstance(selection, ast.FieldNode):
            yield selection
        elif isinstance(selection, ast.InlineFragmentNode):
            pending += reversed(selection.selection_set.selections)
        elif isinstance(selection, ast.FragmentSpreadNode):
            name = selection.name.value
            if name not in fragments:
                raise _malformed(f"has no fragment {quoted(name[:40])}")
            if (name, shape) not in seen:
                seen.add((name, shape))
                pending += reversed(fragments[name].selection_set.selections)


def _arguments(field: ast.FieldNode, variables: dict[str, Any]) -> dict[str, Any]:
    return {
        argument.name.value: _defined(value_from_ast_untyped(argument.value, variables))
        for argument in field.arguments or ()
    }


def _key(field: ast.FieldNode) -> str:
    return (field.alias or field.name).value


def _unaliased(parents: list[ast.FieldNode], fragments: _Fragments, answer: Any) -> Any:
    if isinstance(answer, list):
        return [_unaliased(parents, fragments, item) for item in answer]
    if not isinstance(answer, dict):
        return answer
    by_key: dict[str, list[ast.FieldNode]] = {}
    seen: set[tuple[str, str]] = set()
    for parent in parents:
        for field in _fields(parent.selection_set, fragments, seen, ""):
            by_key.setdefault(_key(field), []).append(field)
    named = {}
    for key, fields in by_key.items():
        name = fields[0].name.value
        if key in answer and all(f.name.value == name and not f.arguments for f in fields):
            named[name] = _unaliased(fields, fragments, answer[key])
    return named


def _defined(value: Any) -> Any:
    """Leaves out what a missing variable would have filled."""
    if isinstance(value, dict):
        return {key: _defined(inner) for key, inner in value.items() if inner is not Undefined}
    if isinstance(value, list):
        return [_defined(inner) for inner in value]
    return None if value is Undefined else value


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False, default=str))


def _malformed(problem: str) -> Unreadable:
    return unreadable(f"the GraphQL request {problem}", "send a plainer request")
