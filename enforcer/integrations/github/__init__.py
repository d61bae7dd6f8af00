"""GitHub and GitHub Enterprise, by REST and GraphQL."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.github import clients, login, schema


def _reader() -> type[Reader]:
    from enforcer.integrations.github.reader import GitHubReader

    return GitHubReader


INTEGRATION = Integration(
    name="github",
    operations=Path(__file__).with_name("operations"),
    load_reader=_reader,
    lazy_modules=(
        "graphql",
        *(
            f"{__name__}.{name}"
            for name in ("graphql", "graphql_reader", "mutations", "next_grant")
        ),
    ),
    extensible=True,
    agent_operations=("github.host",),  # a look-up, which any workflow may need
    check_schema=schema.check,
    credential=login.CREDENTIAL,
    configure_clients=clients.configure,
)
