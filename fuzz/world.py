"""What the harnesses share: operations with a field of every kind, and ways to cut up input."""

from collections.abc import Iterator

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Field, Operation, Result
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas

ORIGIN = Origin("/home/me/project", "/home/me")
RESULTS = ("name", "number", "path", "url", "endpoint", "repository", "refs")
_MADE_UP = (
    Operation(
        "ci.build",
        (Field("project", "name"), Field("id", "number", default="*")),
        standing=True,
        results=tuple(Result(kind, kind) for kind in RESULTS),
    ),
    Operation("tool.call", (Field("tool", "name"), Field("arguments", "arguments", default="{}"))),
    *(Operation(f"a.{kind}", (Field("to", kind),)) for kind in KINDS if kind != "arguments"),
)
OPERATIONS = to_operations(all_schemas()) | {each.name: each for each in _MADE_UP}


def as_text(data: bytes) -> str:
    """As a command line is decoded."""
    return data.decode(errors="surrogateescape")


def pieces(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))
