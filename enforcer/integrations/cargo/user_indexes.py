"""Finds the registries that the user's cargo is set to use, without running it."""

import glob
import mmap
import os
import re
import tomllib
from typing import Any

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem

_DEFAULT_SOURCE = "crates-io"  # its name in cargo's settings
_SPARSE = "sparse+"


def _cargo(system: UserSystem) -> list[Index]:
    """A git index is left out: cargo clones it, which is `git.fetch`."""
    settings = _settings(system)
    registries = {
        _as_variable(name): table["index"]
        for name, table in dict(settings.get("registries", {})).items()
        if "index" in table
    }
    for variable, url in system.environment.items():
        if found := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            registries[found[1]] = url
    sources = {name: dict(table) for name, table in dict(settings.get("source", {})).items()}
    by_url = {table.get("registry"): name for name, table in sources.items()}

    def url_of(name: str) -> str | None:
        """None for a source on disk, such as a vendored directory."""
        for _ in range(len(sources) + 1):
            table = sources.get(name, {})
            if "replace-with" in table:
                name = table["replace-with"]
            elif name == _DEFAULT_SOURCE:
                return _built_in_index(system)
            else:
                return table.get("registry") if table else registries[_as_variable(name)]
        raise ValueError("sources replace each other in a circle")

    others = (url_of(by_url[url]) if url in by_url else url for url in registries.values())
    urls = map(str, [url_of(_DEFAULT_SOURCE), *others])
    return [Index(url.removeprefix(_SPARSE)) for url in urls if url.startswith(_SPARSE)]


def _settings(system: UserSystem) -> dict[str, Any]:
    environment = system.environment
    home = environment.get("CARGO_HOME") or f"{environment.get('HOME')}/.cargo"
    for name in ("config", "config.toml"):  # cargo reads only the first that exists
        if (content := system.read_settings(f"{home}/{name}")) is not None:
            return tomllib.loads(content.decode("utf-8-sig"))
    return {}


def _as_variable(name: str) -> str:
    return name.upper().replace("-", "_")


def _built_in_index(system: UserSystem) -> str:
    """No command prints it, but it is the one sparse URL in the program."""
    environment = system.environment
    rustup = environment.get("RUSTUP_HOME") or f"{environment.get('HOME')}/.rustup"
    toolchains = sorted(glob.glob(f"{glob.escape(rustup)}/toolchains/*/bin/cargo"))
    for program in [system.program("cargo"), *toolchains]:
        if os.path.basename(os.path.realpath(program)) == "cargo" and system.read_settings(program):
            with (
                open(program, "rb") as file,
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
            ):
                if found := re.search(rb"sparse\+https://[a-z.]+/", content):
                    return found[0].decode()
    raise FileNotFoundError("found no cargo that has a sparse index built in")


CARGO = PackageClient(
    "cargo", "cargo.download", r"(?:CARGO|RUSTUP)_HOME|CARGO_REGISTRIES_\w+_INDEX", _cargo
)
