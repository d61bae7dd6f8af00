"""Builds the plan for a launch. Runs with the caller's ids, but not in the caller's environment."""

import base64
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.kinds.base import Malformed, escape, matches
from enforcer.authority.operations import BUILT_IN, Operation
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Source, Witness
from enforcer.authority.workflows import Workflow
from enforcer.config.mcp_operations import with_operations
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.config.profile import Profile, merge
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import agent_operations, all_schemas
from enforcer.policy.ceiling import Ceiling
from enforcer.protocol.plan import Launch, Offer, Plan, Watched
from enforcer.protocol.view_paths import shows, within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.closing import reminders
from enforcer.user.lib.planning import (
    ceiling_checks,
    environment,
    git,
    gnupg,
    outside_dependencies,
    own_files,
    profile_files,
    profile_trust,
    shell_setup,
    tool_exports,
    toolchains,
    user_sockets,
    view_additions,
)
from enforcer.user.lib.planning import workflows as workflow
from enforcer.user.lib.planning.agent_accounts import ChosenAccount
from enforcer.user.lib.planning.agent_history import Imports
from enforcer.user.lib.planning.agent_setup import AgentSetup
from enforcer.user.lib.planning.git_setup import GitSetup
from enforcer.user.lib.planning.hiding import Hiding
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, locate
from enforcer.user.lib.planning.mcp_roster import Roster
from enforcer.user.lib.planning.offers import patterns_of, resolve_selection
from enforcer.user.lib.planning.own_hiding import hidden_by_user
from enforcer.user.lib.planning.profile_files import LoadedProfile
from enforcer.user.lib.planning.tools import ToolSetup
from enforcer.user.lib.planning.view import plan_view
from enforcer.user.lib.planning.view_additions import absolute_patterns, caches_with_granted_files


class PreparedLaunch(NamedTuple):
    plan: Plan
    profile: Profile
    schemas: list[OperationSchema]
    hiding: Hiding
    roster: Roster
    accounts: Sequence[ChosenAccount] = ()  # they hold real keys
    imports: Mapping[str, Imports] = {}
    ceiling: Ceiling | None = None
    cache_users: Mapping[str, list[str]] = {}


def warm_up() -> None:
    """Do once, before forking, what is the same for every user."""
    for profile in profile_files.shipped():
        # Compiling the patterns takes longer than using them, and the matcher keeps a cache.
        for pattern in profile.environment.passed:
            matches(pattern, "")
        for pattern in profile.view.hide:
            matches(os.path.basename(pattern), "")
    for tool in profile_files.shipped_tools().tools.values():
        for pattern in tool.passed:
            matches(pattern, "")
    all_schemas()
    toolchains.own_install()


