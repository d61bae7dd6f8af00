"""Downloads from a Go module proxy or checksum database."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.go import clients, user_indexes


def _reader() -> type[Reader]:
    from enforcer.integrations.go.reader import GoReader

    return GoReader


INTEGRATION = Integration(
    name="go",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    configure_clients=clients.configure,
    package_clients=(user_indexes.GO,),
)
