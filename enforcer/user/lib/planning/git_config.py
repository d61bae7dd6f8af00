"""Reads git's settings with the system's git, and writes them in git's format."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from enforcer.errors import EnforcerError
from enforcer.paths import SYSTEM_PATH
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.provenance import trusted_file

TIMEOUT_SECONDS = 5


class Setting(NamedTuple):
    key: str
    value: str
    file: str = ""  # empty if a variable gave it


Settings = list[Setting]


def read_file(file: str) -> Settings:
    """Includes are listed and not followed. Raises EnforcerError."""
    return _list(quoted(file), ["--file", file, "--no-includes"], {})


def read_variables(environment: Mapping[str, str]) -> Settings:
    """What GIT_CONFIG_COUNT and GIT_CONFIG_PARAMETERS say. Raises EnforcerError."""
    if not (environment.get("GIT_CONFIG_COUNT") or environment.get("GIT_CONFIG_PARAMETERS")):
        return []
    no_files = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return _list("its GIT_CONFIG variables", ["--no-includes"], _own(environment) | no_files)


def read_in_force(repository: str, system: str | None, environment: Mapping[str, str]) -> Settings:
    """All that git obeys in this repository, which is not trusted. Raises EnforcerError."""
    places = {"GIT_DIR": repository, "GIT_CONFIG_SYSTEM": system or os.devnull}
    return _list(f"the settings of {quoted(repository)}", [], _own(environment) | places)


def last(settings: Settings, key: str) -> Setting | None:
    return next((each for each in reversed(settings) if each.key == key), None)


def value_of(settings: Settings, key: str) -> str:
    return found.value if (found := last(settings, key)) else ""


def is_on(settings: Settings, key: str) -> bool:
    return is_true(value_of(settings, key))


def is_true(value: str) -> bool:
    return value.lower() not in ("", "0", "false", "no", "off")


def as_text(settings: Iterable[Setting]) -> str:
    return "".join(map(_as_lines, settings))


def _as_lines(setting: Setting) -> str:
    section, _, name = setting.key.rpartition(".")
    section, has_subsection, subsection = section.partition(".")
    header = f"{section} {_in_quotes(subsection)}" if has_subsection else section
    return f"[{header}]\n\t{name} = {_in_quotes(setting.value)}\n"


def _in_quotes(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


def _own(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name.startswith("GIT_CONFIG_") or name in ("HOME", "XDG_CONFIG_HOME")
    }


def _list(what: str, options: list[str], environment: Mapping[str, str]) -> Settings:
    git = shutil.which("git", path=SYSTEM_PATH)
    if git is None:
        return []
    trusted_file(git)  # a run of root's could have left it
    try:
        result = subprocess.run(
            [git, "config", *options, "--list", "--null", "--show-origin"],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EnforcerError(f"git cannot read {what}: {printable(str(error))}") from error
    if result.returncode:
        # Going on would leave the user's hooks directory unprotected.
        message = printable(os.fsdecode(result.stderr).strip())
        raise EnforcerError(f"git cannot read {what}: {message}")
    fields, settings = os.fsdecode(result.stdout).split("\0")[:-1], []
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        settings.append(Setting(key, value if has_value else "true", origin.partition(":")[2]))
    return settings
