"""Finds the indexes that the user's pip, uv or Poetry is set to use."""

import importlib.util
import os
import re
import subprocess
import sys
import tomllib

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem


def _pip_command(system: UserSystem) -> list[str]:
    """Not the pip on PATH: an editable install puts the project on its import path."""
    has_pip = importlib.util.find_spec("pip")
    return [sys.executable if has_pip else system.system_program("python3"), "-I", "-m", "pip"]


def _pip(system: UserSystem) -> list[Index]:
    environment, pip = system.environment, _pip_command(system)
    home, shared = environment.get("HOME", ""), environment.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    bases = [*shared.split(":"), environment.get("XDG_CONFIG_HOME") or f"{home}/.config"]
    directories = ["/etc", f"{home}/.pip", sys.prefix, *(f"{base}/pip" for base in bases)]
    files = [f"{each}/pip.conf" for each in directories]
    system.require_trusted([*files, environment.get("PIP_CONFIG_FILE")])
    settings = dict(
        re.findall(r"^(\S+)='(.*)'$", system.run([*pip, "config", "list"], environment), re.M)
    )

    def setting(name: str) -> list[str]:
        keys = (f"{section}.{name}" for section in (":env:", "install", "global"))
        value: str = next((settings[key] for key in keys if key in settings), "")
        return value.replace("\\n", " ").split()

    main = setting("index-url") or [_default(system.run([*pip, "install", "--help"], environment))]
    return [Index(url) for url in main + setting("extra-index-url")]


def _uv(system: UserSystem) -> list[Index]:
    """uv has no command that prints its settings."""
    environment = system.environment
    main = environment.get("UV_DEFAULT_INDEX") or environment.get("UV_INDEX_URL")
    extra = f"{environment.get('UV_INDEX', '')} {environment.get('UV_EXTRA_INDEX_URL', '')}".split()
    own = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME')}/.config"
    files = [f"{own}/uv/uv.toml", "/etc/xdg/uv/uv.toml", "/etc/uv/uv.toml"]
    for file in [environment["UV_CONFIG_FILE"]] if "UV_CONFIG_FILE" in environment else files:
        if (content := system.read_settings(file)) is None:
            continue
        settings = tomllib.loads(content.decode("utf-8-sig"))
        for index in settings.get("index", []):
            if index.get("default"):
                main = main or index["url"]
            elif not index.get("explicit"):
                extra.append(index["url"])
        for table in (settings, settings.get("pip", {})):
            main = main or table.get("index-url")
            extra += table.get("extra-index-url", [])
    main = main or _uv_default(system)
    return [Index(re.sub(r"^[\w-]+=", "", url)) for url in (main, *extra)]


def _uv_default(system: UserSystem) -> str:
    uv = system.program("uv")
    return _default(system.run([uv, "pip", "install", "--help"], system.environment))


def _poetry(system: UserSystem) -> list[Index]:
    """The sources in a project's pyproject.toml do not count, since anyone may have written it."""
    environment = system.environment
    own = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME')}/.config"
    directory = environment.get("POETRY_CONFIG_DIR") or f"{own}/pypoetry"
    content = system.read_settings(f"{directory}/config.toml") or b""
    settings = tomllib.loads(content.decode("utf-8-sig"))
    repositories = {
        re.sub(r"\W", "_", name).upper(): table["url"]
        for name, table in dict(settings.get("repositories", {})).items()
        if "url" in table
    }
    for variable, url in environment.items():
        if found := re.fullmatch(r"POETRY_REPOSITORIES_(\w+)_URL", variable):
            repositories[found[1]] = url
    # Poetry's own main index is fixed. This is the setting of the plugin that replaces it.
    plugin = dict(dict(settings.get("plugins", {})).get("pypi_mirror", {}))
    mirror = environment.get("POETRY_PYPI_MIRROR_URL") or plugin.get("url")
    return [Index(url) for url in (mirror or _public_index(system), *repositories.values())]


def _public_index(system: UserSystem) -> str:
    """No command of Poetry's prints it, but pip and uv have the same one built in."""
    try:
        usage = system.run(
            [*_pip_command(system), "install", "--help"], {"PIP_CONFIG_FILE": os.devnull}
        )
    except (OSError, subprocess.CalledProcessError):
        return _uv_default(system)
    return _default(usage)


def _default(usage: str) -> str:
    """The client's built-in index, as its help text gives it."""
    found: list[str] = re.findall(r"--index-url.*?default:?\s+<?(https?://[^\s>)]+)", usage, re.S)
    return found[0]


PIP = PackageClient("pip", "pypi.download", r"PIP_\w+", _pip)
UV = PackageClient("uv", "pypi.download", r"UV_\w+", _uv)
POETRY = PackageClient("poetry", "pypi.download", r"POETRY_\w+_(?:DIR|URL)", _poetry)
