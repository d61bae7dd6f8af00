"""What all model providers share: finding what a request asks a provider to do on the network."""

from pathlib import Path

from enforcer.config.agents import REFRESH
from enforcer.integrations.common.integration import Integration

# It has no reader. The router passes each reading to `inspection`.
INTEGRATION = Integration(
    name="models",
    operations=Path(__file__).with_name("operations.toml"),
    agent_operations=(REFRESH,),
)
