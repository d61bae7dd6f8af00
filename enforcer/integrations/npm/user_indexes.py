"""Finds the registries that the user's npm, pnpm, Yarn or bun is set to use."""

import json
import mmap
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from enforcer.errors import EnforcerError
from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem
from enforcer.integrations.npm import settings
from enforcer.integrations.npm.settings import SCOPE, Registries

# Neither Yarn nor bun is started: a shim would download it first. Their defaults are in their code.
_YARN_DEFAULT = (
    rb"""(?:YARN_REGISTRY = '|npmRegistryServer:\{[^}]*default:"|url: "(?=\S+/yarn/-/))"""
    rb"(https://[\w.-]+)"
)
_YARN_CODE = ("../lib/cli.js", "lib/corepack.cjs")  # beside the command, or else that itself
_BUN_DEFAULT = rb"(https://registry\.(?!yarn)[a-z]+\.[a-z]+/)"


def _npm(system: UserSystem) -> list[Index]:
    registries, is_default = _ask_npm(system)
    # For the public registry, Yarn 1 has a name of its own, and writes that into lock files.
    alias = _yarn_default(system) if is_default else None
    return _indexes(registries) + ([Index(alias, is_optional=True)] if alias else [])


def _pnpm(system: UserSystem) -> list[Index]:
    environment, directory = system.environment, settings.pnpm_directory(system.environment)
    own = Registries(settings.variable(environment, "pnpm_config_registry"))
    own = own.over(_read(system, f"{directory}/config.yaml", settings.in_pnpm_yaml))
    for name in ("auth.ini", "rc"):
        own = own.over(_read(system, f"{directory}/{name}", settings.in_npmrc))
    own = own.over(_shared(system)[0])
    return _indexes(own if own.main else own._replace(main=_pnpm_default(system)))


def _yarn(system: UserSystem) -> list[Index]:
    """The project chooses the version, so this has the registries of Yarn 1 and of later ones."""
    environment, home = system.environment, system.environment.get("HOME")
    name = environment.get("YARN_RC_FILENAME") or ".yarnrc.yml"
    modern = Registries(environment.get("YARN_NPM_REGISTRY_SERVER"))
    modern = modern.over(_read(system, f"{home}/{name}", settings.in_yarnrc_yml))
    classic = Registries(environment.get("YARN_REGISTRY"))
    classic = classic.over(_read(system, f"{home}/.yarnrc", settings.in_yarnrc))
    shared, is_default = _shared(system)
    classic = (shared._replace(main=None) if is_default else shared).over(classic)
    if not (modern.main or classic.main):
        modern = modern._replace(main=_yarn_default(system) or shared.main)
    return sorted(_indexes(modern) + _indexes(classic), key=lambda index: bool(index.packages))


def _bun(system: UserSystem) -> list[Index]:
    environment = system.environment
    own = Registries(environment.get("BUN_CONFIG_REGISTRY"))
    for base in filter(None, map(environment.get, ("XDG_CONFIG_HOME", "HOME"))):
        own = own.over(_read(system, f"{base}/.bunfig.toml", settings.in_bunfig))
    own = own.over(_shared(system)[0])
    main = own.main or _found_in(system, system.program("bun"), _BUN_DEFAULT)
    return _indexes(own._replace(main=main))


def _indexes(registries: Registries) -> list[Index]:
    """bun takes a token at the end of a URL, and no selection may hold that."""
    found = [(registries.main, None), *((url, f"{s}/*") for s, url in registries.scopes.items())]
    return [Index(re.split(r":?_(?:auth|password)", url)[0], only) for url, only in found if url]


def _read(system: UserSystem, file: str, parse: Callable[[str], Registries]) -> Registries:
    return parse((system.read_settings(file) or b"").decode("utf-8-sig"))


def _shared(system: UserSystem) -> tuple[Registries, bool]:
    """The other clients read npm's settings too, even where there is no npm."""
    environment = system.environment
    try:
        system.program("npm")
    except FileNotFoundError:
        own = Registries(settings.variable(environment, "npm_config_registry"))
        return own.over(
            _read(system, f"{environment.get('HOME')}/.npmrc", settings.in_npmrc)
        ), False
    return _ask_npm(system)


def _pnpm_default(system: UserSystem) -> str:
    with tempfile.TemporaryDirectory() as empty:
        environment = {"HOME": empty, "PATH": system.environment["PATH"]}
        environment["COREPACK_ENABLE_NETWORK"] = "0"
        return system.run(
            [system.program("pnpm"), "config", "get", "registry"], environment
        ).strip()


def _yarn_default(system: UserSystem) -> str | None:
    """corepack knows it too, and can bring Yarn into a run."""
    for name in ("yarn", "corepack"):
        try:
            command = os.path.realpath(system.program(name))
        except (FileNotFoundError, EnforcerError):
            continue
        beside = (os.path.normpath(f"{command}/../{each}") for each in _YARN_CODE)
        if url := _found_in(system, next(filter(os.path.isfile, beside), command), _YARN_DEFAULT):
            return url
    return None


def _found_in(system: UserSystem, code: str, pattern: bytes) -> str | None:
    system.require_trusted([code])
    with open(code, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        found = re.search(pattern, content)
        return found[1].decode() if found else None


def _ask_npm(system: UserSystem) -> tuple[Registries, bool]:
    """Also whether the main one is npm's default."""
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
    listing = ask(os.devnull, "--long", "--no-json")
    file = given.get(variable) or _global_file(listing)
    require_trusted(file)
    found: dict[str, Any] = json.loads(ask(file, "--json"))
    scopes = {
        key.removesuffix(":registry"): url
        for key, url in found.items()
        if re.fullmatch(f"{SCOPE}:registry", key)
    }
    default = re.findall(r'^(?:; )?registry = "(.*?)/?"', listing, re.M)[:1]
    return Registries(found["registry"], scopes), [found["registry"].rstrip("/")] == default


def _global_file(listing: str) -> str:
    """The listing has each layer of settings, the weakest first."""
    files = map(json.loads, re.findall(r'^; globalconfig = (".*") ; overridden', listing, re.M))
    prefix = json.loads(re.findall(r'^prefix = (".*?")\s*$', listing, re.M)[-1])
    return [f"{prefix}/etc/npmrc", *(each for each in files if each != os.devnull)][-1]


_OF_NPM = r"(?i:npm_config_).+"
CLIENTS = (
    PackageClient("npm", "npm.download", _OF_NPM, _npm, ("npx", "corepack")),
    PackageClient("pnpm", "npm.download", rf"{_OF_NPM}|(?i:pnpm_config_).+", _pnpm, ("pnpx",)),
    PackageClient("yarn", "npm.download", rf"{_OF_NPM}|YARN_\w+", _yarn, ("yarnpkg",)),
    PackageClient("bun", "npm.download", rf"{_OF_NPM}|BUN_CONFIG_REGISTRY", _bun, ("bunx",)),
)
