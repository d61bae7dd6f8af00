"""Gemini CLI, and Google's Gemini and Code Assist APIs. See also profiles/gemini.toml."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration, ModelApi
from enforcer.integrations.gemini.conversations import GeminiConversations

_MODEL_OPERATIONS = ("gemini.model", "codeassist.model")

INTEGRATION = Integration(
    name="gemini",
    operations=Path(__file__).with_name("operations.toml"),
    model_api=ModelApi(
        _MODEL_OPERATIONS, Path(__file__).with_name("allowlist.toml"), tools_are_keys=True
    ),
    agent_operations=(*_MODEL_OPERATIONS, "google.account"),
    conversations=GeminiConversations(),
)