def prepare(launch: Launch, forbidden: Sequence[str], ceiling: Ceiling | None) -> PreparedLaunch:
    """`forbidden` are our own directories, which no run may see or be granted."""
    forbidden = [os.path.realpath(directory) for directory in forbidden]
    dirs = locate(launch.cwd, launch.environment)
    if within_any(dirs.cwd, forbidden):
        raise EnforcerError(f"{quoted(dirs.cwd)} is enforcer's own; start somewhere else")
    entries, notices = profile_files.select(launch.profiles, dirs)
    files = [profile_files.load(entry) for entry in entries]
    for loaded in files:
        profile_trust.require(loaded, dirs)
    ceiling_checks.check_launch(ceiling, files, launch.connect_to, dirs)
    profile = _hiding_credential_files(merge(loaded.profile for loaded in files), files)
    agents = AgentSetup(launch, files, profile, dirs)
    roster = Roster(profile.mcp, agents.installed, dirs, has_ceiling=ceiling is not None)
    schemas, operations = load_operations(files, roster)

    offers = profile_offers(files, operations, dirs, forbidden, launch.environment, ceiling)
    offers += roster.offers()
    hidden = hidden_by_user(profile.view.hide, dirs)
    tools = ToolSetup(agents.extend(profile), launch.environment, dirs)
    profile = _with_hide_patterns_per_base(tools.profile, dirs)
    offers += agents.offers(operations, forbidden)
    for number, text in enumerate(launch.grants, 1):
        witness = Witness(Source.USER, "flag", f"--grant {number}", text)
        if roster.take_grant(witness):
            continue
        offers += resolve_selection(
            text,
            witness,
            operations,
            dirs.origin,
            dirs.untrusted_root,
            forbidden,
            launch.environment,
            ceiling=ceiling,
        )
    for loaded in files:
        profile_trust.require(loaded, dirs, patterns_of(offers, "write"))

    variables = environment.variables(
        profile.environment, launch.environment, dirs, launch.variables
    )
    git_setup = GitSetup(dirs, launch.environment, hidden)
    profile = git_setup.extend(profile, ceiling)
    hiding = Hiding(profile.view.hide, dirs)
    view, unseen = plan_view(launch, profile.view, offers, dirs, variables, forbidden, hiding)
    exported, missed = tool_exports.inherit(
        tools.exporters,
        launch.environment,
        variables,
        view,
        dirs.project,
        profile.environment.unneeded,
    )
    variables |= exported
    if "/tmp" in view.visible:
        variables.setdefault("TMPDIR", "/dev/shm" if "/var/tmp" in view.visible else "/var/tmp")
    generated = tools.files | environment.account_files(launch.environment, dirs.home)
    shown = {*view.visible, *view.layers, *view.links}
    encoded = {
        path: base64.b64encode(os.fsencode(text)).decode()
        for path, text in generated.items()
        if not shows(shown, path, dirs.home) or (path in view.hidden and path in tools.files)
    }
    told = {p for p in tools.environments if within_any(p, [*view.layers, *view.persistent])}
    of_tools = {"environments": sorted(told), "references": tools.references}
    of_tools["disposable"] = tools.persistent
    view = view.model_copy(update={"files": encoded, **of_tools})
    install = own_files.changeable_install(dirs, launch.environment)
    own_paths = own_files.protected(install, launch.environment)
    notices += [
        *dirs.notices,
        *tools.notices,
        *roster.notices,
        *missed,
        *git.untrusted_gitdir_notices(dirs),
        *toolchains.untrusted_path_notices(variables, dirs),
        *own_files.notices(dirs, install, patterns_of(offers, "write")),
        *own_files.module_path_notices(dirs.cwd, launch.environment, patterns_of(offers, "write")),
    ]
    names = list(dict.fromkeys(_label(loaded) for loaded in files))
    plan = Plan(
        command=launch.command,
        cwd=dirs.cwd,
        project=dirs.project,
        home=dirs.home,
        environment=variables,
        umask=launch.umask,
        ask=launch.ask,
        workflows=workflows(files, operations, launch.skills, dirs.cwd),
        limits=profile.limits,
        streams=launch.streams,
        profiles=names,
        operations=[each for name, each in operations.items() if name not in BUILT_IN],
        offers=offers,
        view=view.model_copy(update={"cache_key": _cache_key(names, dirs)}),
        protected=list(dict.fromkeys(profile.view.protected)),
        forbidden=forbidden,
        ceiling_paths=ceiling.resolved() if ceiling else {},
        protected_paths=_protected_paths(files, dirs, own_paths)
        + hiding.partly_shown(view.secrets),
        held=list(dict.fromkeys(profile.view.held)),
        hide=list(absolute_patterns(profile.view.hide, dirs)),
        search_path=launch.environment.get("PATH", ""),
        watched=dict.fromkeys(map(escape, tools.absent_settings), Watched()),
        notices=notices + unseen + reminders.notices(dirs.project),
    )
    for apply in (user_sockets.apply, gnupg.apply):
        plan = apply(plan, launch.environment)
    plan = outside_dependencies.apply(shell_setup.apply(git_setup.apply(plan)), dirs)
    plan = _without_granted_caches(agents.apply(plan, operations, roster))
    return PreparedLaunch(
        plan, profile, schemas, hiding, roster, agents.choices, agents.imports, ceiling, tools.users
    )


def _without_granted_caches(plan: Plan) -> Plan:
    emptied = caches_with_granted_files(plan.offers, plan.view.persistent)
    if not emptied:
        return plan
    why = "starts empty and is not kept, since a file there is granted; a tree avoids that"
    kept = [path for path in plan.view.persistent if path not in emptied]
    view = plan.view.model_copy(update={"persistent": kept, "emptied": emptied})
    notices = [*plan.notices, *(f"this run's {quoted(path)} {why}" for path in emptied)]
    return plan.model_copy(update={"view": view, "notices": notices})


