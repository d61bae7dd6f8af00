"""Model providers' APIs, and what a request asks the provider to do on the network."""

from pathlib import Path

from enforcer.config.agents import REFRESH
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.models.apis import DIALECT_OF


def _reader() -> type[Reader]:
    from enforcer.integrations.models.screening import ModelScreen

    return ModelScreen


INTEGRATION = Integration(
    name="models",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    agent_operations=(*DIALECT_OF, "chatgpt.account", "google.account", REFRESH),
)
