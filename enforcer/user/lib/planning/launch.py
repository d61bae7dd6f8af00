"""From a launch to a plan. Runs with the caller's ids, but not in the caller's environment."""

import base64
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.admin.ceiling import Ceiling
from enforcer.authority.kinds.base import Malformed, matches
from enforcer.authority.operations import BUILT_IN, Operation
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Source, Witness
from enforcer.authority.workflows import Workflow
from enforcer.config.operations import OperationSchema, to_operations
from enforcer.config.profile import Profile, merge
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import all_schemas
from enforcer.protocol.plan import Launch, Offer, Plan
from enforcer.protocol.view_paths import shows, within_any
from enforcer.text import printable, quoted
from enforcer.user.lib.closing import reminders
from enforcer.user.lib.planning import (
    additions,
    catalogue,
    ceiling_checks,
    environment,
    git,
    toolchains,
    trust,
)
from enforcer.user.lib.planning import workflows as workflow
from enforcer.user.lib.planning.accounts import Choice
from enforcer.user.lib.planning.additions import anchored, caches_saved_in
from enforcer.user.lib.planning.agent_setup import Housing
from enforcer.user.lib.planning.catalogue import Loaded
from enforcer.user.lib.planning.hiding import Hiding
from enforcer.user.lib.planning.offers import accept, patterns_of
from enforcer.user.lib.planning.places import Places, locate
from enforcer.user.lib.planning.view import plan_view


class Prepared(NamedTuple):
    plan: Plan
    profile: Profile
    schemas: list[OperationSchema]
    hiding: Hiding
    accounts: Sequence[Choice] = ()  # they hold real keys


def warm_up() -> None:
    """Do once, before forking, what is the same for every user."""
    for profile in catalogue.shipped():
        # Compiling the patterns takes longer than using them, and the matcher keeps a cache.
        for pattern in profile.environment.passed:
            matches(pattern, "")
        for pattern in profile.view.hide:
            matches(os.path.basename(pattern), "")
    all_schemas()
    toolchains.own_install()


def prepare(launch: Launch, forbidden: Sequence[str], ceiling: Ceiling | None) -> Prepared:
    """`forbidden` are our own directories, which no run may see or be granted."""
    forbidden = [os.path.realpath(directory) for directory in forbidden]
    places = locate(launch.cwd, launch.environment)
    if within_any(places.cwd, forbidden):
        raise EnforcerError(f"{quoted(places.cwd)} is enforcer's own; start somewhere else")
    entries, notices = catalogue.select(launch.profiles, places)
    files = [catalogue.load(entry) for entry in entries]
    for loaded in files:
        trust.require(loaded, places)
    ceiling_checks.vet(ceiling, files, launch.connect_to, places)
    profile = merge(loaded.profile for loaded in files)
    schemas, operations = described(files)

    offers = profile_offers(files, operations, places, forbidden, launch.environment)
    housing = Housing(launch, files, profile, places)
    profile = _hiding_from_each_base(housing.extend(profile), places)
    offers += housing.offers(operations, forbidden)
    for number, text in enumerate(launch.grants, 1):
        witness = Witness(Source.USER, "flag", f"--grant {number}", text)
        offers += accept(
            text, witness, operations, places.origin, places.foreign, forbidden, launch.environment
        )
    for loaded in files:
        trust.require(loaded, places, patterns_of(offers, "write"))

    variables = environment.variables(profile.environment, launch.environment, places)
    hiding = Hiding(profile.view.hide, places)
    view, unseen = plan_view(launch, profile.view, offers, places, variables, forbidden, hiding)
    if "/tmp" in view.visible:
        variables.setdefault("TMPDIR", "/dev/shm" if "/var/tmp" in view.visible else "/var/tmp")
    settings = git.user_settings(places, launch.environment)
    generated = settings.files | environment.account_files(launch.environment, places.home)
    encoded = {
        path: base64.b64encode(os.fsencode(text)).decode()
        for path, text in generated.items()
        if not shows({*view.visible, *view.links}, path, places.home)
    }
    notices += [*places.notices, *git.withheld(places), *toolchains.withheld(variables, places)]
    names = list(dict.fromkeys(_label(loaded) for loaded in files))
    plan = Plan(
        command=launch.command,
        cwd=places.cwd,
        project=places.project,
        home=places.home,
        environment=variables,
        umask=launch.umask,
        ask=launch.ask,
        workflows=workflows(files, operations, launch.skills, places.cwd),
        limits=profile.limits,
        streams=launch.streams,
        profiles=names,
        operations=[each for name, each in operations.items() if name not in BUILT_IN],
        offers=offers,
        view=view.model_copy(update={"files": encoded, "cache_key": _cache_key(names, places)}),
        protected=list(dict.fromkeys(profile.view.protected)),
        protected_paths=_protected_paths(files, places) + hiding.partly_shown(view.secrets),
        held=list(dict.fromkeys(profile.view.held)),
        hide=list(anchored(profile.view.hide, places)),
        git_configs=settings.configs,
        search_path=launch.environment.get("PATH", ""),
        notices=notices + settings.notices + unseen + reminders.notices(places.project),
    )
    plan = _sparing_caches(housing.move_in(plan, operations))
    return Prepared(plan, profile, schemas, hiding, housing.choices)


