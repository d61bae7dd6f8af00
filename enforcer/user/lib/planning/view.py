"""Decides which host paths a run sees, and which of those are masked."""

import os
from collections.abc import Collection, Mapping, Sequence

from enforcer.config.files import resolve_links
from enforcer.config.profile import ViewSection
from enforcer.paths import is_within, lineage
from enforcer.protocol.plan import Launch, Offer, View
from enforcer.protocol.view_paths import OWN_TREES, SCRATCH, outermost, shows, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import devices, git, layers, own_files, view_additions
from enforcer.user.lib.planning.hiding import Hiding, all_except, how_to_show
from enforcer.user.lib.planning.launch_dirs import LaunchDirs
from enforcer.user.lib.planning.offers import granted_trees
from enforcer.user.lib.planning.toolchains import Toolchains


def plan_view(
    launch: Launch,
    section: ViewSection,
    offers: Sequence[Offer],
    dirs: LaunchDirs,
    environment: Mapping[str, str],
    forbidden: Sequence[str],
    hiding: Hiding,
) -> tuple[View, list[str]]:
    """The view without its generated files, stand-ins and cache key, and notices for the user."""
    home, command = dirs.home, launch.command[0]
    selected = view_additions.for_offers(offers, dirs)
    readable = view_additions.for_readable([*section.readable, *section.programs], dirs)
    caches = view_additions.for_readable(section.caches, dirs)
    if own_files.make_rootless_state(selected.missing_trees, launch.environment):
        selected = view_additions.for_offers(offers, dirs)
    tools = Toolchains(dirs, environment, readable.visible, granted_trees(offers))
    tools.add_all(command, view_additions.named_paths(section.programs, dirs))
    repository = dirs.project and git.external_repository(dirs.project, home)
    wanted = {*selected.visible, *readable.visible, *tools.paths} - {"/", "/run"}
    wanted.update(filter(None, [dirs.project, repository]))
    own_files.make_rootless_state({*wanted, *caches.visible}, launch.environment)

    # There is no need to search all of a home or /tmp that the run will not see.
    hiding.find_matches(relative=bool(dirs.project) or shows(wanted, dirs.cwd, home))
    hiding.add(tools.secrets)
    if repository and dirs.project and is_within(dirs.project, repository):
        # Some people keep their worktrees inside a bare repository. The others do not come with it.
        own = {dirs.project, *(f"{repository}/{name}" for name in git.OWN_DIRECTORIES)}
        hiding.add(list(filter(os.path.isdir, all_except(repository, own))))
    secrets = hiding.masked(selected.named)
    masked = {*secrets, *filter(os.path.exists, forbidden)}
    # A layer must not come between a run and what it may change on the host.
    own = {*granted_trees(offers), *filter(None, [dirs.project, repository])}
    layered, read_only, cold = layers.choose(caches.visible, own, masked, home)
    wanted = {p for p in (*wanted, *read_only) if within_any(p, own) or not within_any(p, layered)}
    wanted = {p for p in wanted if not within_any(p, masked) and not within_any(p, OWN_TREES)}
    visible = {path for path in wanted if not _is_shown_by_parent(wanted, layered, path, home)}
    covered = {*visible, *layered, "/etc"}

    def is_unseen(path: str) -> bool:
        return not shows({*visible, *layered}, path, home) and not within_any(path, OWN_TREES)

    links = resolve_links(launch.environment.get("HOME") or home).links
    links |= selected.links | readable.links | caches.links | tools.links
    missing = {p for p in selected.missing_trees if is_unseen(p) or within_any(p, layered)}
    persistent = {home + path[1:] if path[0] == "~" else path for path in section.persistent}
    # It would cover a link such as ~/.cache/uv. In the home, scratch can take its place.
    above_links = {step for link in caches.links for step in lineage(os.path.dirname(link))}
    persistent = {p for p in persistent if not (p in above_links and p.startswith(f"{home}/."))}
    persistent |= cold.keys()
    nodes, about_nodes = devices.of_offers(offers)
    view = View(
        visible=sorted(visible),
        layers=layered,
        devices=nodes,
        links={path: to for path, to in links.items() if is_unseen(path) and path not in SCRATCH},
        hidden=[path for path in outermost(masked) if within_any(path, covered)],
        secrets=sorted({*outermost(secrets), *hiding.found.links}),
        missing_trees=outermost(missing),
        persistent=[p for p in outermost(persistent) if is_unseen(p) and not within_any(p, links)],
        home_names=list(dict.fromkeys(section.home_names)),
    )

    notices = selected.notices + readable.notices + caches.notices + about_nodes
    for path, why in cold.items():
        lack = "does not get" if is_unseen(path) else "can only read"
        notices.append(f"the run {lack} your {quoted(path)}: {why}")
    for path in sorted(path for path in selected.visible if within_any(path, masked))[:1]:
        notices.append(f"{quoted(path)} stays hidden; {how_to_show(path, dirs)}")
    for path in filter(is_unseen, tools.withheld):
        notices.append(
            f"{quoted(command)} needs {quoted(path)}, but only the project's own files say so; "
            + how_to_show(path, dirs)
        )
    if dirs.project and (claimed := git.gitdir_target(dirs.project)) and is_unseen(claimed):
        notices.append(
            f"git will not work: .git points at {quoted(claimed)}, which does not point back; "
            "if the worktree was moved, run `git worktree repair`"
        )
    if within_any(dirs.cwd, masked) or not shows(covered, dirs.cwd, home):
        notices.append(_unseen_cwd_notice(dirs))
    return view, notices


def _is_shown_by_parent(others: Collection[str], layered: list[str], path: str, home: str) -> bool:
    if layer := next((each for each in layered if is_within(path, each)), None):
        others = [other for other in others if is_within(other, layer)]
    return path not in (home, *SCRATCH) and shows(others, os.path.dirname(path), home)


def _unseen_cwd_notice(dirs: LaunchDirs) -> str:
    why = "is hidden" if dirs.project else "is too wide to be a project"
    remedy = "start in a project's directory"
    if dirs.cwd not in ("/", "/run") and not within_any(dirs.cwd, OWN_TREES):
        remedy += f" or, {how_to_show(dirs.cwd, dirs)}"
    return f"{quoted(dirs.cwd)} {why}, so the run sees none of its files; {remedy}"
