"""One MCP server as an agent's settings define it. No error here quotes a value."""

import base64
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from enforcer.config import mcp_secrets
from enforcer.config.mcp import Server
from enforcer.config.mcp_dialects import Dialect
from enforcer.errors import EnforcerError
from enforcer.text import quoted

MAX_CHARACTERS = 128 * 1024  # of one server's definition
_TRANSPORTS = ("stdio", "http", "streamable-http", "streamable_http", "sse")
_HEADER = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
# The gateway writes these itself.
_OWN_HEADERS = re.compile(
    r"host|connection|transfer-encoding|content-(?:length|type)|accept(?:-encoding)?"
    r"|mcp-(?:session-id|protocol-version|method|name)"
)
_LOGIN_IN_URL = re.compile(r"(https?://)([^/?#]*)@(.*)", re.DOTALL)
_BRIDGE = re.compile(r"(?:\S*/)?(?:npx|bunx|pnpx) mcp-remote(?:@\S+)? https?://\S+")
_OF_BRIDGE = Dialect(variable=r"\$\{(?P<name>\w+)\}")


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _as_scope(value: Any) -> Any:
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _as_name(value: Any) -> Any:
    return value.get("name") if isinstance(value, dict) else value


def _spelled(*names: str, default: Any = "") -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


_Text = Annotated[str, BeforeValidator(_as_text)]
_Scope = Annotated[str, BeforeValidator(_as_scope)]


class OAuthClient(BaseModel):
    """A client that the user has registered with the server's issuer by hand."""

    model_config = ConfigDict(frozen=True)
    client_id: str = _spelled("clientId", "client_id")
    client_secret: str = _spelled("clientSecret", "client_secret")
    port: int = _spelled("callbackPort", "callback_port", default=0)
    scopes: _Scope = ""


