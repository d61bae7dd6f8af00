"""Has pnpm use the store that it uses outside.

It chooses by trying hard links, which in a run succeed only within the project. It records its
choice in node_modules, and will not work with one that records another.
"""

import os
import re
import shutil

from enforcer.integrations.common.client_config import ClientConfig, RunSettings
from enforcer.integrations.common.volumes import project_volume
from enforcer.integrations.npm import settings

_OLD_STORES = ("v3", "v10")


def pinned(run: RunSettings) -> ClientConfig:
    path = run.environment.get("PATH")
    if not any(shutil.which(name, path=path) for name in ("pnpm", "corepack")):
        return ClientConfig()
    if (store := _default_store(run)) is None:
        return ClientConfig()
    directory = settings.pnpm_directory({**run.environment, "HOME": run.home})
    environment, files = {}, {}
    # Up to version 10, pnpm's settings are in npm's format, and it reads ~/.npmrc as well.
    text = run.read(rc := f"{directory}/rc")
    both = f"{text}\n{run.read(f'{run.home}/.npmrc')}"
    if not re.search(r"^\s*store-dir\s*=", both, re.M):
        if run.can_replace(rc):
            files[rc] = f"{text}\nstore-dir={store}\n"
        elif any(os.path.isdir(f"{store}/{each}") for each in _OLD_STORES):  # npm warns of it
            environment["npm_config_store_dir"] = store
    text = run.read(config := f"{directory}/config.yaml")
    if "storeDir" not in text:
        if run.can_replace(config) and not text.lstrip().startswith("{"):
            files[config] = f"{text}\n{settings.as_yaml({'storeDir': store})}"
        else:
            environment["pnpm_config_store_dir"] = store
    unset = {k: v for k, v in environment.items() if not settings.variable(run.environment, k)}
    return ClientConfig(unset, files=files)


def _default_store(run: RunSettings) -> str | None:
    """None if no hard link can leave the project outside either, so that pnpm decides alike."""
    if volume := project_volume(run.project, run.home):
        return None if volume == run.project else f"{volume}/.pnpm-store"
    data = run.environment.get("XDG_DATA_HOME") or f"{run.home}/.local/share"
    return f"{run.environment.get('PNPM_HOME') or f'{data}/pnpm'}/store"
