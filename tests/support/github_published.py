"""What GitHub publishes: its GraphQL schema, its REST description, and gh.

`make test-quick` does not install these, so mark a test that uses them `slow` or `needs_root`.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

from graphql import build_client_schema

from tests.everyday.programs import TOP


class RestRoute(NamedTuple):
    method: str
    path: str  # a template, such as /repos/{owner}/{repo}/issues/{issue_number}
    operation_id: str
    query: list  # the names of its query parameters
    body_schema: dict | None  # the JSON Schema of its JSON body
    host: str
    multi_segment: list  # the path's parameters that may hold a slash
    statuses: list

    @property
    def body_keys(self):
        return _keys(self.body_schema or {})


def _keys(schema):
    branches = (each for word in ("oneOf", "anyOf", "allOf") for each in schema.get(word, ()))
    return set(schema.get("properties", ())).union(*map(_keys, branches))


@functools.cache
def graphql_schema():
    return build_client_schema(_load("schema.json"), assume_valid=True)


@functools.cache
def rest_routes():
    return tuple(RestRoute(**each) for each in _load("routes.json"))


def gh_program(version):
    return {"debian": Path("/usr/bin/gh"), "current": _installed("gh") / "bin/gh"}[version]


def _load(name):
    return json.loads((_installed("github-api") / name).read_bytes())


def _installed(name):
    assert (TOP / f"{name}.ready").exists(), f"{name} is not installed; run `sudo make test-inputs`"
    return TOP / name
