"""Reaches the user's programs and settings, but none that a run or a clone has left.

What a program is known to load is checked here, and the kernel keeps it from the rest.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence

from enforcer.config.files import Resolution, read_start, resolve_links
from enforcer.errors import EnforcerError
from enforcer.paths import SYSTEM_PATH, is_within, lineage
from enforcer.protocol.view_paths import KERNEL_TREES, runtime_directory, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import confined_client
from enforcer.user.lib.planning.mcp_variables import NAMING_CODE, SEARCH_PATHS, paths_in
from enforcer.user.lib.planning.program_code import (
    NODE_HOMES,
    ProgramCode,
    is_javascript,
    planted_program,
)
from enforcer.user.lib.planning.provenance import planted_below, planted_link, remedy, trusted_file
from enforcer.user.lib.writelog import lookup

MAX_SETTINGS_BYTES = 1 << 20
# These lead to a repository, or let a helper prompt.
_NOT_FOR_HELPERS = r"GIT_\w+|(OLD)?PWD|\w*ASKPASS\w*|(WAYLAND_)?DISPLAY|GPG_TTY|\w*BROWSER"
_LOADING_CODE = {*SEARCH_PATHS, *NAMING_CODE} - {"PATH"} | {
    *("BASH_ENV", "ENV", "ZDOTDIR", "LD_PRELOAD", "LD_AUDIT", "PERLLIB", "PERL5OPT"),
    *("PYTHONPYCACHEPREFIX", "CLOUDSDK_PYTHON", "JAVA_TOOL_OPTIONS", "DOTNET_STARTUP_HOOKS"),
}


class System:
    """The UserSystem that integrations are given."""

    def __init__(
        self, variables: str, host_environment: Mapping[str, str], projects: Iterable[str | None]
    ) -> None:
        """`variables` is a regular expression for those that programs get."""
        self._projects = [each for each in projects if each]
        self._checked: set[str] = set()
        wanted = re.compile(rf"HOME|XDG_CONFIG_\w+|{variables}")
        entries = dict.fromkeys(
            [*host_environment.get("PATH", "").split(":"), *SYSTEM_PATH.split(":")]
        )
        self.environment = {
            name: text for name, text in host_environment.items() if wanted.fullmatch(name)
        }
        searched = (each for each in entries if _may_search(each, self._projects))
        self.environment["PATH"] = ":".join(searched)

    def program(self, name: str) -> str:
        return _program(name, self.environment, self._projects, self._checked)

    def system_program(self, name: str) -> str:
        return _program(name, {"PATH": SYSTEM_PATH}, (), self._checked)

    def require_trusted(self, files: Iterable[str | None]) -> None:
        for file in filter(None, files):
            if not os.path.isdir(real := trusted_file(os.path.join("/", file))):
                self._checked.add(real)

    def is_the_projects(self, path: str) -> bool:
        return _is_in(resolve_links(path), self._projects)

    def read_settings(self, file: str) -> bytes | None:
        if not os.path.isabs(file) or any(is_within(file, each) for each in self._projects):
            return None
        if not os.path.isfile(real := trusted_file(file)) or self.is_the_projects(file):
            return None
        return read_start(real, MAX_SETTINGS_BYTES)

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        variables = {**environment, "COLUMNS": "1000"}  # so that help text is not wrapped
        return confined_client.run(command, variables, self._checked, self._projects)


class HelperSystem(System):
    """For programs that hand out a login. They get nearly all of the user's variables."""

    def __init__(self, environment: Mapping[str, str], projects: Iterable[str | None]) -> None:
        super().__init__(rf"(?!(?:{_NOT_FOR_HELPERS})$).+", {**_session(), **environment}, projects)
        # direnv points these at the project, where a link could choose what a helper loads.
        for name in _LOADING_CODE & self.environment.keys():
            value = self.environment.pop(name)
            entries = value.split(":") if name.endswith(("PATH", "LIB")) else [value]
            if kept := [each for each in entries if not any(map(self._is_exposed, paths_in(each)))]:
                self.environment[name] = ":".join(kept)

    def _is_exposed(self, path: str) -> bool:
        """Whether it leads through the project, or an untrusted place where a run could write."""
        try:
            resolved = resolve_links(path, ignore_errors=True)
        except OSError:  # a loop of links
            return True
        log = lookup.current()
        places, trusted = log.untrusted_places(), log.trusted_paths()
        return _is_in(resolved, self._projects) or any(
            within_any(step, places) and not within_any(step, trusted)
            for step in (*resolved.links, resolved.real)
        )

    def reading_limit(self) -> str:
        """Why a helper that works for the user may have failed here."""
        for place in confined_client.reached_settings(self.environment.get("HOME", "/")):
            return (
                f"a run could write {quoted(place)}, so it can read neither that nor /proc; if "
                f"all there is as you want it, end any such run, then run: {remedy(place)}"
            )
        return "it cannot read the project, or where a run could write"

    def require_no_planted_link(self, paths: Iterable[str]) -> None:
        """For what a helper's script names. The kernel judges a link only by where it leads."""
        for path in paths:
            if os.path.isabs(path) and not within_any(os.path.normpath(path), KERNEL_TREES):
                resolved = resolve_links(path, ignore_errors=True)
                if untrusted := planted_link(resolved, installs=True):
                    raise untrusted
                if not os.path.isdir(path):
                    require_closed(path)

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        given: str = "",
        seconds: float = confined_client.HELPER_SECONDS,
    ) -> str:
        for file in sorted(filter(os.path.isfile, self._checked)):
            require_closed(file)
            # A script finds its modules beside itself.
            directory = os.path.dirname(os.path.realpath(file))
            if link := planted_below(directory, deep=False, counts=os.path.islink):
                raise link
        return os.fsdecode(
            confined_client.run_helper(
                command, environment, self._checked, self._projects, given.encode(), seconds
            )
        )


def require_closed(path: str) -> None:
    """A run that is still going could change the path after it has been checked."""
    resolved = resolve_links(path, ignore_errors=True)
    if any(map(lookup.current().is_open, (*resolved.links, resolved.real))):
        raise EnforcerError(f"a run that is still going may write {quoted(path)}; narrow its grant")


def _session() -> dict[str, str]:
    """sudo drops the variables that lead to the user's keyring."""
    directory = runtime_directory(os.getuid())
    with contextlib.suppress(OSError):
        if os.stat(f"{directory}/bus").st_uid == os.getuid():
            bus = f"unix:path={directory}/bus"
            return {"XDG_RUNTIME_DIR": directory, "DBUS_SESSION_BUS_ADDRESS": bus}
    return {}


def _program(
    name: str, environment: Mapping[str, str], projects: Collection[str], checked: set[str]
) -> str:
    program = shutil.which(name, path=environment["PATH"])
    if program is None or _is_in(resolve_links(program), projects):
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


def _may_search(entry: str, projects: Collection[str]) -> bool:
    """A client starts other programs by name: its interpreter, or what a shim stands for."""
    try:
        is_outside = os.path.isabs(entry) and not _is_in(resolve_links(entry), projects)
        # A run that is still going could put a program there after this check.
        is_open = is_outside and lookup.current().is_open(resolve_links(entry).real)
        return is_outside and not (is_open or planted_program(entry))
    except OSError:
        return False


def _is_in(resolved: Resolution, projects: Collection[str]) -> bool:
    steps = (*resolved.links, resolved.real)
    return any(is_within(step, project) for step in steps for project in projects)
