"""An example integration: downloads from a made-up kind of package index."""

from pathlib import Path

from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem
from enforcer.integrations.common.reader import Reader


def _reader() -> type[Reader]:
    from enforcer.integrations.gems.reader import GemReader

    return GemReader


def _configure(grants: LaunchGrants) -> ClientConfig:
    return ClientConfig({"GEM_SOURCE": grants.destinations[0]} if grants.destinations else {})


def _user_indexes(system: UserSystem) -> list[Index]:
    settings = system.read_settings(f"{system.environment['HOME']}/.gem-sources") or b""
    return [Index(url) for url in settings.decode().split()]


INTEGRATION = Integration(
    name="gems",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    configure_clients=_configure,
    package_clients=(PackageClient("gem", "gems.download", r"GEM_\w+", _user_indexes),),
)