def _sparing_caches(plan: Plan) -> Plan:
    spared = caches_saved_in(plan.offers, plan.view.persistent)
    if not spared:
        return plan
    why = "starts empty and is not kept, since a file there is granted; a tree avoids that"
    kept = [path for path in plan.view.persistent if path not in spared]
    view = plan.view.model_copy(update={"persistent": kept, "emptied": spared})
    notices = [*plan.notices, *(f"this run's {quoted(path)} {why}" for path in spared)]
    return plan.model_copy(update={"view": view, "notices": notices})


def described(files: Sequence[Loaded]) -> tuple[list[OperationSchema], dict[str, Operation]]:
    """The shipped operations and those of these profiles. Each may use those before it."""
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
    if any(loaded.profile.mcp for loaded in files):
        from enforcer.config.mcp_operations import with_operations  # only such runs pay for it

        operations = with_operations(merge(loaded.profile for loaded in files).mcp, operations)
    return schemas, operations


def profile_offers(
    files: Sequence[Loaded],
    operations: Mapping[str, Operation],
    places: Places,
    forbidden: Sequence[str],
    outside: Mapping[str, str] = os.environ,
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
                offers += accept(
                    text, witness, operations, places.origin, places.foreign, forbidden, outside
                )
            except Malformed as error:
                raise Malformed(f"{printable(path)}: grants[{index}]: {error}") from error
    return offers


def workflows(
    files: Sequence[Loaded], operations: Mapping[str, Operation], skills: Sequence[str], cwd: str
) -> list[Workflow]:
    """Each one binds by itself, so that a later one can never loosen an earlier."""
    shipped = (loaded.profile for loaded in files if loaded.entry.shelf == "shipped")
    upkeep = [schema.name for profile in shipped for schema in profile.operations]
    found = []
    for loaded in files:
        found += workflow.from_profile(
            loaded.profile.workflow, loaded.entry.path, operations, upkeep
        )
    for skill in skills:
        found += workflow.from_skill(skill, cwd, operations, upkeep)
    return found


def _hiding_from_each_base(profile: Profile, places: Places) -> Profile:
    """What a run did to a `.git` must not shift what the patterns cover."""
    hide = list(profile.view.hide)
    for base in places.other_bases:
        hide += additions.anchored(profile.view.hide, places._replace(project=base))
    return profile.model_copy(update={"view": profile.view.model_copy(update={"hide": hide})})


def _label(loaded: Loaded) -> str:
    entry = loaded.entry
    return entry.path if entry.shelf in ("file", "project") else entry.name


def _cache_key(names: Sequence[str], places: Places) -> str:
    return hashlib.sha256(os.fsencode("\0".join([*names, places.base]))).hexdigest()[:32]


def _protected_paths(files: Sequence[Loaded], places: Places) -> list[str]:
    # By path too: where ~/.config is a link into a checkout, its name protects nothing.
    own = catalogue.own_directory(places.home)
    paths = {own, os.path.realpath(own), catalogue.SYSTEM}
    for loaded in files:
        paths.update([loaded.entry.path, loaded.route.real])
    return sorted(paths)
