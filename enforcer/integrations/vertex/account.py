"""Finds Claude Code's set-up for Vertex AI, and what a run needs of it."""

import re
import shlex

from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.config.agents import REFRESH, File, Layer, Table
from enforcer.errors import EnforcerError
from enforcer.integrations.claude import key_helper, settings, unused_settings
from enforcer.integrations.common.accounts import AgentHost, FoundAccount
from enforcer.integrations.vertex.credentials import FILE_VARIABLE, TOKEN_URL, GoogleCredentials

_PASSED = r"CLAUDE_CODE_\w*VERTEX\w*|(DIS|EN)ABLE_PROMPT_CACHING\w*"
_BASE_URL, _PROJECT = "ANTHROPIC_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_PROJECT_ID"
_NO_METADATA = {"METADATA_SERVER_DETECTION": "none"}  # no run can reach that server
_USUAL_REGION = "us-east5"
_PROJECT_ID = re.compile(r"[A-Za-z0-9][\w.:-]*", re.ASCII)
# Told to skip the login, the agent would also skip its search for a model that the project has.
# So it gets this login, and the gateway answers its request for a token.
_LOGIN_FILE = "google-placeholder.json"
_LOGIN: Table = {
    "type": "authorized_user",
    **dict.fromkeys(("client_id", "client_secret", "refresh_token"), PLACEHOLDER),
}


def find(host: AgentHost) -> FoundAccount | None:
    if not settings.is_on(host.variables.get("CLAUDE_CODE_USE_VERTEX")):
        return None
    unused_settings.warn(host, f"{_PROJECT}|{FILE_VARIABLE}|CLOUD_ML_REGION")
    credentials, own_url = GoogleCredentials(host), settings.base_url(host, _BASE_URL)
    project = settings.variable(host, _PROJECT) or credentials.project()
    if not _PROJECT_ID.fullmatch(project):
        raise EnforcerError(f"set {_PROJECT} to the ID of your project on Vertex AI")
    regions = _regions(host)
    grants = [
        f"vertex.model {shlex.quote(own_url or _api(region))} project={project} region={region}"
        for region in regions.values()
    ]
    environment = settings.variables_like(host, _PASSED) | regions | {_PROJECT: project}
    environment |= settings.custom_betas(host)
    if own_url:
        environment[_BASE_URL] = own_url
    if settings.is_on(host.variables.get("CLAUDE_CODE_SKIP_VERTEX_AUTH")):
        return key_helper.with_own_keys(host, Layer(grants=grants, environment=environment))
    environment |= {FILE_VARIABLE: f"{{directory}}/{_LOGIN_FILE}", **_NO_METADATA}
    layer = Layer(
        grants=[*grants, f"{REFRESH} {TOKEN_URL.rpartition('/')[0]}"],
        environment=environment,
        files={
            _LOGIN_FILE: File.model_validate({"set": _LOGIN}),
            "settings.json": File.model_validate({"drop": [f"env.{FILE_VARIABLE}"]}),
        },
    )
    headers = settings.account_headers(host)
    files, commands = credentials.files(), credentials.commands()
    return FoundAccount(credentials.issue, layer, files, commands, headers=headers)


def _regions(host: AgentHost) -> dict[str, str]:
    """By the variable that names each."""
    given = settings.variables_like(host, r"CLOUD_ML_REGION|VERTEX_REGION_\w+")
    regions = {"CLOUD_ML_REGION": _USUAL_REGION}
    regions |= {name: text.strip() for name, text in given.items() if text.strip()}
    return {name: settings.checked_region(region, name) for name, region in regions.items()}


def _api(region: str) -> str:
    if region == "global":
        return "https://aiplatform.googleapis.com/v1"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{region}-aiplatform.googleapis.com/v1"
