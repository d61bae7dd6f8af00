"""Finds the registries that the user's npm is set to use."""

import json
import os
import re
import tempfile
from typing import Any

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem


def _npm(system: UserSystem) -> list[Index]:
    environment = {**system.environment, "npm_config_update_notifier": "false"}
    command = [system.program("npm"), "config", "list", "--global"]
    given = {name.lower(): value for name, value in environment.items()}
    home, variable = environment.get("HOME", ""), "npm_config_globalconfig"
    others = {name: value for name, value in environment.items() if name.lower() != variable}

    def require_trusted(file: str) -> None:
        system.require_trusted([home + file[1:] if file.startswith("~/") else file])

    def ask(global_file: str, *options: str) -> str:
        """With the flag alone, the user's own setting would win."""
        with tempfile.TemporaryDirectory() as scratch:  # a run may have written npm's own cache
            places = [
                f"--globalconfig={global_file}",
                f"--cache={scratch}",
                f"--logs-dir={scratch}",
            ]
            variables = others | {variable: global_file, "TMPDIR": scratch}
            return system.run([*command, *options, *places], variables)

    require_trusted(given.get("npm_config_userconfig") or "~/.npmrc")
    # npm acts on its global file as it loads it, so first it is asked only where that is.
    file = given.get(variable) or _global_file(ask(os.devnull, "--long", "--no-json"))
    require_trusted(file)
    settings: dict[str, Any] = json.loads(ask(file, "--json"))
    scoped = [
        Index(url, f"{key.removesuffix(':registry')}/*")
        for key, url in settings.items()
        if re.fullmatch(r"@[\w.~-]+:registry", key)
    ]
    return [Index(settings["registry"]), *scoped]


def _global_file(listing: str) -> str:
    """The listing has each layer of settings, the weakest first."""
    files = map(json.loads, re.findall(r'^; globalconfig = (".*") ; overridden', listing, re.M))
    prefix = json.loads(re.findall(r'^prefix = (".*?")\s*$', listing, re.M)[-1])
    return [f"{prefix}/etc/npmrc", *(each for each in files if each != os.devnull)][-1]


NPM = PackageClient("npm", "npm.download", r"(?i:npm_config_).+", _npm)
