"""Downloads of crates from a sparse registry."""

from pathlib import Path

from enforcer.integrations.cargo import user_indexes
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader


def _reader() -> type[Reader]:
    from enforcer.integrations.cargo.reader import CargoReader

    return CargoReader


INTEGRATION = Integration(
    name="cargo",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    sends_bare_token=True,
    package_clients=(user_indexes.CARGO,),
)
