"""Decides which host paths a run sees, and which of those are masked."""

import os
from collections.abc import Collection, Mapping, Sequence

from enforcer.config.files import follow
from enforcer.config.profile import ViewSection
from enforcer.paths import is_within
from enforcer.protocol.plan import Launch, Offer, View
from enforcer.protocol.view_paths import OWN_TREES, SCRATCH, outermost, shows, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import additions, git
from enforcer.user.lib.planning.hiding import Hiding, all_but, how_to_show
from enforcer.user.lib.planning.offers import granted_trees
from enforcer.user.lib.planning.places import Places
from enforcer.user.lib.planning.toolchains import Toolchains


def plan_view(
    launch: Launch,
    section: ViewSection,
    offers: Sequence[Offer],
    places: Places,
    environment: Mapping[str, str],
    forbidden: Sequence[str],
    hiding: Hiding,
) -> tuple[View, list[str]]:
    """The view without its generated files, stand-ins and cache key, and notices for the user."""
    home, command = places.home, launch.command[0]
    selected = additions.for_offers(offers, places)
    readable = additions.for_readable(section.readable, places)
    tools = Toolchains(places, environment, readable.visible, granted_trees(offers))
    tools.add_all(command)
    repository = places.project and git.outside_directory(places.project, home)
    wanted = {*selected.visible, *readable.visible, *tools.paths} - {"/", "/run"}
    wanted.update(filter(None, [places.project, repository]))

    # There is no need to search all of a home or /tmp that the run will not see.
    hiding.look(relative=bool(places.project) or shows(wanted, places.cwd, home))
    hiding.add(tools.secrets)
    if repository and places.project and is_within(places.project, repository):
        # Some people keep their worktrees inside a bare repository. The others do not come with it.
        own = {places.project, *(f"{repository}/{name}" for name in git.OWN_DIRECTORIES)}
        hiding.add(list(filter(os.path.isdir, all_but(repository, own))))
    secrets = hiding.masked(selected.named)
    masked = {*secrets, *filter(os.path.exists, forbidden)}
    wanted = {p for p in wanted if not within_any(p, masked) and not within_any(p, OWN_TREES)}
    visible = {path for path in wanted if not _comes_with(wanted, path, home)}
    covered = {*visible, "/etc"}

    def is_unseen(path: str) -> bool:
        return not shows(visible, path, home) and not within_any(path, OWN_TREES)

    links = follow(launch.environment.get("HOME") or home).links
    links |= selected.links | readable.links | tools.links
    missing = set(filter(is_unseen, selected.missing_trees))
    persistent = {home + path[1:] for path in section.persistent}
    view = View(
        visible=sorted(visible),
        links={path: to for path, to in links.items() if is_unseen(path) and path not in SCRATCH},
        hidden=[path for path in outermost(masked) if within_any(path, covered)],
        secrets=sorted({*outermost(secrets), *hiding.found.links}),
        missing_trees=outermost(missing),
        persistent=[p for p in outermost(persistent) if is_unseen(p) and not within_any(p, links)],
        home_names=list(dict.fromkeys(section.home_names)),
    )

    notices = selected.notices + readable.notices
    for path in sorted(path for path in selected.visible if within_any(path, masked))[:1]:
        notices.append(f"{quoted(path)} stays hidden; {how_to_show(path, places)}")
    for path in filter(is_unseen, tools.withheld):
        notices.append(
            f"{quoted(command)} needs {quoted(path)}, but only the project's own files say so; "
            + how_to_show(path, places)
        )
    if places.project and (claimed := git.claimed_directory(places.project)) and is_unseen(claimed):
        notices.append(
            f"git will not work: .git points at {quoted(claimed)}, which does not point back; "
            "if the worktree was moved, run `git worktree repair`"
        )
    if within_any(places.cwd, masked) or not shows(covered, places.cwd, home):
        notices.append(_unseen_cwd(places))
    return view, notices


def _comes_with(others: Collection[str], path: str, home: str) -> bool:
    return path not in (home, *SCRATCH) and shows(others, os.path.dirname(path), home)


def _unseen_cwd(places: Places) -> str:
    why = "is hidden" if places.project else "is too wide to be a project"
    remedy = "start in a project's directory"
    if places.cwd not in ("/", "/run") and not within_any(places.cwd, OWN_TREES):
        remedy += f" or, {how_to_show(places.cwd, places)}"
    return f"{quoted(places.cwd)} {why}, so the run sees none of its files; {remedy}"
