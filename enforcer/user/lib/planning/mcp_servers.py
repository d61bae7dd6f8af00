"""Plans how each MCP server is started, and what its sandbox shows."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import enforcer
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin, escape
from enforcer.authority.kinds.path import fixed_prefix, leads_through
from enforcer.authority.operations import Operation
from enforcer.authority.sources import Source, Witness
from enforcer.config.files import resolve_links
from enforcer.config.mcp import Server
from enforcer.config.profile import ViewSection
from enforcer.errors import EnforcerError
from enforcer.kernel.statx import lstatx
from enforcer.paths import is_within, lineage
from enforcer.protocol import plan as launches
from enforcer.protocol.plan import Launch, Offer, Plan, View
from enforcer.protocol.view_paths import shows, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import mcp_commands, mcp_variables, stand_ins
from enforcer.user.lib.planning.hiding import Hiding
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide, locate
from enforcer.user.lib.planning.mcp_variables import NAMING_CODE, SEARCH_PATHS
from enforcer.user.lib.planning.offers import patterns_of, resolve_selection
from enforcer.user.lib.planning.program_code import (
    NODE_HOMES,
    ProgramCode,
    interpreter_of,
    is_javascript,
    is_module,
    is_package,
    links_in,
    planted_program,
)
from enforcer.user.lib.planning.provenance import planted_below, planted_file, reporting_os_errors
from enforcer.user.lib.planning.view import plan_view

_FIRST_PROGRAM = os.path.join(os.path.dirname(enforcer.__file__), "inside", "mcp_server.py")


class Start(NamedTuple):
    """What the first program in a stdio server's sandbox is told."""

    command: list[str]
    directory: str
    variables: dict[str, str | None]  # None: unset


class Needs(NamedTuple):
    """What a stdio server needs beyond what its table says."""

    offers: Sequence[Offer] = ()  # its own grants
    holds_secret: bool = False
    cwd: str | None = None  # where it must start
    code: Sequence[str] = ()  # to show it: what its script imports
    installs: Sequence[str] = ()  # directories from which its program takes the server
    other_caches: Sequence[str] = ()  # those among them that belong to other package clients

    def is_privileged(self, server: Server) -> bool:
        return bool(server.credentials or self.offers or self.holds_secret)


