"""GitHub and GitHub Enterprise, by REST and GraphQL."""

from pathlib import Path

from enforcer.authority.kinds.git import GITHUB
from enforcer.integrations.common.credential_scopes import HostCredential
from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.github import clients, schema


def _reader() -> type[Reader]:
    from enforcer.integrations.github.reader import GitHubReader

    return GitHubReader


INTEGRATION = Integration(
    name="github",
    operations=Path(__file__).with_name("operations"),
    load_reader=_reader,
    lazy_modules=(
        "graphql",
        *(f"{__name__}.{name}" for name in ("graphql", "graphql_reader", "mutations")),
    ),
    extensible=True,
    check_schema=schema.check,
    credential=HostCredential("github", GITHUB, ("GH_TOKEN", "GITHUB_TOKEN")),
    configure_clients=clients.configure,
)
