"""GitHub and GitHub Enterprise, by REST and GraphQL."""

from pathlib import Path

from enforcer.config.operations import OperationSchema
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.github import clients, login, schema


def _reader() -> type[Reader]:
    from enforcer.integrations.github.reader import GitHubReader

    return GitHubReader


def _check(described: OperationSchema) -> None:
    if described.name != "github.host":  # the one operation that is about no repository
        schema.check(described)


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
    check_schema=_check,
    credential=login.CREDENTIAL,
    configure_clients=clients.configure,
)
