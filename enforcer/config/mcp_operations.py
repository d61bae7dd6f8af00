"""Turns a profile's servers into operations, so that a grant on a tool is an ordinary selection."""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache

from enforcer import shipped
from enforcer.authority import tool_calls
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.operations import Field, Operation, Result, validate
from enforcer.config.mcp import Server, Tool
from enforcer.text import quoted

# The value of an optional destination, such as `cc`, that a call omits. It is also the default in a
# grant, so a call must omit that argument unless the user allows a value.
ABSENT = "-"

USE = Operation("mcp.use", (Field("server"),), standing=True)
# A server's tools are known only once it is up, so this one covers every undescribed tool.
CALL = Operation(
    tool_calls.CALL, (Field("tool", "name"), Field("arguments", "arguments", default="{}"))
)
ACCEPT = Operation("mcp.accept", (Field("server"), Field("tools", "name")))


def with_shipped_tools(server: Server) -> Server:
    """Adds the shipped description that `like` names. A tool in the profile replaces ours."""
    if server.like is None:
        return server
    base = _shipped(server.like)
    own = {name for tool in server.tools for name in tool.name}
    tools = [
        tool.model_copy(update={"name": [name for name in tool.name if name not in own]})
        for tool in base.tools
    ]
    environment = base.environment | server.environment
    return server.model_copy(update={"tools": server.tools + tools, "environment": environment})


def operation_name(server: str, tool: str) -> str:
    return f"mcp.{server}.{tool}"


def with_operations(
    servers: Mapping[str, Server], known: Mapping[str, Operation]
) -> dict[str, Operation]:
    """The known operations, and those of these servers. Raises Malformed."""
    operations = dict(known)
    for operation in (USE, CALL, ACCEPT):
        _add(operation, operations)
    for name, server in servers.items():
        try:
            for tool in with_shipped_tools(server).tools:
                for effect in tool.effects:
                    _check_effect(effect, known)
                for operation in _operations_of(name, tool):
                    _add(operation, operations)
        except Malformed as error:
            raise Malformed(f"mcp.{name}.tools: {error}") from error
    return operations


def check_server(name: str, server: Server) -> None:
    """For one that profiles declare in full. Raises Malformed."""
    if bool(server.command) == bool(server.url):
        raise Malformed(f"mcp.{name}: give either a command or a url")
    if server.url and (server.grants or server.environment):
        raise Malformed(f"mcp.{name}: grants and environment are for a server with a command")
    for scope in server.credentials:
        if server.command and not scope.variables:
            raise Malformed(f"mcp.{name}: list the variables in which it gets {quoted(scope.name)}")


def _operations_of(server: str, tool: Tool) -> Iterator[Operation]:
    fields = tuple(
        Field(name, "name", default=ABSENT if position else None)
        for position, name in enumerate(tool.destinations)
    )
    results = tuple(Result(result.name, result.kind) for result in tool.results)
    for name in tool.name if fields else ():
        yield Operation(operation_name(server, name), fields, results=results)


def _add(operation: Operation, operations: dict[str, Operation]) -> None:
    if operations.setdefault(operation.name, operation) != operation:
        raise Malformed(f"operation {quoted(operation.name)} is described twice, differently")
    validate(operation, operations)


def _check_effect(effect: Mapping[str, str], known: Mapping[str, Operation]) -> None:
    operation = known.get(effect["operation"])
    if operation is None:
        raise Malformed(f"there is no operation {quoted(effect['operation'])}")
    fields = [field.name for field in operation.user_fields]
    if effect.keys() != {"operation", *fields}:
        raise Malformed(f"an effect of {operation.name} gives exactly {', '.join(fields)}")


@cache
def _shipped(name: str) -> Server:
    with open(f"{shipped.directory('profiles')}/mcp/{name}.toml", "rb") as file:
        return Server.model_validate(tomllib.load(file))
