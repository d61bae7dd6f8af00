"""Finds Claude Code's set-up for Bedrock, and what a run needs of it."""

import json
import shlex

from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.config.agents import Layer
from enforcer.integrations.bedrock.credentials import BEARER_TOKEN, AwsCredentials
from enforcer.integrations.bedrock.requests import ARN, RESOURCE
from enforcer.integrations.claude import key_helper, settings, unused_settings
from enforcer.integrations.common.accounts import AgentHost, FoundAccount

_PASSED = (
    r"CLAUDE_(CODE|ENABLE)_\w*BEDROCK\w*|ANTHROPIC_BEDROCK_(REGION_PREFIX|SERVICE_TIER)"
    r"|ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION|(DIS|EN)ABLE_PROMPT_CACHING\w*"
)
_CHOOSING = "awsCredentialExport|AWS_(PROFILE|REGION|ACCESS_KEY_ID|BEARER_TOKEN_BEDROCK)"
_BASE_URL = "ANTHROPIC_BEDROCK_BASE_URL"
# The agent follows these only for token counts and for inference profiles.
_ENDPOINTS = {
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "bedrock.model",
    "AWS_ENDPOINT_URL_BEDROCK": "bedrock.profiles",
}
_SECOND_REGION = "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"


def find(host: AgentHost) -> FoundAccount | None:
    if not settings.is_on(host.variables.get("CLAUDE_CODE_USE_BEDROCK")):
        return None
    unused_settings.warn(host, _CHOOSING)
    credentials, own_url = AwsCredentials(host), settings.base_url(host, _BASE_URL)
    grants = _api_grants(host, credentials.region, own_url)
    grants += [f"{RESOURCE} {arn}" for arn in _own_arns(host)]
    environment = settings.variables_like(host, _PASSED) | {"AWS_REGION": credentials.region}
    environment |= settings.custom_betas(host)
    if own_url:
        environment[_BASE_URL] = own_url
    for name, operation in _ENDPOINTS.items():
        if url := settings.base_url(host, name):
            environment[name] = url
            grants.append(f"{operation} {shlex.quote(url)}")
    if settings.is_on(host.variables.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH")):
        return key_helper.with_own_keys(host, Layer(grants=grants, environment=environment))
    # With a token, the agent looks for no key. Told to skip the login, it would also skip its
    # search for a model that the account may use.
    layer = Layer(grants=grants, environment=environment | {BEARER_TOKEN: PLACEHOLDER})
    return credentials.account(layer)


def _api_grants(host: AgentHost, region: str, own_url: str) -> list[str]:
    if own_url:
        return [f"bedrock.{name} {shlex.quote(own_url)}" for name in ("model", "profiles")]
    second = settings.variable(host, _SECOND_REGION) or region
    regions = region, settings.checked_region(second, _SECOND_REGION)
    return [
        *(f"bedrock.model https://bedrock-runtime.{each}.amazonaws.com" for each in regions),
        f"bedrock.profiles https://bedrock.{region}.amazonaws.com",
    ]


def _own_arns(host: AgentHost) -> list[str]:
    """Those that the user has named as a model: in variables, settings or `--model`."""
    words = list(host.command)
    texts = [
        *settings.variables_like(host, r"(ANTHROPIC|CLAUDE_CODE)_\w*MODEL\w*").values(),
        *(json.dumps(value) for key, value in host.settings.items() if "model" in key.lower()),
        *(
            after if flag.endswith("model") else flag
            for flag, after in zip(words, [*words[1:], ""], strict=True)
            if flag.partition("=")[0] in ("--model", "--fallback-model")
        ),
    ]
    return [found[0] for text in texts for found in ARN.finditer(text)]
