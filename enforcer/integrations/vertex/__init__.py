"""Anthropic's models on Google's Vertex AI. See also profiles/claude.toml."""

from pathlib import Path
from typing import Any

from enforcer.integrations.claude import ALLOWLIST
from enforcer.integrations.common.integration import Integration, ModelApi
from enforcer.integrations.common.model_requests import Unwrapped, headers_without
from enforcer.integrations.common.reader import HttpCall
from enforcer.integrations.vertex import account

_MODEL_OPERATIONS = ("vertex.model",)


async def _unwrap(call: HttpCall, document: dict[str, Any]) -> Unwrapped:
    """Google's own headers can name another project, or another identity."""
    return Unwrapped(document, headers=headers_without(call, b"x-goog-"))


INTEGRATION = Integration(
    name="vertex",
    operations=Path(__file__).with_name("operations.toml"),
    model_api=ModelApi(_MODEL_OPERATIONS, ALLOWLIST, unwrap=_unwrap),
    agent_operations=_MODEL_OPERATIONS,
    find_account=account.find,
)
