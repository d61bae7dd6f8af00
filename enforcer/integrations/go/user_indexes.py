"""Finds the proxies and the checksum database that the user's go is set to use."""

import json
import os
import re

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem


def _go(system: UserSystem) -> list[Index]:
    settings = _settings(system)
    entries = [entry.strip() for entry in re.split("[,|]", settings["GOPROXY"])]
    proxies = []
    for entry in filter(None, entries):
        if entry in ("off", "direct"):  # go tries nothing after these
            break
        proxies.append(entry)
    # NAME[+KEY] [URL]
    name, *location = settings["GOSUMDB"].split()
    databases = [] if name == "off" else location or [name.partition("+")[0]]
    return [Index(_with_scheme(url)) for url in proxies + databases]


def _settings(system: UserSystem) -> dict[str, str]:
    environment = system.environment
    own = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME')}/.config"
    file = environment.get("GOENV") or f"{own}/go/env"
    program = system.program("go")
    installs = [environment.get("GOROOT"), os.path.realpath(program).rsplit("/", 2)[0]]
    has_file = bool(system.read_settings(file))
    system.require_trusted([*(f"{each}/go.env" for each in installs if each), *[file] * has_file])
    variables = {
        **environment,
        "GOENV": file if has_file else "off",
        "GOTOOLCHAIN": "local",  # or it could download another go, and run that
        "GOWORK": "off",
    }
    return dict(json.loads(system.run([program, "env", "-json", "GOPROXY", "GOSUMDB"], variables)))


def _with_scheme(url: str) -> str:
    return url if ":/" in url or url.startswith("/") else f"https://{url}"


GO = PackageClient("go", "go.download", r"GO(?:PROXY|SUMDB|ENV|ROOT)", _go)
