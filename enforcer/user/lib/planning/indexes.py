"""`pypi.download pip`, `pypi.download uv`, `npm.download npm`: the indexes of the user's client.

The client is asked outside the sandbox, so nothing of the project's may take part: not its
settings, not its programs, not its modules. Nor may anything that a run left elsewhere.
"""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from enforcer.authority.kinds.base import Malformed
from enforcer.config.files import Route, follow, read_start
from enforcer.errors import EnforcerError
from enforcer.locations import SYSTEM_PATH
from enforcer.paths import is_within, lineage
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.programs import NODE_HOMES, Code, is_javascript, planted_program
from enforcer.user.lib.planning.provenance import real_file
from enforcer.user.lib.writelog import lookup

PATIENCE_SECONDS = 20
_BY_CLIENT = re.compile(r"\s*(pypi\.download\s+(?:pip|uv)|npm\.download\s+npm)(\s.*)?", re.DOTALL)
_SETTINGS = re.compile(r"HOME|XDG_CONFIG_\w+|PIP_\w+|UV_\w+|(?i:npm_config_).+")
_MAX_SETTINGS_BYTES = 1 << 20


def spell_out(text: str, environment: Mapping[str, str], project: str | None) -> list[str]:
    """A selection for each index, the main one first. Any other selection is left as it is."""
    match = _BY_CLIENT.fullmatch(text)
    if not match:
        return [text]
    (operation, client), rest = match[1].split(), match[2] or ""
    own = {name: value for name, value in environment.items() if _SETTINGS.fullmatch(name)}
    entries = [*environment.get("PATH", "").split(":"), *SYSTEM_PATH.split(":")]
    own["PATH"] = ":".join(entry for entry in dict.fromkeys(entries) if _may_search(entry, project))
    try:
        if client == "npm":
            indexes = _npm(own, project)
        else:
            urls = _pip(own) if client == "pip" else _uv(own, project)
            indexes = [(url, "") for url in dict.fromkeys(urls)]
    except EnforcerError as error:
        raise Malformed(f"selection {quoted(text)}: cannot ask {client}: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, subprocess.SubprocessError) as error:
        cause = printable(str(error)) if isinstance(error, OSError) else "its settings are unclear"
        raise Malformed(
            f"selection {quoted(text)}: cannot ask {client} for its index ({cause}); "
            f"write the index's URL in place of {quoted(client)}"
        ) from error
    texts = [
        f"{operation} {shlex.quote(_without_login(url))}{narrowing}{rest}"
        for url, narrowing in indexes
        if url.lower().startswith(("https://", "http://"))
        and not (narrowing and "package=" in rest)
    ]
    if not texts:
        raise Malformed(f"selection {quoted(text)}: {client} is set to no index on the network")
    return texts


def _pip(environment: dict[str, str]) -> list[str]:
    # Not the pip on PATH: an editable install puts the project on its import path.
    has_pip = importlib.util.find_spec("pip")
    python = sys.executable if has_pip else _program("python3", {"PATH": SYSTEM_PATH}, None)
    pip = [python, "-I", "-m", "pip"]
    home, shared = environment.get("HOME", ""), environment.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    bases = [*shared.split(":"), environment.get("XDG_CONFIG_HOME") or f"{home}/.config"]
    directories = ["/etc", f"{home}/.pip", sys.prefix, *(f"{base}/pip" for base in bases)]
    _vet([*(f"{each}/pip.conf" for each in directories), environment.get("PIP_CONFIG_FILE")])
    settings = dict(
        re.findall(r"^(\S+)='(.*)'$", _ask([*pip, "config", "list"], environment), re.M)
    )

    def setting(name: str) -> list[str]:
        keys = (f"{section}.{name}" for section in (":env:", "install", "global"))
        value: str = next((settings[key] for key in keys if key in settings), "")
        return value.replace("\\n", " ").split()

    main = setting("index-url") or [_default(_ask([*pip, "install", "--help"], environment))]
    return main + setting("extra-index-url")


def _uv(environment: dict[str, str], project: str | None) -> list[str]:
    """uv has no command that prints its settings."""
    main = environment.get("UV_DEFAULT_INDEX") or environment.get("UV_INDEX_URL")
    extra = f"{environment.get('UV_INDEX', '')} {environment.get('UV_EXTRA_INDEX_URL', '')}".split()
    own = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME')}/.config"
    files = [f"{own}/uv/uv.toml", "/etc/xdg/uv/uv.toml", "/etc/uv/uv.toml"]
    for file in [environment["UV_CONFIG_FILE"]] if "UV_CONFIG_FILE" in environment else files:
        if not os.path.isabs(file) or (project and is_within(file, project)):
            continue
        if not os.path.isfile(real := real_file(file)) or _is_in(follow(file), project):
            continue
        settings = tomllib.loads(read_start(real, _MAX_SETTINGS_BYTES).decode("utf-8-sig"))
        for index in settings.get("index", []):
            if index.get("default"):
                main = main or index["url"]
            elif not index.get("explicit"):
                extra.append(index["url"])
        for table in (settings, settings.get("pip", {})):
            main = main or table.get("index-url")
            extra += table.get("extra-index-url", [])
    if not main:
        uv = _program("uv", environment, project)
        main = _default(_ask([uv, "pip", "install", "--help"], environment))
    return [re.sub(r"^[\w-]+=", "", url) for url in (main, *extra)]


def _npm(environment: dict[str, str], project: str | None) -> list[tuple[str, str]]:
    command = [_program("npm", environment, project), "config", "list", "--global"]
    given = {name.lower(): value for name, value in environment.items()}
    home, variable = environment.get("HOME", ""), "npm_config_globalconfig"
    others = {name: value for name, value in environment.items() if name.lower() != variable}

    def ask(global_file: str, *options: str) -> str:
        """With the flag alone, the user's own setting would win."""
        with tempfile.TemporaryDirectory() as spare:  # a run may have been in npm's own
            places = [f"--globalconfig={global_file}", f"--cache={spare}", f"--logs-dir={spare}"]
            variables = others | {variable: global_file, "TMPDIR": spare}
            return _ask([*command, *options, *places], variables)

    _vet([given.get("npm_config_userconfig") or "~/.npmrc"], home)
    # npm acts on its global file as it loads it, so first it is asked only where that is.
    file = given.get(variable) or _npm_global_file(ask(os.devnull, "--long", "--no-json"))
    _vet([file], home)
    settings: dict[str, Any] = json.loads(ask(file, "--json"))
    scoped = [
        (url, f" package={key.removesuffix(':registry')}/*")
        for key, url in settings.items()
        if re.fullmatch(r"@[\w.~-]+:registry", key)
    ]
    return [(settings["registry"], ""), *scoped]


def _npm_global_file(listing: str) -> str:
    """The listing has each layer of settings, the weakest first."""
    files = map(json.loads, re.findall(r'^; globalconfig = (".*") ; overridden', listing, re.M))
    prefix = json.loads(re.findall(r'^prefix = (".*?")\s*$', listing, re.M)[-1])
    return [f"{prefix}/etc/npmrc", *(each for each in files if each != os.devnull)][-1]


def _default(usage: str) -> str:
    found: list[str] = re.findall(r"--index-url.*?default:?\s+<?(https?://[^\s>)]+)", usage, re.S)
    return found[0]


def _program(name: str, environment: Mapping[str, str], project: str | None) -> str:
    program = shutil.which(name, path=environment["PATH"])
    if program is None or _is_in(follow(program), project):
        raise FileNotFoundError(f"there is no {name} on PATH outside the project and runs' reach")
    code = Code()
    code.add_program(program, environment["PATH"])
    for path in sorted({*code.files, *code.installs}):
        if lookup.current().is_open(follow(path).real):
            raise EnforcerError(f"a run that is still going may write {quoted(path)}")
    if is_javascript(real := follow(program).real):
        # It sees everything, so a package that is missing from its install is found further up.
        code.installs.update(f"{above}/node_modules" for above in lineage(os.path.dirname(real)))
        code.installs.update(f"{environment.get('HOME', '')}/{each}" for each in NODE_HOMES)
    if doubt := code.doubt():
        raise doubt
    return program


def _vet(settings: Iterable[str | None], home: str = "") -> None:
    """Raises EnforcerError if a run left one of these files as it is, or removed it."""
    for file in filter(None, settings):
        real_file(os.path.join("/", home + file[1:] if file.startswith("~/") else file))


def _may_search(entry: str, project: str | None) -> bool:
    """A client starts other programs by name: its interpreter, or what a shim stands for."""
    try:
        is_outside = os.path.isabs(entry) and not _is_in(follow(entry), project)
        # A run that is still going could put a program there between our look and its start.
        is_open = is_outside and lookup.current().is_open(follow(entry).real)
        return is_outside and not (is_open or planted_program(entry))
    except OSError:
        return False


def _is_in(route: Route, project: str | None) -> bool:
    return any(is_within(step, project) for step in (*route.links, route.real) if project)


def _ask(command: list[str], environment: Mapping[str, str]) -> str:
    return subprocess.run(
        command,
        cwd="/",
        env={**environment, "COLUMNS": "1000", "npm_config_update_notifier": "false"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
        check=True,
    ).stdout


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)
