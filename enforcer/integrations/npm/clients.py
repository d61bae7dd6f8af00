"""Points the clients at the granted registries that they would not find by themselves.

This goes into the run's copy of the user's settings, so that a project's own still come first. A
variable would override those, and a package would come from another registry than it does bare.
"""

import os
import re
import shutil
from collections.abc import Iterable

from enforcer.authority.kinds.web import split_url
from enforcer.config.agent_logins import PLACEHOLDER
from enforcer.config.files import peek
from enforcer.integrations.common.client_config import ClientConfig, LaunchGrants
from enforcer.integrations.npm import pnpm_store, settings
from enforcer.integrations.npm.settings import SCOPE, Registries, table
from enforcer.paths import lineage

_MAX_PROJECT_SETTINGS = 64 * 1024
# The gateway stands between a client and the network, so these would only lead past it.
_TRANSPORT = re.compile(r"p?npm_config_(?:ca|cafile|cert|key|proxy|https?_proxy)", re.IGNORECASE)


def configure(grants: LaunchGrants) -> ClientConfig:
    store = pnpm_store.pinned(grants.settings)
    environment, files = dict(store.environment), dict(store.files)
    if shutil.which("npm", path=grants.settings.environment.get("PATH")):
        # npm would look for a newer npm and post an audit, and each is a refusal or a question.
        environment["npm_config_update_notifier"] = "false"
        if grants.selections or not grants.endpoints:
            environment["npm_config_audit"] = "false"
    if grants.selections:
        clients = _Clients(grants)
        environment |= clients.environment
        files |= clients.files
    return ClientConfig(environment, files=files)


class _Clients:
    def __init__(self, grants: LaunchGrants) -> None:
        self._grants, self._run = grants, grants.settings
        given = self._run.environment
        self.environment = dict.fromkeys(filter(_TRANSPORT.fullmatch, given), "")
        self.files: dict[str, str] = {}
        self._npmrc = settings.variable(given, "npm_config_userconfig") or self._in_home(".npmrc")
        self._yarnrc_yml = self._in_home(given.get("YARN_RC_FILENAME") or ".yarnrc.yml")
        wanted = self._wanted("npm")
        self._point_npm(wanted)
        self._point_yarn(self._wanted("yarn") if "yarn" in grants.by_client else wanted)
        main = wanted.main or next((urls[0] for urls in grants.by_client.values()), None)
        if main and "COREPACK_NPM_REGISTRY" not in given:
            self.environment["COREPACK_NPM_REGISTRY"] = main.removesuffix("/")
        if any(url.split("/")[2] in grants.credential_hosts for url in grants.destinations):
            # Under a project's `npmAlwaysAuth`, Yarn sends nothing until it has a token.
            self.environment["YARN_NPM_AUTH_TOKEN"] = PLACEHOLDER

    def _wanted(self, client: str) -> Registries:
        """Of the granted registries, those that this client's name or a URL stood for."""
        by_client = self._grants.by_client
        own = by_client.get(client, ())
        of_others = {url for urls in by_client.values() for url in urls if url not in own}
        scopes, unscoped = {}, []
        for selection in self._grants.selections:
            if (registry := selection.patterns["registry"]) in of_others:
                continue
            if scope := re.match(f"({SCOPE})/", selection.patterns["package"]):
                scopes[scope[1]] = registry
            else:
                unscoped.append(registry)
        if by_client:
            return Registries(next((url for url in own if url in unscoped), None), scopes)
        return Registries(self._main_among(unscoped), scopes)

    def _main_among(self, urls: list[str]) -> str | None:
        """The user's own or else the first, but never one that is kept for a scope."""
        own = settings.in_npmrc(self._run.read(self._npmrc))
        others = [
            settings.in_yarnrc_yml(self._run.read(self._yarnrc_yml)),
            *map(settings.in_npmrc, self._in_project(".npmrc")),
            *map(settings.in_yarnrc_yml, self._in_project(".yarnrc.yml")),
        ]
        scoped = {_slashed(url) for each in (own, *others) for url in each.scopes.values()}
        if (main := _slashed(own.main)) in urls:
            return main
        return next((url for url in urls if url not in scoped), None)

    def _point_npm(self, wanted: Registries) -> None:
        """pnpm, bun and Yarn 1 read this file too."""
        text = self._run.read(self._npmrc)
        own = settings.in_npmrc(text)
        changes = {
            f"{scope}:registry": url
            for scope, url in wanted.scopes.items()
            if not self._is_granted(own.scopes.get(scope))
        }
        if wanted.main and not self._is_granted(own.main) and not self._would_divert_yarn():
            changes["registry"] = wanted.main
        if not self._run.can_replace(self._npmrc):
            self.environment |= {f"npm_config_{key}": url for key, url in changes.items()}
            if "registry" in changes:
                self.environment["pnpm_config_registry"] = changes["registry"]
        elif changes:
            kept = (
                line for line in text.split("\n") if line.partition("=")[0].strip() not in changes
            )
            self.files[self._npmrc] = "\n".join([*kept, *map("=".join, changes.items()), ""])
        for name, url in self._run.environment.items():
            if wanted.main and name.lower() == "npm_config_registry" and not self._is_granted(url):
                self.environment[name] = wanted.main

    def _would_divert_yarn(self) -> bool:
        """Yarn 1 puts any .npmrc before its own settings. npm needs no line to find its own."""
        if "npm" not in self._grants.by_client:
            return False
        texts = [self._run.read(self._in_home(".yarnrc")), *self._in_project(".yarnrc")]
        return any(settings.in_yarnrc(text).main for text in texts)

    def _point_yarn(self, wanted: Registries) -> None:
        """From version 2 on, it reads none of npm's settings."""
        if (own := settings.yaml_table(self._run.read(self._yarnrc_yml))) is None:
            return
        pointed = {"npmRegistryServer": wanted.main.removesuffix("/")} if wanted.main else {}
        plain = [url[1] for url in map(split_url, self._grants.destinations) if url[0] == "http"]
        document = {**pointed, **({"unsafeHttpWhitelist": plain} if plain else {}), **own}
        scopes = dict(table(own.get("npmScopes")))
        for scope, url in wanted.scopes.items():
            scopes[scope[1:]] = {
                "npmRegistryServer": url.removesuffix("/"),
                **table(scopes.get(scope[1:])),
            }
        if scopes:
            document["npmScopes"] = scopes
        if self._run.can_replace(self._yarnrc_yml):
            self.files[self._yarnrc_yml] = settings.as_yaml(document)
        elif "npmRegistryServer" in pointed.keys() - own.keys():
            self.environment["YARN_NPM_REGISTRY_SERVER"] = pointed["npmRegistryServer"]

    def _is_granted(self, url: str | None) -> bool:
        return _slashed(url) in self._grants.destinations

    def _in_home(self, name: str) -> str:
        return os.path.join(self._run.home, name)

    def _in_project(self, name: str) -> Iterable[str]:
        """These can only keep a client from being pointed somewhere."""
        for directory in lineage(self._grants.cwd):
            if directory == self._run.home:
                return
            yield peek(f"{directory}/{name}", _MAX_PROJECT_SETTINGS)


def _slashed(url: str | None) -> str | None:
    return url and url.rstrip("/") + "/"