def load_operations(
    files: Sequence[LoadedProfile], roster: Roster | None = None
) -> tuple[list[OperationSchema], dict[str, Operation]]:
    """The shipped operations and those of these profiles. Each may refer to earlier ones."""
    own: list[OperationSchema] = []
    schemas = all_schemas()
    operations = to_operations(schemas)
    for loaded in files:
        if loaded.profile.operations:
            own += loaded.profile.operations
            try:
                schemas = all_schemas(own)
                operations = to_operations(schemas)
            except Malformed as error:
                raise Malformed(f"{printable(loaded.entry.path)}: operations: {error}") from error
    servers = roster.described if roster else merge(loaded.profile for loaded in files).mcp
    # A grant may name a server that this launch does not have.
    is_named = any(text.startswith("mcp.") for loaded in files for text in loaded.profile.grants)
    if servers or is_named or (roster and roster.has_agents):
        operations = with_operations(servers, operations)
    return schemas, operations


def profile_offers(
    files: Sequence[LoadedProfile],
    operations: Mapping[str, Operation],
    dirs: LaunchDirs,
    forbidden: Sequence[str],
    host_environment: Mapping[str, str] = os.environ,
    ceiling: Ceiling | None = None,
) -> list[Offer]:
    offers = []
    declared: set[str] = set()
    for loaded in files:
        path = loaded.entry.path
        for name in sorted(loaded.profile.mcp.keys() - declared):
            declared.add(name)
            witness = Witness(Source.USER, "profile", f"{path} mcp.{name}", f"[mcp.{name}]")
            offers.append(Offer(Selection("mcp.use", {"server": name}, None), witness))
        for index, text in enumerate(loaded.profile.grants):
            witness = Witness(Source.USER, "profile", f"{path} grants[{index}]", text)
            try:
                offers += resolve_selection(
                    text,
                    witness,
                    operations,
                    dirs.origin,
                    dirs.untrusted_root,
                    forbidden,
                    host_environment,
                    ceiling=ceiling,
                )
            except Malformed as error:
                raise Malformed(f"{printable(path)}: grants[{index}]: {error}") from error
    return offers


def workflows(
    files: Sequence[LoadedProfile],
    operations: Mapping[str, Operation],
    skills: Sequence[str],
    cwd: str,
) -> list[Workflow]:
    """Each is enforced separately, so that a later one can never loosen an earlier one."""
    shipped = (loaded.profile for loaded in files if loaded.entry.source == "shipped")
    unlisted = [schema.name for profile in shipped for schema in profile.operations]
    unlisted += agent_operations(each for loaded in files for each in loaded.profile.operations)
    found = []
    for loaded in files:
        found += workflow.from_profile(
            loaded.profile.workflow, loaded.entry.path, operations, unlisted
        )
    for skill in skills:
        found += workflow.from_skill(skill, cwd, operations, unlisted)
    return found


def _hiding_credential_files(profile: Profile, files: Sequence[LoadedProfile]) -> Profile:
    """Such a file holds a secret also when it is overruled, or is not accepted."""
    sources = (source for each in files for source in each.profile.credentials.values())
    named = [escape(each[5:].strip()) for each in sources if each.startswith("file:")]
    view = profile.view.model_copy(update={"hide": [*profile.view.hide, *named]})
    return profile.model_copy(update={"view": view})


def _with_hide_patterns_per_base(profile: Profile, dirs: LaunchDirs) -> Profile:
    """A run may have moved the project's root by changing a `.git`, so hide from each root."""
    hide = list(profile.view.hide)
    for base in dirs.other_bases:
        hide += view_additions.absolute_patterns(profile.view.hide, dirs._replace(project=base))
    return profile.model_copy(update={"view": profile.view.model_copy(update={"hide": hide})})


def _label(loaded: LoadedProfile) -> str:
    entry = loaded.entry
    return entry.path if entry.source in ("file", "project") else entry.name


def _cache_key(names: Sequence[str], dirs: LaunchDirs) -> str:
    return hashlib.sha256(os.fsencode("\0".join([*names, dirs.base]))).hexdigest()[:32]


def _protected_paths(
    files: Sequence[LoadedProfile], dirs: LaunchDirs, ours: list[str]
) -> list[str]:
    # By path too: where ~/.config is a link into a checkout, its name protects nothing.
    own = profile_files.user_config_directory(dirs.home)
    paths = {own, os.path.realpath(own), profile_files.SYSTEM, *ours}
    for loaded in files:
        paths.update([loaded.entry.path, loaded.resolved.real])
    return sorted(paths)
