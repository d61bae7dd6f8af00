"""Anthropic's models on Amazon Bedrock. See also profiles/claude.toml."""

from pathlib import Path

from enforcer.integrations.bedrock import account, requests
from enforcer.integrations.claude import ALLOWLIST
from enforcer.integrations.common.integration import Integration, ModelApi

_MODEL_OPERATIONS = ("bedrock.model", "bedrock.profiles")

INTEGRATION = Integration(
    name="bedrock",
    operations=Path(__file__).with_name("operations.toml"),
    model_api=ModelApi(_MODEL_OPERATIONS, ALLOWLIST, unwrap=requests.unwrap),
    agent_operations=(*_MODEL_OPERATIONS, requests.RESOURCE),
    find_account=account.find,
)
