"""Points pip and uv at the granted indexes. The first is the main one."""

from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants


def configure(grants: LaunchGrants) -> ClientConfig:
    if not (indexes := grants.destinations):
        return ClientConfig()
    # Without its slash, as lock files record it.
    main, *extra = (index.removesuffix("/") for index in indexes)
    plain = (index.split("/")[2] for index in indexes if index.startswith("http://"))
    settings = {
        "PIP_INDEX_URL": main,
        "PIP_EXTRA_INDEX_URL": " ".join(extra),
        "PIP_TRUSTED_HOST": " ".join(plain),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_DEFAULT_INDEX": main,
        "UV_INDEX": " ".join(extra),
    }
    return ClientConfig({name: value for name, value in settings.items() if value})
