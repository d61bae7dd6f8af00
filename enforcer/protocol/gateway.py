"""Between the planner and the gateway.

The gateway sends Hello and the planner answers with Setup. From then on the gateway, which can open
no file, asks for what it needs of the host. Each Request gets one Reply with its `id`.
"""

import hashlib
import json
from typing import Any, Literal, NamedTuple

from enforcer.authority.operations import Operation
from enforcer.config.mcp import Server
from enforcer.config.mcp_oauth import Client
from enforcer.config.operations import OperationSchema
from enforcer.protocol.http import OwnIndexes
from enforcer.protocol.issued import CustomHeaders, IssuedCredential
from enforcer.protocol.messages import Model, one_of

# The longest message holds an MCP server's tools and instructions, escaped to ASCII.
MAX_MESSAGE = 80 * 1024 * 1024
PROXY_VARIABLES = frozenset(
    name
    for kind in ("http", "https", "all", "no")
    for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
)
# A shorter secret is not searched for, since it would match ordinary words.
SHORTEST_SECRET = 8

Routes = dict[str, tuple[str, int]]  # `--connect-to`: endpoint pattern -> host and port


class Hello(Model):
    certificate: str  # of the run's own certificate authority, in PEM


class McpServer(Model):
    server: Server
    start: str | None  # a line to pass on unchanged to its sandbox; None for a server at a URL
    pin_path: str  # these two are only shown to the user
    offered_path: str
    headers: dict[str, str] = {}
    secrets: list[str] = []  # to mask, beyond its `credentials`
    has_login: bool = False  # whether to look for an OAuth login, under the scope mcp:NAME
    problem: str | None = None  # why it cannot be used
    if_it_exits: str = ""  # advice for the user


class Secrets(Model):
    """Each table is by credential scope."""

    values: dict[str, str] = {}
    users: dict[str, str] = {}  # where the value is a password from git's credential helper
    headers: dict[str, str] = {}  # where an agent's account names its own
    custom: dict[str, CustomHeaders] = {}
    logins: dict[str, str | None] = {}  # the URL at which each is refreshed, if it can be
    issued: list[str] = []  # those to ask for with IssueCredential


class Setup(Model):
    schemas: list[OperationSchema]  # those beyond the shipped ones
    secrets: Secrets
    routes: Routes
    private_domains: list[str] = []
    proxy_variables: dict[str, str]
    upstream_ca: str  # PEM
    ask: bool
    forbidden: list[str] = []
    optional_endpoints: list[str]
    servers: dict[str, McpServer]
    server_operations: list[Operation]


class Listing(NamedTuple):
    """An MCP server's tools and instructions: the text that the model sees before any call."""

    tools: dict[str, dict[str, Any]]
    instructions: str = ""

    @property
    def digest(self) -> str:
        return digest_of(self)

    def changes_from(self, pinned: "Listing") -> list[str]:
        """The tools that are new or different. One that is gone can do no harm."""
        return [
            name
            for name, tool in self.tools.items()
            if digest_of(tool) != digest_of(pinned.tools.get(name))
        ]


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


# Gateway to planner. No request names a file to read or to write.


class Request(Model):
    id: int = 0


class LookUpHost(Request):
    """The reply is Addresses."""

    type: Literal["look-up-host"] = "look-up-host"
    name: str


class ConnectSocket(Request):
    """To a Unix socket that the user has named in a grant. The reply is Sockets."""

    type: Literal["connect-socket"] = "connect-socket"
    path: str


class Listen(Request):
    """On the loopback, at a port that the user has named in a grant. The reply is Sockets."""

    type: Literal["listen"] = "listen"
    port: int


class HasServer(Request):
    """Is there a server at this socket's path or loopback port? The reply is YesOrNo."""

    type: Literal["has-server"] = "has-server"
    at: str | int


class IsOptional(Request):
    """Is this process an agent that can do without the endpoint? The reply is YesOrNo."""

    type: Literal["is-optional"] = "is-optional"
    endpoint: str
    pid: int


