"""Expands a selection such as `pypi.download pip` into the indexes of the user's client.

The client is asked outside the sandbox, so it must load no settings, programs or modules from the
project, and nothing that a run left elsewhere. What it is known to load is checked here, and the
kernel keeps it from the rest.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence

from enforcer.authority.kinds.base import Malformed
from enforcer.config.files import Resolution, read_start, resolve_links
from enforcer.errors import EnforcerError
from enforcer.integrations.common.package_clients import PackageClient
from enforcer.integrations.registry import PACKAGE_CLIENTS
from enforcer.paths import SYSTEM_PATH, is_within, lineage
from enforcer.text import printable, quoted
from enforcer.user.lib.planning import confined_client
from enforcer.user.lib.planning.program_code import (
    NODE_HOMES,
    ProgramCode,
    is_javascript,
    planted_program,
)
from enforcer.user.lib.planning.provenance import trusted_file
from enforcer.user.lib.writelog import lookup

_TWO_WORDS = re.compile(r"\s*(\S+)\s+(\S+)(\s.*)?", re.DOTALL)
_MAX_SETTINGS_BYTES = 1 << 20


def expand(
    text: str,
    environment: Mapping[str, str],
    project: str | None,
    may_grant: Callable[[str], bool] = lambda _: True,
) -> list[str]:
    """A selection for each index, the main one first. Any other selection is left as it is."""
    match = _TWO_WORDS.fullmatch(text)
    if not match or not (client := PACKAGE_CLIENTS.get((match[1], match[2]))):
        return [text]
    name, rest = client.name, match[3] or ""
    system = _System(client, environment, project)
    try:
        indexes = dict.fromkeys(client.find_indexes(system))
    except EnforcerError as error:
        raise Malformed(f"selection {quoted(text)}: cannot ask {name}: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, subprocess.SubprocessError) as error:
        cause = printable(str(error)) if isinstance(error, OSError) else "its settings are unclear"
        if isinstance(error, subprocess.CalledProcessError):
            cause = "it failed; it may not read the project, or where a run could write"
        raise Malformed(
            f"selection {quoted(text)}: cannot ask {name} for its index ({cause}); "
            f"write the index's URL in place of {quoted(name)}"
        ) from error
    texts = []
    for url, packages, is_optional in indexes:
        if url.lower().startswith(("https://", "http://")) and not (
            packages and "package=" in rest
        ):
            only = f" package={packages}" if packages else ""
            selection = f"{client.operation} {shlex.quote(_without_login(url))}{only}{rest}"
            if not is_optional or may_grant(selection):
                texts.append(selection)
    if not texts:
        raise Malformed(f"selection {quoted(text)}: {name} is set to no index on the network")
    return texts


class _System:
    """The UserSystem through which an integration reaches the user's programs and files."""

    def __init__(
        self, client: PackageClient, host_environment: Mapping[str, str], project: str | None
    ) -> None:
        wanted = re.compile(rf"HOME|XDG_CONFIG_\w+|{client.variables}")
        entries = dict.fromkeys(
            [*host_environment.get("PATH", "").split(":"), *SYSTEM_PATH.split(":")]
        )
        self.environment = {
            name: text for name, text in host_environment.items() if wanted.fullmatch(name)
        }
        self.environment["PATH"] = ":".join(each for each in entries if _may_search(each, project))
        self._project = project
        self._checked: set[str] = set()

    def program(self, name: str) -> str:
        return _program(name, self.environment, self._project, self._checked)

    def system_program(self, name: str) -> str:
        return _program(name, {"PATH": SYSTEM_PATH}, None, self._checked)

    def require_trusted(self, files: Iterable[str | None]) -> None:
        for file in filter(None, files):
            if not os.path.isdir(real := trusted_file(os.path.join("/", file))):
                self._checked.add(real)

    def read_settings(self, file: str) -> bytes | None:
        project = self._project
        if not os.path.isabs(file) or (project and is_within(file, project)):
            return None
        if not os.path.isfile(real := trusted_file(file)) or _is_in(resolve_links(file), project):
            return None
        return read_start(real, _MAX_SETTINGS_BYTES)

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        variables = {**environment, "COLUMNS": "1000"}  # so that help text is not wrapped
        return confined_client.run(command, variables, self._checked, self._project)


def _program(
    name: str, environment: Mapping[str, str], project: str | None, checked: set[str]
) -> str:
    program = shutil.which(name, path=environment["PATH"])
    if program is None or _is_in(resolve_links(program), project):
        raise FileNotFoundError(f"there is no {name} on PATH outside the project and runs' reach")
    code = ProgramCode()
    code.add_program(program, environment["PATH"])
    for path in sorted({*code.files, *code.installs}):
        if lookup.current().is_open(resolve_links(path).real):
            raise EnforcerError(f"a run that is still going may write {quoted(path)}")
    if is_javascript(real := resolve_links(program).real):
        # Node is not sandboxed here, and looks for a missing package in each directory above.
        code.installs.update(f"{above}/node_modules" for above in lineage(os.path.dirname(real)))
        code.installs.update(f"{environment.get('HOME', '')}/{each}" for each in NODE_HOMES)
    if untrusted := code.first_untrusted():
        raise untrusted
    checked.update(code.files, code.installs)
    return program


def _may_search(entry: str, project: str | None) -> bool:
    """A client starts other programs by name: its interpreter, or what a shim stands for."""
    try:
        is_outside = os.path.isabs(entry) and not _is_in(resolve_links(entry), project)
        # A run that is still going could put a program there after this check.
        is_open = is_outside and lookup.current().is_open(resolve_links(entry).real)
        return is_outside and not (is_open or planted_program(entry))
    except OSError:
        return False


def _is_in(resolved: Resolution, project: str | None) -> bool:
    return any(is_within(step, project) for step in (*resolved.links, resolved.real) if project)


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)
