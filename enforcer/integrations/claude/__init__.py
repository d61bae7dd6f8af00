"""Claude Code, and Anthropic's API. See also profiles/claude.toml."""

from pathlib import Path

from enforcer.integrations.claude.conversations import ClaudeConversations
from enforcer.integrations.common.integration import Integration, ModelApi

_MODEL_OPERATIONS = ("anthropic.model",)

INTEGRATION = Integration(
    name="claude",
    operations=Path(__file__).with_name("operations.toml"),
    model_api=ModelApi(_MODEL_OPERATIONS, Path(__file__).with_name("allowlist.toml")),
    agent_operations=_MODEL_OPERATIONS,
    conversations=ClaudeConversations(),
)
