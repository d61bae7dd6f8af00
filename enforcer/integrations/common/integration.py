"""The description that each integration's folder exports."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from enforcer.config.operations import OperationSchema
from enforcer.integrations.common.accounts import AccountFinder
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants
from enforcer.integrations.common.conversations import ConversationFormat
from enforcer.integrations.common.credential_scopes import HostCredential
from enforcer.integrations.common.model_requests import Unwrap, as_it_is
from enforcer.integrations.common.package_clients import PackageClient
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.common.routing import Routing


class ModelApi(NamedTuple):
    """A model provider's API. The gateway checks each request's body against its allowlist."""

    operations: tuple[str, ...]  # those that call a model
    allowlist: Path  # in the format of models/allowlist.toml
    tools_are_keys: bool = False  # whether a tool is named by a key, instead of by its `type`
    unwrap: Unwrap = as_it_is


class Integration(NamedTuple):
    name: str  # of the folder, and what an operation's `reader` key says
    operations: Path | None = None  # a TOML file of `[[operations]]`, or a folder of them
    # A function that imports the reader, since only the gateway needs one.
    load_reader: Callable[[], type[Reader]] | None = None
    # Modules that the reader imports later still. The gateway keeps their code in memory.
    lazy_modules: tuple[str, ...] = ()
    # Whether a profile may describe more operations for this reader.
    extensible: bool = False
    # Raises Malformed for a schema that this reader could not enforce.
    check_schema: Callable[[OperationSchema], None] | None = None
    credential: HostCredential | None = None
    # If set, a bare token is sent as this user's Basic password instead of as a bearer token.
    basic_user: bytes | None = None
    # Whether a token is the whole of the Authorization header, with no "Bearer".
    sends_bare_token: bool = False
    configure_clients: Callable[[LaunchGrants], ClientConfig] | None = None
    package_clients: tuple[PackageClient, ...] = ()
    model_api: ModelApi | None = None
    # A function that imports the class which follows an account to another host.
    load_routing: Callable[[], type[Routing]] | None = None
    find_account: AccountFinder | None = None  # what an account's `finder` key names
    conversations: ConversationFormat | None = None
    # Operations that an agent needs in order to run at all. A workflow always allows them.
    agent_operations: tuple[str, ...] = ()
