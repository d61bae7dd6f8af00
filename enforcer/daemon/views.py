"""Arithmetic on views. It never touches the file system."""

from typing import Literal

from enforcer.config.places import OWN_TREES, within_any
from enforcer.config.view import shows
from enforcer.daemon.launch import View
from enforcer.paths import is_within, lineage

Sight = Literal["seen", "hidden", "outside"]


def sight(view: View, path: str, home: str) -> Sight:
    """Whether a sandbox with this view can read what the host has at the path."""
    if within_any(path, set(view.hidden)):
        return "hidden"
    return (
        "seen" if shows({*view.visible, *view.missing_trees, *OWN_TREES}, path, home) else "outside"
    )


def widened(view: View, added: View) -> View:
    """The view once `added` has been mounted on top of it."""
    on_top = {*added.visible, *added.missing_trees}
    return view.model_copy(
        update={
            "visible": sorted({*(p for p in view.visible if not within_any(p, on_top)), *on_top}),
            "hidden": [*(p for p in view.hidden if not within_any(p, on_top)), *added.hidden],
            "links": view.links | added.links,
            "missing_trees": [p for p in view.missing_trees if not within_any(p, on_top)],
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
    hidden = [
        path
        for path in sorted({*masked, *wanted.hidden})
        if within_any(path, visible) or is_within(path, "/etc")
    ]
    fresh: dict[str, list[str]] = {"missing_trees": [], "persistent": []}
    return parent.model_copy(
        update={"visible": sorted(visible), "links": links, "hidden": hidden, **fresh}
    )
