"""Downloads from a Python package index, with pip, uv or Poetry."""

from pathlib import Path

from enforcer.integrations.common.integration import Integration
from enforcer.integrations.common.reader import Reader
from enforcer.integrations.pypi import clients, user_indexes


def _reader() -> type[Reader]:
    from enforcer.integrations.pypi.reader import PythonIndexReader

    return PythonIndexReader


INTEGRATION = Integration(
    name="pypi",
    operations=Path(__file__).with_name("operations.toml"),
    load_reader=_reader,
    configure_clients=clients.configure,
    package_clients=(user_indexes.PIP, user_indexes.UV, user_indexes.POETRY),
)