class ServerPlanner:
    def __init__(
        self,
        launch: Launch,
        plan: Plan,
        section: ViewSection,
        forbidden: Sequence[str],
        hiding: Hiding,
    ) -> None:
        self._launch = launch
        self._plan = plan
        self._section = section
        self._forbidden = forbidden
        self._hiding = hiding
        self._dirs = locate(launch.cwd, launch.environment)
        self._writable = patterns_of(plan.offers, "write")
        self.code: list[str] = []  # files to protect from the trees that are granted later
        self.notices: list[str] = []
        self._code: dict[str, ProgramCode] = {}

    def start(self, name: str, server: Server, needs: Needs) -> Start:
        plan = self._plan
        program, *arguments = (absolute_word(word, self._dirs.origin) for word in server.command)
        given = plan.environment | server.environment
        found = _candidates(program, given["PATH"], plan.cwd)
        if not needs.is_privileged(server):
            return Start([found[0], *arguments], needs.cwd or plan.cwd, {**server.environment})
        # It has credentials or grants that the run lacks, so it must load no code a run can write.
        with reporting_os_errors():
            paths = {
                key: self._safe_entries(name, key, given[key])
                for key in SEARCH_PATHS
                if key in given
            }
            inherited = {
                key: mcp_variables.inherited(key, value, partial(self._is_safe, name, key))
                for key, value in plan.environment.items()
                if key not in (*SEARCH_PATHS, *server.environment)
            }
            program, code = self._first_safe(name, found, paths["PATH"])
            self._add_directories(name, code, needs)
        code.searched.update(filter(None, paths["PATH"].split(":")))
        for key in paths.keys() - {"PATH"}:
            code.installs.update(filter(None, paths[key].split(":")))
        self._code[name] = code
        variables = {**inherited, **server.environment, **paths}
        return Start([program, *arguments], needs.cwd or "/", variables)

    def recheck(self, name: str) -> None:
        """Call at each start, since runs may have written files. Raises EnforcerError."""
        with reporting_os_errors():
            if name in self._code and (untrusted := self._code[name].first_untrusted()):
                raise EnforcerError(f"mcp.{name} holds more than a run does, and {untrusted}")

    def sandbox(self, name: str, server: Server, needs: Needs, start: Start) -> launches.Server:
        plan, offers = self._plan, list(needs.offers)
        own = [*_files_in(start.command[1:]), *needs.code]
        readable = [*self._section.readable, *map(escape, own)]
        # No cache is shared with the run, which could leave code there for the server to load.
        section = self._section.model_copy(update={"readable": readable, "persistent": []})
        launch = self._launch.model_copy(update={"command": start.command})
        view, _ = plan_view(
            launch,
            section,
            [*plan.offers, *offers],
            self._dirs,
            {k: v for k, v in (plan.environment | start.variables).items() if v is not None},
            self._forbidden,
            self._hiding,
        )
        if name in self._code:
            with reporting_os_errors():
                self._add_files(name, start, server.environment, offers, view)
        # A directory of its own may stand where the run has generated files.
        more = set(view.visible).difference(plan.view.visible)
        files = {k: v for k, v in plan.view.files.items() if not shows(more, k, plan.home)}
        caches = {"persistent": [], "disposable": plan.view.persistent}
        view = view.model_copy(update={"files": files, **caches})
        view, _ = stand_ins.choose_later(view, self._hiding)
        if name in self._code:
            view = _with_unreadable_masks(view)
        command = [sys.executable, "-I", "-S", _FIRST_PROGRAM]
        return launches.Server(
            command=command,
            offers=offers,
            view=view,
            is_privileged=needs.is_privileged(server),
        )

    def _add_directories(self, name: str, code: ProgramCode, needs: Needs) -> None:
        own = patterns_of(needs.offers, "write")
        # A file that it is granted is its data.
        whole = {
            path
            for path in needs.installs
            if os.path.isdir(path) or is_module(path) or not _can_change(path, own)
        }
        if needs.cwd and not is_too_wide(needs.cwd, self._dirs.home):
            whole.add(needs.cwd)
        # A cloned project is no safer than one that the run may write, and may be granted later.
        project = self._dirs.untrusted_root
        for path in sorted(whole):
            if project and is_within(resolve_links(path).real, project):
                raise EnforcerError(
                    f"mcp.{name}: it has secrets or grants, so it cannot start in or take code "
                    f"from {quoted(path)}, which is the project's; keep the server elsewhere"
                )
        every = {*whole, *needs.code}
        exposed = ProgramCode({*every, *filter(None, [needs.cwd])}, every)
        if problem := self._writable_code(exposed):
            raise EnforcerError(f"mcp.{name}: {problem}")
        code.installs |= whole | {path for path in needs.code if path.endswith("/node_modules")}
        code.unlinked.update(needs.other_caches)
        code.beside |= {path: True for path in needs.code if path not in code.installs}
        self.code += filter(_is_owned_by_user, needs.code)

    def _first_safe(self, name: str, programs: Sequence[str], path: str) -> tuple[str, ProgramCode]:
        problems = []
        for program in programs:
            code = ProgramCode()
            if os.path.isabs(program):
                code.add_program(program, path)
            if problem := self._problem(code):
                problems.append(problem)
                continue
            self.notices += [
                f"mcp.{name}: using {quoted(program)}, because {each}" for each in problems[:1]
            ]
            self.code += filter(_is_owned_by_user, (*code.files, *code.installs))
            return program, code
        raise EnforcerError(f"mcp.{name}: {problems[0]}")

    def _problem(self, code: ProgramCode) -> str | None:
        untrusted = self._writable_code(code) or code.first_untrusted()
        return str(untrusted) if untrusted else None

    def _writable_code(self, code: ProgramCode) -> str | None:
        inside = (fixed_prefix(pattern) for pattern in self._writable)
        installs = {resolve_links(directory).real for directory in code.installs}
        exposed = [path for path in sorted(code.files) if _can_change(path, self._writable)]
        exposed += [path for path in inside if within_any(path, installs)]
        if exposed:
            return (
                f"the run may write {quoted(exposed[0])}, and so could take this "
                "server's credentials and grants; keep the server elsewhere, or grant less"
            )
        return None

    def _add_files(
        self,
        name: str,
        start: Start,
        variables: Mapping[str, str],
        offers: Sequence[Offer],
        view: View,
    ) -> None:
        """Checks the files that its settings name, and the modules that it would find by itself."""
        code, home, named, found = self._code[name], self._dirs.home, ProgramCode(), ProgramCode()
        own, seen = patterns_of(offers, "write"), [*view.visible, *view.links]
        for key in variables.keys() & NAMING_CODE:
            named.files.update(filter(os.path.isdir, mcp_variables.paths_in(variables[key])))
        values = (value for key, value in variables.items() if key not in SEARCH_PATHS)
        among_words = self._files_among([*start.command[1:], *values])
        for file in dict.fromkeys([*_paths_in(start.command), *among_words]):
            if os.path.isdir(file):
                # Python and Node run a directory that stands where the script was.
                if untrusted := planted_file(resolve_links(file), installs=True):
                    raise EnforcerError(f"mcp.{name}: {untrusted}")
                continue
            # A file that it is granted is its data.
            if file == start.command[0] or is_module(file) or not _can_change(file, own):
                named.add_file(file)
                self.code.append(file)
            real = resolve_links(file).real
            directory = os.path.dirname(real)
            if is_module(real) or interpreter_of(real) or os.path.lexists(f"{real}.js"):
                code.beside |= _visible_beside(real, seen, home)
            # Node looks for packages in every directory above a script.
            for above in lineage(directory) if is_javascript(real) else ():
                found.installs.update(_visible_parts(f"{above}/node_modules", seen, home))
                found.files.update(_visible_parts(f"{above}/package.json", seen, home))
        for file in mcp_commands.settings_of(start.command, home):
            found.files.update(_visible_parts(file, seen, home))
        for packages in (".local/lib", *NODE_HOMES):
            found.installs.update(_visible_parts(f"{home}/{packages}", seen, home))
        if problem := self._problem(named) or self._writable_code(found):
            raise EnforcerError(f"mcp.{name}: {problem}")
        code.files |= named.files | found.files
        code.installs |= named.installs | found.installs
        self.code += sorted(named.installs | found.installs | found.files)
        self.recheck(name)

    def _files_among(self, texts: Sequence[str]) -> Iterator[str]:
        """Those that exist, or that the run could make. Other text may be part of a secret."""
        for path in (os.path.normpath(p) for text in texts for p in mcp_variables.paths_in(text)):
            is_absent = not os.path.exists(path) and os.path.isdir(f"/{path.split('/')[1]}")
            if os.path.isfile(path) or (is_absent and _can_change(path, self._writable)):
                yield path

    def _is_safe(self, name: str, variable: str, search_path: str) -> bool:
        return self._safe_entries(name, variable, search_path) == search_path

    def _safe_entries(self, name: str, variable: str, search_path: str) -> str:
        """Drops the entries that a run can write, and the project, which may be granted later."""
        project, kept = self._dirs.untrusted_root, []
        writable = [*self._writable, *([escape(project) + "/"] if project else [])]
        planted = planted_program if variable == "PATH" else planted_below
        for entry in (os.path.join(self._plan.cwd, each) for each in search_path.split(":")):
            if _can_change(entry, writable) or _can_change_below(entry, self._writable):
                continue
            try:
                untrusted: object = planted(entry)
            except OSError as error:
                untrusted = error.strerror
            if untrusted:
                self.notices.append(
                    f"mcp.{name}: {quoted(entry)} is off its {variable}: {untrusted}"
                )
            else:
                kept.append(entry)
        return ":".join(kept)