class FindIndexes(Request):
    """Is this process a package client, and which indexes are the user's? The reply is Indexes."""

    type: Literal["find-indexes"] = "find-indexes"
    pid: int


class ReadCredential(Request):
    """One that the user has added during the run. The reply is Secret."""

    type: Literal["read-credential"] = "read-credential"
    number: int  # from the monitor's CredentialAdded


class ReadLogin(Request):
    """The reply is Tokens, with no refresh token."""

    type: Literal["read-login"] = "read-login"
    scope: str


class IssueCredential(Request):
    """It may start a helper that the user's own settings name. The reply is Issued."""

    type: Literal["issue-credential"] = "issue-credential"
    scope: str


class LockLogin(Request):
    """The reply is Tokens, or EAGAIN while another process holds the lock."""

    type: Literal["lock-login"] = "lock-login"
    scope: str


class SaveLogin(Request):
    """Only under the lock. The reply is Tokens."""

    type: Literal["save-login"] = "save-login"
    scope: str
    access: str
    refresh: str
    identity: str
    lifetime: int  # seconds


class UnlockLogin(Request):
    """The reply is Done."""

    type: Literal["unlock-login"] = "unlock-login"
    scope: str


class CheckServerCode(Request):
    """Before each start of a stdio server. The reply is Done."""

    type: Literal["check-server-code"] = "check-server-code"
    server: str


class ReadPin(Request):
    """The reply is Pinned."""

    type: Literal["read-pin"] = "read-pin"
    server: str


class WritePin(Request):
    """A listing that is not accepted goes beside the pin, for comparing. The reply is Done."""

    type: Literal["write-pin"] = "write-pin"
    server: str
    listing: Listing
    accepted: bool


class ResolvePath(Request):
    """A path in a tool's arguments, as the run would reach it. The reply is ResolvedPath."""

    type: Literal["resolve-path"] = "resolve-path"
    text: str
    writes: bool


# Planner to gateway.


class Reply(Model):
    id: int = 0


class Done(Reply):
    type: Literal["done"] = "done"


class Error(Reply):
    """In place of any other reply."""

    type: Literal["error"] = "error"
    errno: int
    message: str


class Addresses(Reply):
    type: Literal["addresses"] = "addresses"
    addresses: list[str]


class Indexes(Reply):
    type: Literal["indexes"] = "indexes"
    own: OwnIndexes | None


class Sockets(Reply):
    type: Literal["sockets"] = "sockets"
    count: int  # of the descriptors that come with it


class YesOrNo(Reply):
    type: Literal["yes-or-no"] = "yes-or-no"
    yes: bool


class Secret(Reply):
    type: Literal["secret"] = "secret"
    value: str
    user: str = ""


class Tokens(Reply):
    type: Literal["tokens"] = "tokens"
    access: str = ""
    refresh: str = ""
    identity: str = ""
    expiry: float | None = None  # seconds since 1970
    is_writable: bool = False
    client: Client | None = None  # of an MCP server's login


class Issued(Reply):
    type: Literal["issued"] = "issued"
    credential: IssuedCredential


class Pinned(Reply):
    type: Literal["pinned"] = "pinned"
    listing: Listing | None  # None only if there has never been one


class ResolvedPath(Reply):
    type: Literal["resolved-path"] = "resolved-path"
    path: str
    protected_by: str | None


REQUESTS = one_of(
    LookUpHost
    | ConnectSocket
    | Listen
    | HasServer
    | IsOptional
    | FindIndexes
    | ReadCredential
    | ReadLogin
    | IssueCredential
    | LockLogin
    | SaveLogin
    | UnlockLogin
    | CheckServerCode
    | ReadPin
    | WritePin
    | ResolvePath
)
REPLIES = one_of(
    Done
    | Error
    | Addresses
    | Indexes
    | Sockets
    | YesOrNo
    | Secret
    | Tokens
    | Issued
    | Pinned
    | ResolvedPath
)
