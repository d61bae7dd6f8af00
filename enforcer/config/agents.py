"""`[agents.NAME]`: how an agent is set up inside a run. All that differs between agents is data."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import NOWHERE
from enforcer.text import quoted

Table = dict[str, JsonValue]
REFRESH = "login.refresh"


def _is_relative_path(names: str) -> bool:
    return "\0" not in names and {"", ".", ".."}.isdisjoint(names.split("/"))


def _check_entry(text: str) -> str:
    if text.startswith("~") or "**" in text or not _is_relative_path(text.removesuffix("/")):
        raise ValueError(f"{quoted(text)} is not a name in the agent's directory, such as 'rules'")
    return text


def _check_carried(text: str) -> str:
    _check_entry(text.removeprefix("~/"))
    return text


def _check_generated(text: str) -> str:
    if not _is_relative_path(text.removeprefix("/etc/")) or text.startswith("~") or "*" in text:
        raise ValueError(f"{quoted(text)} is not a file in the agent's directory or below /etc")
    return text


def _check_source(text: str) -> str:
    if not _is_relative_path(text.removeprefix("/")):
        raise ValueError(f"{quoted(text)} is not a path such as 'settings.json' or '~/.tool.json'")
    return text


def _check_directory(text: str) -> str:
    if not text.startswith("~/.") or "*" in text or not _is_relative_path(text.removesuffix("/")):
        raise ValueError(f"{quoted(text)} is not a dot-directory in the home, such as '~/.agent'")
    return text.removesuffix("/")


def _check_token_url(text: str) -> str:
    try:
        url = KINDS["url"].pattern(text, NOWHERE)
    except Malformed as error:
        raise ValueError(str(error)) from error
    if not url.startswith("https://") or not url.endswith("token"):
        raise ValueError(f"{quoted(text)} is not an https:// address that ends in 'token'")
    return url


def _check_endpoint(text: str) -> str:
    try:
        return KINDS["endpoint"].pattern(text, NOWHERE)
    except Malformed as error:
        raise ValueError(str(error)) from error


Entry = Annotated[str, AfterValidator(_check_entry)]
AgentName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class File(_Table):
    """A settings file that is generated for each run. Keys are dotted paths, and may hold `*`."""

    sources: list[Annotated[str, AfterValidator(_check_source)]] = Field([], alias="from")
    # Patterns for an administrator's files, which overrule this one. They are copied less `drop`.
    managed: list[Annotated[str, Field(pattern=r"^/etc/[^\x00]+$")]] = []
    text: str | None = None
    comments: bool = False  # whether the user's JSON may have them
    keep: list[str] | None = None
    drop: list[str] = []
    defaults: Table = {}
    set: Table = {}
    mcp: str | None = None  # the key that lists MCP servers
    variables: str | None = None  # the key of a table that counts as the user's environment
    api: str | None = None  # the key with which the user names another address for the API
    # The agent ignores this file unless it is root's. Rootless, its content goes into that one.
    rootless: Entry | None = None
    paths: list[str] = []  # keys that hold paths or commands; the user is told what is not in view
    left_out: dict[str, str] = {}  # a key that has no effect in a run -> what the user is told
    # Files beside it that the agent can load on top. They are copied less `drop` and `mcp`.
    variants: Entry | None = None
    # The keys whose change in a run is reported as discarded, less those that the agent changes.
    watch: list[str] | None = None
    volatile: list[str] = []

    @property
    def is_document(self) -> bool:
        return bool(self.model_fields_set - {"sources", "text", "paths", "watch", "volatile"})


class Layer(_Table):
    """Settings that an agent, its account or one of its `unless` tables adds to a run."""

    grants: list[str] = []
    environment: dict[Variable, Text] = {}
    arguments: list[Text] = []
    files: dict[Annotated[str, AfterValidator(_check_generated)], File] = {}


class Login(_Table):
    """A JSON file in which the agent keeps its tokens, and the keys that hold them."""

    file: Entry
    access: str
    refresh: str | None = None
    identity: str | None = None
    expires: str | None = None  # milliseconds since 1970; without it, a JWT's own claim counts
    refreshed: str | None = None  # an ISO 8601 time
    keep: list[str] = []  # the file's other keys that are copied into the run
    url: Annotated[str, AfterValidator(_check_token_url)] | None = None
    lock: Entry | None = None  # a directory that the agent makes while it refreshes

    @model_validator(mode="after")
    def _check_refresh(self) -> Self:
        if (self.refresh is None) != (self.url is None):
            raise ValueError("`refresh` and `url` go together")
        return self


class Account(Layer):
    """One way to authenticate: an API key or a login."""

    credential: str = ""
    variables: list[Variable] = []
    login: Login | None = None
    finder: str | None = None  # the integration that tells whether the user has it, and how
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    api: str | None = None


class Agent(Layer):
    directory: Annotated[str, AfterValidator(_check_directory)] | None = None
    directory_variable: Variable | None = None
    home_variable: Variable | None = None
    api: str = ""
    api_variable: Variable | None = None
    carry: list[Annotated[str, AfterValidator(_check_carried)]] = []
    hide: list[Entry] = []  # secrets among what is carried
    instructions: list[Entry] = []  # files in which `@PATH` imports another
    volatile: list[Entry] = []  # what `carry` matches, but the agent makes by itself
    history: list[Entry] = []
    history_name: AgentName | None = None  # runs with another name have another history
    conversations: str | None = None  # the integration that knows their format
    import_history: Literal["on-resume", "always", "never"] = "on-resume"
    needless: list[Annotated[str, AfterValidator(_check_endpoint)]] = []
    accounts: dict[str, Account] = {}
    unless: dict[str, Layer] = {}
