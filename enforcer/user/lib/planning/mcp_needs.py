"""Works out from a stdio server's command what it needs, and what it still lacks."""

import os
import shutil
from collections.abc import Iterator, Sequence

from enforcer.authority.kinds.base import escape
from enforcer.authority.operations import BUILT_IN
from enforcer.authority.selections import Selection, as_flag, spell
from enforcer.authority.state import SERVER_PREFIX
from enforcer.config.mcp import Server
from enforcer.errors import EnforcerError
from enforcer.protocol.plan import Offer, Plan, View
from enforcer.protocol.view_paths import OWN_TREES, SCRATCH, shows, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import mcp_commands, view_additions
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide
from enforcer.user.lib.planning.mcp_import import Imported
from enforcer.user.lib.planning.mcp_servers import Needs, absolute_word
from enforcer.user.lib.planning.program_code import is_module
from enforcer.user.lib.planning.provenance import reporting_os_errors, trusted_path

_MODULE_PATHS = ("PYTHONPATH", "NODE_PATH")
_MAX_PATHS_NAMED = 4


def of_any(
    server: Server, offers: Sequence[Offer], caches: Sequence[str], dirs: LaunchDirs
) -> tuple[Server, Needs]:
    """A runner such as npx takes the server from the user's cache, unless it may download."""
    if (runner := mcp_commands.runner_of(server.command)) is None:
        return server, Needs(offers)
    operation = runner.selection.partition(" ")[0]
    if not any(offer.selection.operation == operation for offer in offers):
        server = server.model_copy(update={"environment": {**runner.offline, **server.environment}})
    return server, Needs(offers, installs=sorted(view_additions.for_readable(caches, dirs).visible))


def of_imported(
    server: Server, needs: Needs, imported: Imported, plan: Plan, dirs: LaunchDirs
) -> tuple[Server, Needs]:
    """Raises EnforcerError if it cannot start."""
    if mcp_commands.starts_container(server.command):
        raise EnforcerError(
            "a container would be outside the sandbox; in the agent's settings, give it a url or "
            "its own program, or declare that as [mcp.NAME] in a profile"
        )
    cwd = imported.definition.cwd
    cwd = cwd and os.path.normpath(os.path.join(dirs.cwd, absolute_word(cwd, dirs.origin)))
    if cwd and not os.path.isdir(cwd):
        raise EnforcerError(f"its directory {quoted(cwd)} does not exist")
    command = _with_absolute_scripts(server.command, dirs._replace(cwd=cwd or dirs.cwd))
    if not shutil.which(command[0], path=(plan.environment | server.environment)["PATH"]):
        raise EnforcerError(f"there is no program {quoted(command[0].split(' ')[0])}; install it")

    def is_unseen(path: str) -> bool:
        return not shows({*plan.view.visible, *plan.view.layers}, path, dirs.home)

    project = list(filter(None, [dirs.untrusted_root]))

    working = mcp_commands.working_directories(command, cwd or dirs.cwd)
    modules = [p for key in _MODULE_PATHS for p in server.environment.get(key, "").split(":")]
    with reporting_os_errors():
        # The project's own links must not choose what is shown.
        named = [
            path
            for path in (cwd, *working, *modules, *command)
            if os.path.isabs(path) and not within_any(path, project) and os.path.exists(path)
        ]
        for path in named:
            trusted_path(path)
        code = [path for path in named if path in (cwd, *working, *modules)]
        code += mcp_commands.code_around([w if w in named else "" for w in command], dirs.home)
        code = [p for p in code if not is_too_wide(os.path.realpath(p), dirs.home)]
        data = [w for w in command[1:] if w in named and os.path.isfile(w) and not is_module(w)]
        holds_secret = any(map(is_unseen, data)) or any(
            map(mcp_commands.holds_secret_file, filter(is_unseen, code))
        )
    environment = dict(server.environment)
    if imported.project_variable:
        environment.setdefault(imported.project_variable, dirs.base)
    return server.model_copy(update={"command": command, "environment": environment}), Needs(
        offers=needs.offers,
        holds_secret=holds_secret or imported.definition.may_hold_secret,
        cwd=cwd or None,
        code=list(dict.fromkeys(code)),
        installs=[*needs.installs, *working],
    )


def unseen_paths(name: str, server: Server, view: View, dirs: LaunchDirs) -> Iterator[str]:
    """A notice of the user's files that its settings name, and its sandbox does not show."""
    words = [*server.command[1:], *server.environment.values()]
    words += [word.partition("=")[2] for word in server.command[1:]]
    paths = [absolute_word(word, dirs.origin) for word in words if word.startswith(("/", "~/"))]
    shown, flags = {*view.visible, *view.layers, "/etc"}, []
    for path in dict.fromkeys(map(os.path.realpath, filter(os.path.exists, paths))):
        is_own = path in ("/", *SCRATCH) or within_any(path, OWN_TREES)
        if not is_own and (not shows(shown, path, dirs.home) or within_any(path, view.hidden)):
            selection = Selection("read", {"path": escape(path) + "/" * os.path.isdir(path)}, None)
            flags.append(flag_for(name, spell(selection, BUILT_IN["read"], dirs.origin)))
    if flags:
        yield (
            f"the MCP server {quoted(name)} cannot see a path that its settings name; add "
            f"{' '.join(flags[:_MAX_PATHS_NAMED])}, or 'write' for 'read'"
        )


def if_it_exits(name: str, server: Server) -> str:
    """Goes on from "it exited"."""
    shown = "; the agent's list of MCP servers shows what it said"
    if server.command and (runner := mcp_commands.runner_of(server.command)):
        flag = flag_for(name, runner.selection)
        return f"; if its package is not in your cache, start it once outside, or add {flag}"
    return shown


def flag_for(name: str, selection: str) -> str:
    return as_flag(f"{SERVER_PREFIX}{name} {selection}")


def _with_absolute_scripts(command: Sequence[str], dirs: LaunchDirs) -> tuple[str, ...]:
    """They are checked by their paths, and the server may start in another directory."""
    program, *arguments = (absolute_word(word, dirs.origin) for word in command)
    words = [os.path.join(dirs.cwd, program) if "/" in program else program]
    for word in arguments:
        path = os.path.join(dirs.cwd, word)
        is_script = is_module(word) and word[0] not in "-@" and os.path.isfile(path)
        words.append(path if is_script else word)
    return tuple(words)