class _Entry(BaseModel):
    """The keys of all the agents, none of which gives another's a different meaning."""

    type: str = "stdio"
    command: str = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    env_vars: list[Annotated[str, BeforeValidator(_as_name)]] = []
    cwd: str = ""
    url: str = _spelled("httpUrl", "url")
    headers: dict[str, _Text] = _spelled("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    auth_provider: str = _spelled("authProviderType", default="dynamic_discovery")
    oauth: OAuthClient = OAuthClient()
    scopes: _Scope = ""


class Definition(NamedTuple):
    server: Server
    cwd: str = ""
    headers: Mapping[str, str] = {}
    client: OAuthClient = OAuthClient()
    unset: tuple[str, ...] = ()  # variables that it refers to in vain

    @property
    def secrets(self) -> list[str]:
        """The values to mask."""
        found = [*mcp_secrets.in_words(self._words), *mcp_secrets.in_pairs(self._pairs)]
        found += filter(None, [self.client.client_secret])
        return list(dict.fromkeys(filter(mcp_secrets.is_distinctive, found)))

    @property
    def may_hold_secret(self) -> bool:
        return bool(self.client.client_secret) or mcp_secrets.may_hold_one(self._words, self._pairs)

    @property
    def _words(self) -> list[str]:
        return [*self.server.command, *filter(None, [self.server.url])]

    @property
    def _pairs(self) -> list[tuple[str, str]]:
        return [*self.server.environment.items(), *self.headers.items()]


def define(entry: object, dialect: Dialect, variables: Mapping[str, str]) -> Definition:
    """Raises EnforcerError, whose text goes on from the server's name."""
    if not isinstance(entry, dict) or len(repr(entry)) > MAX_CHARACTERS:
        raise EnforcerError(f"its settings are not a table of {MAX_CHARACTERS} characters at most")
    try:
        given = _Entry.model_validate({k: v for k, v in entry.items() if v is not None})
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        raise EnforcerError(f"its {quoted(key)} has the wrong form; correct it") from None
    lacking = [key for key in dialect.unsupported if entry.get(key)]
    lacking += ["authProviderType"] * (given.auth_provider != "dynamic_discovery")
    if lacking:
        raise EnforcerError(f"{lacking[0]} is not supported; give it a header with a variable")
    if given.type not in _TRANSPORTS:
        raise EnforcerError(f"its type is not one of {', '.join(_TRANSPORTS)}")
    if not (given.url or given.command):
        raise EnforcerError("it has neither a command nor a url")
    expansion = _Expansion(dialect, variables)
    try:
        definition = (_remote if given.url else _local)(given, expansion)
        definition = _without_bridge(definition, variables)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        unset = "".join(f"; set {name}" for name in expansion.unset[:1])
        raise EnforcerError(f"its {key} is malformed{unset}") from None
    given_to_it = given.env.keys() if definition.server.url else ()
    unset_names = [name for name in expansion.unset if name not in given_to_it]
    return definition._replace(unset=tuple(dict.fromkeys(unset_names)))


def spells_out_secret(entry: object, dialect: Dialect) -> bool:
    """Whether the file itself may hold one, and not just the name of a variable."""
    try:
        return define(
            entry, dialect.model_copy(update={"unset_is_empty": True}), {}
        ).may_hold_secret
    except EnforcerError:
        return True


class _Expansion:
    def __init__(self, dialect: Dialect, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self.unset: list[str] = []
        self._dialect = dialect

    def __call__(self, text: str, *, is_value: bool = False) -> str:
        """In a command, a `$NAME` that is not set may be meant for a shell, so it always stays."""

        def value_of(reference: re.Match[str]) -> str:
            groups = reference.groupdict()
            name, default = groups["name"] or groups["bare"], groups.get("default")
            value = self.variables.get(name)
            if default is not None:
                return value or default
            if value is None and (is_value or groups["name"]):
                self.unset.append(name)
            if value is None:
                return "" if is_value and self._dialect.unset_is_empty else reference[0]
            return value

        pattern = self._dialect.variable
        return re.sub(pattern, value_of, text) if pattern else text

    def look_up(self, name: str) -> str:
        if not (value := self.variables.get(name, "")):
            self.unset.append(name)
        return value


def _local(given: _Entry, expand: _Expansion) -> Definition:
    passed = {name: expand.variables[name] for name in given.env_vars if name in expand.variables}
    own = {name: expand(value, is_value=True) for name, value in given.env.items()}
    command = tuple(map(expand, [given.command, *given.args]))
    return Definition(Server(command=command, environment=passed | own), expand(given.cwd))


def _without_bridge(definition: Definition, variables: Mapping[str, str]) -> Definition:
    """`npx mcp-remote URL` only passes messages on, and would need a browser to log in."""
    words = [word for word in definition.server.command if word not in ("-y", "--yes")]
    if len(words) < 3 or not _BRIDGE.fullmatch(" ".join(words[:3])):
        return definition
    pairs = (value.partition(":") for option, value in pairwise(words) if option == "--header")
    given = _Entry.model_validate({"url": words[2], "headers": {k.strip(): v for k, _, v in pairs}})
    # It expands these itself, from the variables that it is given.
    return _remote(given, _Expansion(_OF_BRIDGE, {**variables, **definition.server.environment}))


def _remote(given: _Entry, expand: _Expansion) -> Definition:
    url = expand(given.url).strip().partition("#")[0]
    headers = {name.lower(): expand(text, is_value=True) for name, text in given.headers.items()}
    for name, variable in given.env_http_headers.items():
        if value := expand.look_up(variable):
            headers[name.lower()] = value
    if given.bearer_token_env_var and (token := expand.look_up(given.bearer_token_env_var)):
        headers["authorization"] = f"Bearer {token}"
    if login := _LOGIN_IN_URL.fullmatch(url):
        url = login[1] + login[3]
        basic = base64.b64encode(unquote_to_bytes(login[2] + ":" * (":" not in login[2])))
        headers.setdefault("authorization", f"Basic {basic.decode()}")
    headers = {k: v.strip() for k, v in headers.items() if not _OWN_HEADERS.fullmatch(k)}
    for name, value in headers.items():
        if not _HEADER.fullmatch(name) or not re.fullmatch(r"[ -~\t]*", value):
            raise EnforcerError("one of its headers is not one line of ASCII; correct it")
    client = given.oauth.model_copy(
        update={
            "client_id": expand(given.oauth.client_id),
            "client_secret": expand(given.oauth.client_secret, is_value=True),
            "scopes": given.oauth.scopes or given.scopes,
        }
    )
    server = Server(url=quote(url, safe="%/:?@[]!$&'()*+,;=", errors="replace"))
    return Definition(server, headers=headers, client=client)
