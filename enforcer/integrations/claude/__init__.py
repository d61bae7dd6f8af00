"""Claude Code, and Anthropic's API. See also profiles/claude.toml."""

from pathlib import Path

from enforcer.integrations.claude import key_helper
from enforcer.integrations.claude.conversations import ClaudeConversations
from enforcer.integrations.common.integration import Integration, ModelApi

ALLOWLIST = Path(__file__).with_name("allowlist.toml")
_MODEL_OPERATIONS = ("anthropic.model",)

INTEGRATION = Integration(
    name="claude",
    operations=Path(__file__).with_name("operations.toml"),
    model_api=ModelApi(_MODEL_OPERATIONS, ALLOWLIST),
    agent_operations=_MODEL_OPERATIONS,
    conversations=ClaudeConversations(),
    find_account=key_helper.find,
)
