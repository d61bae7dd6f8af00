"""Finds the indexes that the user's pip or uv is set to use."""

import importlib.util
import re
import sys
import tomllib

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem


def _pip(system: UserSystem) -> list[Index]:
    environment = system.environment
    # Not the pip on PATH: an editable install puts the project on its import path.
    has_pip = importlib.util.find_spec("pip")
    python = sys.executable if has_pip else system.system_program("python3")
    pip = [python, "-I", "-m", "pip"]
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
    if not main:
        uv = system.program("uv")
        main = _default(system.run([uv, "pip", "install", "--help"], environment))
    return [Index(re.sub(r"^[\w-]+=", "", url)) for url in (main, *extra)]


def _default(usage: str) -> str:
    """The client's built-in index, as its help text gives it."""
    found: list[str] = re.findall(r"--index-url.*?default:?\s+<?(https?://[^\s>)]+)", usage, re.S)
    return found[0]


PIP = PackageClient("pip", "pypi.download", r"PIP_\w+", _pip)
UV = PackageClient("uv", "pypi.download", r"UV_\w+", _uv)
