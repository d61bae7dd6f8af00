"""Works out from a stdio server's command what it needs, and what it still lacks."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from string import Template

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection, as_flag, spell
from enforcer.authority.state import SERVER_PREFIX
from enforcer.config.mcp import Server
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.protocol.plan import Offer, Plan, View
from enforcer.protocol.view_paths import OWN_TREES, SCRATCH, shows, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import mcp_commands, view_additions
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide
from enforcer.user.lib.planning.mcp_import import Imported
from enforcer.user.lib.planning.mcp_servers import Needs, absolute_word
from enforcer.user.lib.planning.offers import PATH, patterns_of
from enforcer.user.lib.planning.program_code import is_module
from enforcer.user.lib.planning.provenance import reporting_os_errors, trusted_path

_MODULE_PATHS = ("PYTHONPATH", "NODE_PATH")
_MAX_PATHS_NAMED = 4
_USUAL_PLACES = (".{}", ".{}-mcp", ".config/{}", ".config/{}-mcp", ".local/share/{}")


def of_any(
    server: Server,
    offers: Sequence[Offer],
    caches: Sequence[str],
    cache_users: Mapping[str, list[str]],
    dirs: LaunchDirs,
) -> tuple[Server, Needs]:
    """A runner such as npx takes the server from the user's cache, unless it may download."""
    if (runner := mcp_commands.runner_of(server.command)) is None:
        return server, Needs(offers)
    if not _may_download(runner, offers):
        server = server.model_copy(update={"environment": {**runner.offline, **server.environment}})
    installs = sorted(view_additions.for_readable(caches, dirs).visible)
    others = [path for path, users in cache_users.items() if users and runner.client not in users]
    return server, Needs(offers, installs=installs, other_caches=others)


def of_imported(
    server: Server, needs: Needs, imported: Imported, plan: Plan, dirs: LaunchDirs
) -> tuple[Server, Needs]:
    """Raises EnforcerError if it cannot start."""
    cwd = imported.definition.cwd
    cwd = cwd and os.path.normpath(os.path.join(dirs.cwd, absolute_word(cwd, dirs.origin)))
    start = dirs._replace(cwd=cwd or dirs.cwd)
    command = _with_absolute_scripts(server.command, start)
    _require_runnable(command, start.cwd, (plan.environment | server.environment)["PATH"])
    environment = dict(server.environment)
    if imported.project_variable:
        environment.setdefault(imported.project_variable, dirs.base)
    words = _as_paths(mcp_commands.words_of(command), environment, start)
    sources = _as_paths(mcp_commands.code_directories(command), environment, start)
    sources = [path for path in sources if os.path.isabs(path) and os.path.isdir(path)]
    modules = [p for key in _MODULE_PATHS for p in environment.get(key, "").split(":")]
    with reporting_os_errors():
        files = _users_own(words, dirs)
        code = _users_own([cwd, *sources, *modules], dirs)
        code += mcp_commands.code_around(files, dirs.home)
        code = [path for path in code if _is_narrow(path, dirs)]
        shown = {*plan.view.visible, *plan.view.layers}
        further = [path for path in (*code, *files) if not shows(shown, path, dirs.home)]
        holds_secret = any(
            mcp_commands.holds_secret_file(path)
            if path in code
            else path in command[1:] and os.path.isfile(path) and not is_module(path)
            for path in further
        )
    # What a shell does with a path is not known, so each counts as code.
    in_script = [p for p in words if p not in command and os.path.isabs(p) and os.path.exists(p)]
    installs = [path for path in (*sources, *in_script) if _is_narrow(path, dirs)]
    return server.model_copy(update={"command": command, "environment": environment}), Needs(
        offers=needs.offers,
        holds_secret=holds_secret or imported.definition.may_hold_secret,
        cwd=cwd or None,
        code=list(dict.fromkeys(code)),
        installs=[*needs.installs, *installs],
        other_caches=needs.other_caches,
    )


def unseen_paths(
    name: str, server: Server, offers: Sequence[Offer], view: View, dirs: LaunchDirs
) -> Iterator[str]:
    """Notices of the user's files that it would miss, perhaps with no error."""
    words = [*mcp_commands.words_of(server.command)[1:], *server.environment.values()]
    words += [word.partition("=")[2] for word in server.command[1:]]
    named = [absolute_word(word, dirs.origin) for word in words if word.startswith(("/", "~/"))]
    own = patterns_of(offers, "write")  # it may make these, though there is nothing to show yet
    named = [path for path in named if not any(PATH.covers(each, path) for each in own)]
    stems = dict.fromkeys([name.lower(), *mcp_commands.short_names(server.command)])
    usual = [f"{dirs.home}/{place.format(stem)}" for stem in stems for place in _USUAL_PLACES]
    usual = [path for path in usual if not any(is_within(file, path) for file in view.files)]
    for paths, what in (
        (named, "a path that its settings name"),
        (filter(os.path.isdir, usual), "a directory that seems to be its own"),
    ):
        selections = (_to_reach(path, view, dirs) for path in dict.fromkeys(paths))
        if flags := [flag_for(name, each) for each in selections if each][:_MAX_PATHS_NAMED]:
            yield (
                f"the MCP server {quoted(name)} cannot see {what}; add {' '.join(flags)}"
                + "; use 'write' if it saves there" * any(" read " in flag for flag in flags)
            )
    if variable := mcp_commands.unset_data_variable(server.command, server.environment):
        yield (
            f"the MCP server {quoted(name)} saves among its own code, so that is lost when the run "
            f"ends; set {variable} in its settings"
        )


