"""`[[operations]]`: an operation's fields, and where each is found in a request."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

import pydantic
from pydantic import BaseModel, ConfigDict, JsonValue, field_validator, model_validator

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_authority, split_authority, split_url
from enforcer.authority.operations import BUILT_IN, Field, FollowUp, Operation, Result, validate
from enforcer.authority.selections import NOWHERE
from enforcer.authority.sources import Source
from enforcer.text import quoted

SLOT = re.compile(r"\{([^{}]*)\}")
ANYTHING = "*"
DEFAULT_READER = "rest"
_PATH = r"^[^.]{1,100}(\.[^.]{1,100}){0,15}$"
_GRAPHQL_PATH = r"^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*){0,7}$"

NodeType = Literal[
    "Repository",
    "Issue",
    "PullRequest",
    "IssueComment",
    "PullRequestReview",
    "PullRequestReviewComment",
    "PullRequestReviewThread",
]
# The field that asking about a request's subject supplies.
SUBJECT_FIELDS = {"workflow": "workflow", "release": "tag", "asset": "tag"}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class FieldSchema(_Table):
    name: str = pydantic.Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")
    kind: str = "name"
    owner: Source = Source.USER
    default: str | None = None


class ResultSchema(_Table):
    """A structured field of the answer. A path is keys with dots between; `*` is each of a list."""

    name: str
    kind: str = "name"
    given_path: str | None = pydantic.Field(None, alias="json", pattern=_PATH)
    graphql: str | None = pydantic.Field(None, pattern=_GRAPHQL_PATH)  # in a mutation's payload

    @property
    def path(self) -> str:
        return self.given_path or self.name


class CredentialSchema(_Table):
    """What `--credential NAME=...` supplies, and how it is sent."""

    name: str = pydantic.Field(pattern=r"^[a-z][a-z0-9_-]{0,63}$")
    header: str = pydantic.Field("Authorization", pattern=r"^[A-Za-z0-9_-]+$")
    prefix: str | None = pydantic.Field(None, pattern=r"^[ -~]*$")  # "Bearer " for Authorization
    variables: list[str] = []  # these hold a placeholder inside the run
    hosts: list[str] = []  # if any are listed, it goes to no others

    @field_validator("hosts")
    @classmethod
    def _canonical(cls, hosts: list[str]) -> list[str]:
        try:
            return [join_authority(*split_authority(host)) for host in hosts]
        except Malformed as error:
            raise ValueError(str(error)) from error


class RequestSchema(_Table):
    """In a pattern, `{name}` is a field, `*` is anything, and all else must be as written."""

    method: list[str] = ["GET", "HEAD"]
    url: str
    query: dict[str, str] = {}
    document: dict[str, JsonValue] | None = pydantic.Field(None, alias="json")
    body: str | None = None  # `*` or a data field, for a body that is passed on unread
    websocket: bool = False
    type: Literal["Issue", "PullRequest"] | None = None  # what GitHub's {number} must be
    # GitHub is asked about what the URL names by id, for a field or for its author.
    subject: Literal["workflow", "release", "asset", "own comment"] | None = None
    partial: bool = False  # other operations may describe the other keys of the same request

    @field_validator("method", mode="before")
    @classmethod
    def _as_list(cls, method: Any) -> Any:
        return re.split(r"\s*,\s*", method.upper()) if isinstance(method, str) else method


class MutationSchema(_Table):
    """A mutation of GitHub's GraphQL API. Its repository is that of the node it acts on."""

    name: str
    node: str  # the key of the input that holds the node's id
    type: NodeType  # what that node must be
    input: dict[str, JsonValue] = {}
    related: list[str] = []  # keys that may hold the id of another node there
    subject: Literal["own comment"] | None = None
    partial: bool = False


class FollowUpSchema(_Table):
    operation: str
    seconds: float


class OperationSchema(_Table):
    name: str
    summary: str = ""
    reader: str = DEFAULT_READER  # the name of an integration, which checks the schema further
    fields: list[FieldSchema]
    results: list[ResultSchema] = []
    standing: bool = False
    brings: list[str] = []
    members: list[str] = []  # this key and the next are for shipped operations only
    follow_up: FollowUpSchema | None = None
    credential: CredentialSchema | None = None
    requests: list[RequestSchema] = []
    mutations: list[MutationSchema] = []
    # What a GraphQL query may select: shape -> "scalar scalar field:Shape ...".
    shapes: dict[str, str] = {}

    @field_validator("credential", mode="before")
    @classmethod
    def _as_table(cls, credential: Any) -> Any:
        return {"name": credential} if isinstance(credential, str) else credential

    @model_validator(mode="after")
    def _validate(self) -> Self:
        try:
            # The rest is checked in `to_operations`, where the other operations are known.
            validate(self.operation._replace(brings=(), members=(), follow_up=None), {})
        except Malformed as error:
            raise ValueError(str(error)) from error
        try:
            _check(self)
        except Malformed as error:
            raise ValueError(f"operation {quoted(self.name)}: {error}") from error
        return self

    @property
    def operation(self) -> Operation:
        fields = tuple(Field(f.name, f.kind, f.owner, f.default) for f in self.fields)
        results = tuple(Result(each.name, each.kind) for each in self.results)
        follow_up = FollowUp(**dict(self.follow_up)) if self.follow_up else None
        brings, members = tuple(self.brings), tuple(self.members)
        return Operation(self.name, fields, self.standing, brings, results, members, follow_up)


