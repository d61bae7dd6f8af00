"""Downloads from an npm registry, with npm, pnpm, Yarn or bun."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.npm import clients, user_indexes


def _reader() -> type[Reader]:
    from enforcer.integrations.npm.reader import NpmReader

    return NpmReader


INTEGRATION = Integration(
    name="npm",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    configure_clients=clients.configure,
    package_clients=user_indexes.CLIENTS,
)