def _to_reach(typed: str, view: View, dirs: LaunchDirs) -> str | None:
    """The selection that shows this path, if it needs one. It may be a file yet to be made."""
    path = os.path.realpath(typed)
    is_new = not os.path.exists(path)
    if is_new and not (is_within(path, dirs.home) and os.path.isdir(os.path.dirname(path))):
        return None
    is_shown = shows({*view.visible, *view.layers, "/etc"}, path, dirs.home)
    is_shown = is_shown and not within_any(path, view.hidden)
    if is_shown or path in ("/", *SCRATCH) or within_any(path, OWN_TREES) or ":" in path:
        return None
    operation = BUILT_IN["write" if is_new else "read"]
    selection = Selection(operation.name, {"path": escape(path) + "/" * os.path.isdir(path)}, None)
    return spell(selection, operation, dirs.origin)


def missing_package(name: str, server: Server, needs: Needs, plan: Plan) -> Iterator[str]:
    runner = mcp_commands.runner_of(server.command)
    if runner and not _may_download(runner, needs.offers):
        places = [*needs.installs, *plan.view.layers, plan.cwd]
        package = mcp_commands.uncached_package(server.command, places)
        if package and not shutil.which(package, path=plan.environment["PATH"]):
            yield (
                f"the MCP server {quoted(name)} needs {quoted(package)}, which is not in your "
                f"cache; start it once outside, or add {flag_for(name, runner.selection)}"
            )


def if_it_exits(name: str, server: Server) -> str:
    """Goes on from "it exited"."""
    if server.command and (runner := mcp_commands.runner_of(server.command)):
        flag = flag_for(name, runner.selection)
        return f"; if its package is not in your cache, start it once outside, or add {flag}"
    return "; the agent's list of MCP servers shows what it said"


def flag_for(name: str, selection: str) -> str:
    return as_flag(f"{SERVER_PREFIX}{name} {selection}")


def _may_download(runner: mcp_commands.Runner, offers: Sequence[Offer]) -> bool:
    return any(offer.selection.operation == runner.selection.split()[0] for offer in offers)


def _require_runnable(command: Sequence[str], cwd: str, search_path: str) -> None:
    if mcp_commands.starts_container(command):
        raise EnforcerError(
            "a container would be outside the sandbox; in the agent's settings, give it a url or "
            "its own program, or declare that as [mcp.NAME] in a profile"
        )
    if not os.path.isdir(cwd):
        raise EnforcerError(f"its directory {quoted(cwd)} does not exist")
    if not shutil.which(command[0], path=search_path):
        # Only the first word, in case the arguments and their secrets were put there too.
        raise EnforcerError(f"there is no program {quoted(command[0].split(' ')[0])}; install it")


def _is_narrow(path: str, dirs: LaunchDirs) -> bool:
    return not is_too_wide(os.path.realpath(path), dirs.home)


def _as_paths(words: Iterable[str], variables: Mapping[str, str], dirs: LaunchDirs) -> list[str]:
    known = {**variables, "HOME": dirs.home, "PWD": dirs.cwd}
    return [absolute_word(Template(word).safe_substitute(known), dirs.origin) for word in words]


def _users_own(words: Iterable[str], dirs: LaunchDirs) -> list[str]:
    """The paths among them that may choose what is shown. The project's links must not."""
    project = list(filter(None, [dirs.untrusted_root]))
    paths = [os.path.normpath(word) for word in words if os.path.isabs(word)]
    paths = [path for path in paths if not within_any(path, project) and os.path.exists(path)]
    return [path for path in paths if not within_any(path, OWN_TREES) and trusted_path(path)]


def _with_absolute_scripts(command: Sequence[str], dirs: LaunchDirs) -> tuple[str, ...]:
    """They are checked by their paths, and the server may start in another directory."""
    program, *arguments = (absolute_word(word, dirs.origin) for word in command)
    words = [os.path.join(dirs.cwd, program) if "/" in program else program]
    for word in arguments:
        path = os.path.join(dirs.cwd, word)
        is_script = is_module(word) and word[0] not in "-@" and os.path.isfile(path)
        words.append(path if is_script else word)
    return tuple(words)
