"""Downloads from a Maven repository, with Maven, Gradle or any other client of that layout."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.maven import gradle_repositories, maven_repositories


def _reader() -> type[Reader]:
    from enforcer.integrations.maven.reader import MavenReader

    return MavenReader


INTEGRATION = Integration(
    name="maven",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    package_clients=(maven_repositories.MAVEN, gradle_repositories.GRADLE),
)
