"""Points pip and uv at the granted indexes that they would not find by themselves.

The first is the main one. Poetry takes its indexes from the project alone.
"""

from collections.abc import Sequence

from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants
from enforcer.integrations.pypi import project_indexes


def configure(grants: LaunchGrants) -> ClientConfig:
    settings = _pip(_indexes_for("pip", "uv", grants))
    # Its own settings come along, and say more than a variable can: names, order and spelling.
    if "uv" not in grants.by_client:
        settings |= _uv(_indexes_for("uv", "pip", grants), grants.cwd)
    return ClientConfig({name: value for name, value in settings.items() if value})


def _indexes_for(client: str, other: str, grants: LaunchGrants) -> list[str]:
    """Two clients' indexes are never mixed: a public one would compete with a company's."""
    own = grants.by_client.get(client) or grants.by_client.get(other, ())
    by_client = {index for indexes in grants.by_client.values() for index in indexes}
    by_url = [index for index in grants.destinations if index not in by_client]
    ordered = [index for index in grants.destinations if index in by_url or index in own]
    # Another client's grant may have named one of these first.
    return ordered if ordered[:1] == by_url[:1] else list(dict.fromkeys([*own, *by_url]))


def _pip(indexes: Sequence[str]) -> dict[str, str]:
    if not indexes:
        return {}
    main, *extra = (index.removesuffix("/") for index in indexes)
    plain = (index.split("/")[2] for index in indexes if index.startswith("http://"))
    return {
        "PIP_INDEX_URL": main,
        "PIP_EXTRA_INDEX_URL": " ".join(extra),
        "PIP_TRUSTED_HOST": " ".join(plain),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }


def _uv(indexes: Sequence[str], cwd: str) -> dict[str, str]:
    """Not UV_DEFAULT_INDEX or UV_INDEX, which `uv add` would write into pyproject.toml."""
    if not indexes:
        return {}
    project = project_indexes.read(cwd)
    # The project may keep an index of its own for certain packages.
    unnamed = (index for index in indexes if index not in project.named)
    # To uv, another spelling is another index, and the lock file is out of date.
    urls = [index if index in project.slashed else index.removesuffix("/") for index in unnamed]
    if not urls or project.has_main:
        return {}
    return {"UV_INDEX_URL": urls[0], "UV_EXTRA_INDEX_URL": " ".join(urls[1:])}