def _with_unreadable_masks(view: View) -> View:
    """Makes masks unreadable, so that the server cannot load one as code.

    A run controls git's version of a file and, through links, which files are hidden. An untracked
    dotfile such as `.env` is not code, so its mask stays readable.
    """
    tracked = {step for path in (*view.stand_ins, *view.stand_in_links) for step in lineage(path)}
    closed = [p for p in view.hidden if p in tracked or not os.path.basename(p).startswith(".")]
    unreadable = sorted({*view.unreadable, *closed})
    return view.model_copy(update={"stand_ins": {}, "stand_in_links": {}, "unreadable": unreadable})


def _visible_parts(top: str, visible: Sequence[str], home: str) -> list[str]:
    """The path, or else those parts of it that are shown."""
    return [top] if shows(visible, top, home) else [p for p in visible if is_within(p, top)]


def _visible_beside(script: str, visible: Sequence[str], home: str) -> dict[str, bool]:
    """In a directory as wide as the home, only the modules and packages at the top count."""
    directory = os.path.dirname(script)
    is_narrow = not is_too_wide(directory, home)
    if shows(visible, directory, home):
        return {directory: is_narrow}
    parts = [path for path in _visible_parts(directory, visible, home) if path != script]
    at_top = (path for path in parts if os.path.dirname(path) == directory)
    counted = parts if is_narrow else [p for p in at_top if is_module(p) or is_package(p)]
    return dict.fromkeys(counted, True)