def to_operations(schemas: Iterable[OperationSchema]) -> dict[str, Operation]:
    """Raises Malformed."""
    operations = {**BUILT_IN, **{schema.name: schema.operation for schema in schemas}}
    for operation in operations.values():
        validate(operation, operations)
    return operations


def _check(schema: OperationSchema) -> None:
    for field in schema.operation.user_fields:
        default = field.default
        if default is not None and KINDS[field.kind].pattern(default, NOWHERE) != default:
            spelling = KINDS[field.kind].pattern(default, NOWHERE)
            raise Malformed(f"write the default of {field.name} as {quoted(spelling)}")
    if schema.credential and schema.reader != DEFAULT_READER:
        raise Malformed(f"the reader {quoted(schema.reader)} chooses the credential; name none")
    if schema.reader != "github" and (schema.mutations or schema.shapes):
        raise Malformed("mutations and shapes need reader = 'github'")
    if not schema.mutations and any(result.graphql for result in schema.results):
        raise Malformed("a result has a `graphql` path, but there are no mutations")
    for request in schema.requests:
        _check_request(schema, request)
    for mutation in schema.mutations:
        from_node = [schema.fields[0].name]
        if mutation.type != "Repository" and "number" in (f.name for f in schema.fields):
            from_node.append("number")
        _check_slots(schema, [*from_node, *_slots(mutation.input)], mutation.name)


def _check_request(schema: OperationSchema, request: RequestSchema) -> None:
    url = request.url
    if "?" in url or "#" in url:
        raise Malformed(f"{quoted(url)} holds a '?' or '#'; parameters go in `query`")
    if request.type and (schema.reader != "github" or "{number}" not in url):
        raise Malformed("`type` needs reader = 'github', and {number} in the URL")
    if (request.subject or request.partial) and schema.reader != "github":
        raise Malformed("`subject` and `partial` need reader = 'github'")
    if schema.reader == DEFAULT_READER:
        _check_host(schema.fields[0], url)
    if any(len(re.findall(r"\{|\*+", segment)) > 1 for segment in url.split("/")):
        raise Malformed(f"{quoted(url)} has two fields or wildcards in one segment")
    if "**" in url.removesuffix("/**"):
        raise Malformed(f"{quoted(url)} has '**' before its end")
    in_body = list(_slots(request.body))
    if request.body is not None and (
        request.document is not None
        or not (in_body or request.body == ANYTHING)
        or any(f.name in in_body and f.owner is not Source.RUNTIME for f in schema.fields)
    ):
        raise Malformed("`body` is '*' or a field that the runtime owns, and excludes `json`")
    found = [*SLOT.findall(url), *_slots(request.query), *_slots(request.document), *in_body]
    if (asked := SUBJECT_FIELDS.get(request.subject or "")) and asked not in found:
        found.append(asked)
    _check_slots(schema, found, url)


def _check_host(destination: FieldSchema, url: str) -> None:
    if destination.kind == "base-url":
        if not url.startswith(f"{{{destination.name}}}/"):
            raise Malformed(f"only the user can supply the URL: start with {{{destination.name}}}/")
    elif SLOT.search("/".join(url.split("/")[:3])):
        raise Malformed("a host that varies must be the destination, a field of kind 'base-url'")
    else:
        split_url(url)


def _check_slots(schema: OperationSchema, found: list[str], where: str) -> None:
    names = [field.name for field in schema.fields]
    for name in found:
        if name not in names:
            raise Malformed(f"{quoted(where)} uses {quoted(name)}, which is not among its fields")
        if found.count(name) > 1:
            raise Malformed(f"{quoted(where)} uses {quoted(name)} twice")
    for field in schema.operation.user_fields:
        if field.name not in found:
            raise Malformed(
                f"only the user can supply the {field.name}, "
                f"so {quoted(where)} must show where {{{field.name}}} is"
            )


def _slots(pattern: object) -> Iterator[str]:
    if isinstance(pattern, dict):
        for inner in pattern.values():
            yield from _slots(inner)
    elif isinstance(pattern, str) and (slot := SLOT.fullmatch(pattern)):
        yield slot[1]
