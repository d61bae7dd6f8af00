"""APIs that a schema describes: at a fixed address, or below a base URL that the user names."""

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader


def _reader() -> type[Reader]:
    from enforcer.integrations.rest.reader import RestReader

    return RestReader


INTEGRATION = Integration(
    name="rest",
    load_reader=_reader,
    extensible=True,
)
