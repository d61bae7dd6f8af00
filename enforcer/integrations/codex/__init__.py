"""Codex, and OpenAI's API, which many other servers copy. See also profiles/codex.toml."""

from pathlib import Path

from enforcer.integrations.codex.conversations import CodexConversations
from enforcer.integrations.common.integration import Integration, ModelApi
from enforcer.integrations.common.routing import Routing

_MODEL_OPERATIONS = ("openai.model",)


def _routing() -> type[Routing]:
    from enforcer.integrations.codex.workspaces import WorkspaceRouting

    return WorkspaceRouting


INTEGRATION = Integration(
    name="codex",
    operations=Path(__file__).with_name("operations.toml"),
    model_api=ModelApi(_MODEL_OPERATIONS, Path(__file__).with_name("allowlist.toml")),
    load_routing=_routing,
    agent_operations=(*_MODEL_OPERATIONS, "chatgpt.account"),
    conversations=CodexConversations(),
)
