"""Turns a view into orders for the processes that mount, which then have nothing to work out."""

import base64
import os
from collections.abc import Iterable, Sequence
from functools import cache

from enforcer.paths import is_within, lineage
from enforcer.protocol import mounts
from enforcer.protocol.mounts import MASKS, NOTICE, OWN_DIRECTORY, SCRATCH, Entry, Mask
from enforcer.protocol.plan import Plan, View
from enforcer.protocol.trust_stores import completed
from enforcer.protocol.view_paths import runtime_directory, scratch_layer, within_any
from enforcer.service.monitor import system_files
from enforcer.service.monitor.caches import Taken

_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/var/run": "../run",
}
_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
_SHARED = ("/tmp", "/var/tmp", "/dev/shm")


class Layout:
    """Entries to create, and the contents of those that are files."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.masks: list[Mask] = []
        self.contents = bytearray()

    def file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        self.entries.append(Entry("file", path, mode, "", len(self.contents), len(content)))
        self.contents += content

    def link(self, path: str, target: str) -> None:
        self.entries.append(Entry("link", path, target=target))

    def directories(self, paths: Iterable[str], mode: int = 0o755) -> None:
        self.entries += [Entry("directory", path, mode) for path in paths if path != "/"]

    def add_plain_masks(self) -> None:
        self.file(f"{MASKS}/file", NOTICE, 0o444)
        self.directories([f"{MASKS}/directory"])
        self.file(f"{MASKS}/unreadable-file", NOTICE, 0)
        self.directories([f"{MASKS}/unreadable-directory"], 0)

    def hide(self, view: View, paths: Sequence[str]) -> None:
        """Each path gets git's version if there is one, and otherwise the notice."""
        hidden, covers, unreadable = set(paths), dict[str, str](), set(view.unreadable)

        def place(path: str) -> str:
            top = next(step for step in lineage(path) if step in hidden)
            cover = covers.setdefault(top, f"{MASKS}/{os.urandom(8).hex()}")
            return cover + path.removeprefix(top)

        for path, (content, is_executable) in view.stand_ins.items():
            if not hidden.isdisjoint(lineage(path)):
                self.file(place(path), base64.b64decode(content), 0o755 if is_executable else 0o644)
        for path, target in view.stand_in_links.items():
            if hidden.isdisjoint(lineage(path)):
                continue
            if target is None:
                self.directories([place(path)])
            else:
                self.link(place(path), target)
        for path in sorted(hidden):
            plain = f"{MASKS}/{'unreadable-' * (path in unreadable)}"
            if path in view.files:  # settings, less their secrets
                self.file(place(path), base64.b64decode(view.files[path]), 0o644)
            own = None if path in unreadable else covers.get(path)
            self.masks.append(Mask(path, own or f"{plain}file", own or f"{plain}directory"))


def generated_files(view: View) -> dict[str, bytes]:
    return {path: _content(text) for path, text in view.files.items()}


@cache
def _content(encoded: str) -> bytes:
    """A run's sandboxes all have the same ones."""
    return completed(base64.b64decode(encoded))


def build(plan: Plan, taken: Taken, uid: int, is_rootless: bool) -> tuple[mounts.Build, bytes]:
    view, layout, managed = plan.view, Layout(), plan.view.managed and not is_rootless
    layout.add_plain_masks()
    layout.directories(_SHARED, 0o1777)
    if "XDG_RUNTIME_DIR" in plan.environment:
        layout.directories([runtime_directory(uid)], 0o700)
    layout.directories([*SCRATCH, OWN_DIRECTORY, "/etc", plan.home, plan.cwd, *view.emptied])
    for path, target in {**view.links, **_DEVICE_LINKS}.items():
        layout.link(path, target)
    files = system_files.name_service() | generated_files(view)
    # Programs such as gpg warn of a directory of theirs that others could enter.
    in_run = {os.path.dirname(path) for path in files if path.startswith("/run/")}
    layout.directories(sorted(in_run - {"/run", OWN_DIRECTORY}), 0o700)
    for path, content in files.items():
        layout.file(path, content, 0o755 if content.startswith(b"#!") else 0o644)
    shown = {*view.visible, *view.missing_trees}
    # What a visible directory covers is the host's, even where it would have been scratch.
    scratch = [path for path in {*SCRATCH, plan.home} - {"/"} if shown.isdisjoint(lineage(path))]
    caches = {path: n for path, n in taken.persistent.items() if shown.isdisjoint(lineage(path))}
    # A generated file in a cache would be covered by it, so it is mounted on top.
    covered = {*shown, *view.layers, *view.hidden}
    scratch += [p for p in files if within_any(p, caches) and not within_any(p, covered)]
    layers = {path: taken.layers.get(path) or (None, scratch_layer(path)) for path in view.layers}
    in_memory = [place for cache, place in layers.values() if cache is None]
    layout.directories(f"{place}/{name}" for place in in_memory for name in ("upper", "work"))
    if is_rootless:
        ours = {path for path in files if is_within(path, "/etc")}
        for path, link in system_files.etc_around(ours):
            layout.link(path, link) if link else shown.add(path)
    if uid == 0:
        secrets = set(system_files.closed_below("/etc")) - files.keys()
        layout.entries += [Entry("whiteout", path) for path in sorted(secrets)]
        layout.hide(View(), system_files.kernel_secrets())
    if managed:
        # The top takes no new name once it is root's, so it gets those that a grant could need.
        for entry in os.scandir("/"):
            if entry.is_symlink():
                layout.link(entry.path, os.readlink(entry))
            elif entry.is_dir():
                layout.directories([entry.path])
    layout.hide(view, view.hidden)
    order = mounts.Build(
        type="build",
        entries=layout.entries,
        visible=sorted(shown),
        masks=layout.masks,
        scratch=scratch,
        caches=caches,
        layers=layers,
        devices=sorted({*_DEVICES, *view.devices}),
        is_roots=managed,
        overlays_etc=not is_rootless,
        waits_for_broker=bool(view.missing_trees or taken.layers),
    )
    return order, bytes(layout.contents)


def reveal(added: View) -> tuple[mounts.Reveal, bytes]:
    layout = Layout()
    layout.add_plain_masks()
    layout.hide(added, added.hidden)
    order = mounts.Reveal(
        type="reveal",
        entries=layout.entries,
        visible=[*added.visible, *added.missing_trees],
        masks=layout.masks,
        links=added.links,
    )
    return order, bytes(layout.contents)


def remask(view: View, path: str) -> tuple[mounts.Remask, bytes]:
    layout = Layout()
    layout.hide(view, [path])
    order = mounts.Remask(
        type="remask", entries=layout.entries, visible=[], masks=layout.masks, path=path
    )
    return order, bytes(layout.contents)
