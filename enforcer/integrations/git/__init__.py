"""git over HTTPS, with any host."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.git import clients


def _reader() -> type[Reader]:
    from enforcer.integrations.git.reader import GitReader

    return GitReader


INTEGRATION = Integration(
    name="git",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    basic_user=b"x-access-token",
    configure_clients=clients.configure,
)
