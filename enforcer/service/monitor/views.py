"""Arithmetic on views. It never touches the file system."""

from collections.abc import Collection, Iterable
from typing import Literal, TypeVar

from enforcer.paths import lineage
from enforcer.protocol.plan import View
from enforcer.protocol.view_paths import OWN_TREES, outermost, shows, within_any

Entry = TypeVar("Entry")

Sight = Literal["seen", "hidden", "outside"]


def sight(view: View, path: str, home: str) -> Sight:
    """Whether a sandbox with this view can read what the host has at the path."""
    if within_any(path, set(view.hidden)):
        return "hidden"
    shown = {*view.visible, *view.layers, *view.missing_trees, *OWN_TREES}
    return "seen" if shows(shown, path, home) else "outside"


def widened(view: View, added: View) -> View:
    """The view once `added` has been mounted on top of it."""
    on_top = {*added.visible, *added.missing_trees}

    def kept(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not within_any(path, on_top)]

    # A later sandbox sees these through their tree, and so still starts if one is deleted.
    trees, layers = set(kept(view.visible)), {*view.layers, *view.persistent}
    unmasked = {
        path
        for path in on_top.intersection(view.hidden)
        if within_any(path, trees) and not within_any(path, layers)
    }
    stand_ins, links = view.stand_ins, view.stand_in_links
    return view.model_copy(
        update={
            "visible": sorted(trees | (on_top - unmasked)),
            "hidden": [*kept(view.hidden), *added.hidden],
            "secrets": sorted({*view.secrets, *added.secrets} - {*added.unhidden}),
            "stand_ins": {path: stand_ins[path] for path in kept(stand_ins)} | added.stand_ins,
            "stand_in_links": {path: links[path] for path in kept(links)} | added.stand_in_links,
            "unreadable": [*kept(view.unreadable), *added.unreadable],
            "links": view.links | added.links,
            "missing_trees": kept(view.missing_trees),
        }
    )


def hiding(view: View, paths: Collection[str]) -> View:
    """The view with these hidden too. Git was not asked about them, so they cannot be opened."""
    if not paths:
        return view
    shown = {*view.visible, *view.missing_trees}
    added = {path for path in paths if within_any(path, shown)}
    hidden = outermost({*view.hidden, *added})
    return view.model_copy(
        update={
            "hidden": hidden,
            "secrets": sorted({*view.secrets, *paths}),
            "unreadable": sorted({*view.unreadable, *added}.intersection(hidden)),
        }
    )


def narrowed(parent: View, wanted: View, home: str) -> View:
    """What both show. Nothing persists, or a child could plant code in its parent's caches."""
    shown, masked = {*parent.visible, *parent.missing_trees}, set(parent.hidden)
    asked = set(wanted.visible)
    # Only a verdict makes a directory, so a tree that is missing comes with its parent's mount.
    asked.update(step for tree in wanted.missing_trees for step in lineage(tree) if step in shown)
    visible = {p for p in asked if shows(shown, p, home) and not within_any(p, masked)}
    visible.update(path for path in shown if shows(asked, path, home))
    caches = set(parent.persistent)
    links = {path: to for path, to in parent.links.items() if not within_any(to, caches)}
    links |= {
        path: to
        for path, to in wanted.links.items()
        if shows(shown, path, home) and not within_any(path, masked)
    }
    covered = {*visible, *parent.layers, "/etc"}
    hidden = [path for path in outermost({*masked, *wanted.hidden}) if within_any(path, covered)]
    inherited, own = masked.intersection(hidden), set(hidden) - masked

    def joined(parents: dict[str, Entry], others: dict[str, Entry]) -> dict[str, Entry]:
        """What both hide looks the same to both."""
        kept = {path: entry for path, entry in parents.items() if within_any(path, inherited)}
        return kept | {path: entry for path, entry in others.items() if within_any(path, own)}

    return parent.model_copy(
        update={
            "visible": sorted(visible),
            "devices": [path for path in parent.devices if path in wanted.devices],
            "links": links,
            "hidden": hidden,
            # The child's selections are not the user's words, so they take nothing off this list.
            "secrets": sorted({*parent.secrets, *wanted.secrets}),
            "stand_ins": joined(parent.stand_ins, wanted.stand_ins),
            "stand_in_links": joined(parent.stand_in_links, wanted.stand_in_links),
            "unreadable": sorted(inherited & {*parent.unreadable} | own & {*wanted.unreadable}),
            "missing_trees": [],
            "persistent": [],
        }
    )
