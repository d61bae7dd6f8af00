"""Checks the schema of an operation with `reader = "github"`."""

from enforcer.authority.kinds.base import Malformed
from enforcer.config.operations import OperationSchema


def check(schema: OperationSchema) -> None:
    if schema.name == "github.host":  # the one operation that is about no repository
        return
    destination = schema.fields[0]
    if destination.kind != "repository":
        raise Malformed("its destination must be of kind 'repository'")
    start = f"/repos/{{{destination.name}}}"
    if not all(f"{request.url}/".startswith(f"{start}/") for request in schema.requests):
        raise Malformed(f"only the user can supply it: start with {start}")
