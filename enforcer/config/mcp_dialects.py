"""What differs between agents in how they list MCP servers. The data is in profiles/mcp/agents/."""

import tomllib
from functools import cache
from typing import Literal

from pydantic import BaseModel, ConfigDict

from enforcer import shipped


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LoginFormat(_Table):
    """A JSON file with an entry for each server. Keys are dotted paths in an entry."""

    file: str
    table: str | None = None  # where the entries are, unless they are the whole file
    name: str | None = None
    url: str
    access: str
    refresh: str
    expires: str  # milliseconds since 1970
    client_id: str
    client_secret: str | None = None
    client_method: str | None = None  # how the secret is sent
    clients: str | None = None  # another table, with the same keys, that may hold the secret
    issuer: list[str] = []
    token_url: str | None = None
    resource: str | None = None
    # The agent's own locks. `{name}` and `{sha256}` come from the entry's key.
    lock_kind: Literal["directory", "flock"] = "flock"
    refresh_lock: str | None = None
    write_lock: str | None = None


class Dialect(_Table):
    projects: str | None = None  # the table, by directory, whose entries list further servers
    project_disabled: str | None = None  # in such an entry, the names that are switched off
    allowed: str | None = None  # the key of the only names that count
    excluded: str | None = None
    switches: str | None = None  # a file of {NAME: {"enabled": false}}
    variable: str | None = None  # an expression with the groups `name` or `bare`, and `default`
    unset_is_empty: bool = False  # otherwise the reference stays as it is written
    dotenv: str | None = None  # a file of further variables
    project_variable: str | None = None  # tells a server where the project is
    policies: dict[str, list[str]] = {}  # an administrator's files -> keys that limit servers
    keep: list[str] = []  # a server's keys that only the agent acts on
    unsupported: list[str] = []
    logins: LoginFormat | None = None


@cache
def dialect_of(agent: str) -> Dialect:
    """An agent that we do not know gets only the keys that all have in common."""
    try:
        with open(f"{shipped.directory('profiles')}/mcp/agents/{agent}.toml", "rb") as file:
            return Dialect.model_validate(tomllib.load(file))
    except FileNotFoundError:
        return Dialect()