def _candidates(program: str, search_path: str, cwd: str) -> list[str]:
    """Each program that the word could mean, the shell's choice first, or else the word."""
    if "/" in program:
        return [os.path.join(cwd, program)]
    entries = dict.fromkeys(os.path.join(cwd, entry) for entry in search_path.split(":"))
    return list(filter(None, (shutil.which(program, path=each) for each in entries))) or [program]


def _can_change(path: str, writable: Sequence[str]) -> bool:
    try:
        resolved = resolve_links(path)
    except OSError:
        return True
    steps = [*resolved.links, resolved.real]
    return any(KINDS["path"].covers(each, step) for each in writable for step in steps)


def _can_change_below(directory: str, writable: Sequence[str]) -> bool:
    try:
        real = resolve_links(directory).real
        links = links_in(real) if writable and _is_owned_by_user(real) else []
    except OSError:
        return True
    is_entered = any(leads_through(pattern, real) for pattern in writable)
    return is_entered or any(_can_change(link, writable) for link in links)


def _is_owned_by_user(path: str) -> bool:
    status = lstatx(resolve_links(path).real)
    return status is not None and status.uid == os.getuid()


def offers_of(
    name: str,
    server: Server,
    operations: Mapping[str, Operation],
    dirs: LaunchDirs,
    forbidden: Sequence[str],
    host_environment: Mapping[str, str],
    flags: Sequence[tuple[str, Witness]] = (),
) -> list[Offer]:
    """The server's own grants. Raises Malformed."""
    offers = []
    in_profile = [
        (text, Witness(Source.USER, "profile", f"mcp.{name}.grants[{index}]", text))
        for index, text in enumerate(server.grants)
    ]
    for text, witness in (*in_profile, *flags):
        try:
            offers += resolve_selection(
                text,
                witness,
                operations,
                dirs.origin,
                dirs.untrusted_root,
                forbidden,
                host_environment,
            )
        except Malformed as error:
            raise Malformed(f"{witness.place}: {error}") from error
    return offers


def absolute_word(word: str, origin: Origin) -> str:
    if word.startswith("~/"):
        return origin.home + word[1:]
    if word in (".", "..") or word.startswith(("./", "../")):
        return os.path.normpath(os.path.join(origin.cwd, word))
    return word


def _paths_in(words: Sequence[str]) -> list[str]:
    """Also as an option's value, and where nothing lies yet."""
    return [*filter(os.path.isabs, (*words, *(word.partition("=")[2] for word in words)))]


def _files_in(words: Sequence[str]) -> list[str]:
    return [word for word in words if os.path.isabs(word) and os.path.isfile(word)]
