"""Each change that GitHub publishes is described or left out on purpose, down to its inputs."""

import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
from graphql import get_named_type

from enforcer.integrations.registry import all_schemas
from tests.support.github_published import graphql_schema, rest_routes

pytestmark = pytest.mark.slow

SCHEMAS = [schema for schema in all_schemas() if schema.reader == "github"]
LEFT_OUT = tomllib.loads(Path(__file__).with_name("github_left_out_changes.toml").read_text())
REPOSITORY = "/repos/{owner}/{repo}"


def left_out(kind):
    return [name for group in LEFT_OUT["left_out"] for name in group.get(kind, "").split()]


def published_mutations():
    return {
        name: set(get_named_type(field.args["input"].type).fields) - {"clientMutationId"}
        for name, field in graphql_schema().mutation_type.fields.items()
    }


def described_mutations():
    keys = defaultdict(set)
    for mutation in (each for schema in SCHEMAS for each in schema.mutations):
        keys[mutation.name] |= {mutation.node, *mutation.related, *mutation.input}
    return keys


def changing_routes():
    return [
        route
        for route in rest_routes()
        if route.path.startswith(REPOSITORY) and route.method not in ("GET", "HEAD")
    ]


def published_routes():
    return {route.operation_id: route.body_keys | set(route.query) for route in changing_routes()}


def described_routes():
    """A request counts for each route that it could match, so a wide pattern would show."""
    keys = defaultdict(set)
    for request in (each for schema in SCHEMAS for each in schema.requests):
        url = re.sub(r"\{\w+\}", "*", request.url.partition("}")[2]).replace("heads/*", "*")
        for method in set(request.method) - {"GET", "HEAD"}:
            routes = [
                route
                for route in changing_routes()
                if route.method == method
                and re.sub(r"\{\w+\}", "*", route.path.removeprefix(REPOSITORY)) == url
            ]
            assert routes, f"GitHub has no {method} {request.url}"
            for route in routes:
                unread = route.body_keys if request.body else ()
                keys[route.operation_id] |= {*(request.document or ()), *request.query, *unread}
    return keys


KINDS = {
    "mutations": (published_mutations, described_mutations),
    "routes": (published_routes, described_routes),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_change_is_described_or_left_out(kind):
    published, described = (find() for find in KINDS[kind])
    assert sorted([*described, *left_out(kind)]) == sorted(published)


def test_each_input_of_a_described_change_is_described_or_left_out():
    described, published = set(), set()
    for finders in KINDS.values():
        theirs, ours = (find() for find in finders)
        described |= {f"{name}.{key}" for name in ours for key in ours[name]}
        published |= {f"{name}.{key}" for name in ours for key in theirs[name]}
    assert described <= published
    assert sorted(left_out("keys")) == sorted(published - described)


def test_no_wildcard_of_ours_matches_the_fixed_word_of_a_route_that_is_left_out():
    patterns = [
        (method, re.sub(r"\\\{\w+\\\}|\\\*", "[^/]+", re.escape(request.url.partition("}")[2])))
        for schema in SCHEMAS
        for request in schema.requests
        for method in request.method
    ]
    reached = {
        route.operation_id
        for route in changing_routes()
        for method, pattern in patterns
        if method == route.method and re.fullmatch(pattern, route.path.removeprefix(REPOSITORY))
    }
    assert reached
    assert not reached & set(left_out("routes"))
