"""Which refusals are worth telling, and the one grant that lets a refused job finish.

The journal keeps every refusal as it was, with its narrowest grant. The run chose these paths, so
a suggestion is never wider than the project, or elsewhere than a directory that it wrote in.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from enforcer.authority.denials import RemedyKind
from enforcer.authority.kinds.base import Malformed, escape, unescape
from enforcer.authority.selections import Selection, parse, spell
from enforcer.authority.state import State
from enforcer.paths import is_within

# Writes that tools do well without. The broker knows two more, by who makes them: Python's
# bytecode, and git's refreshing of its index.
_NEEDLESS = re.compile(
    r"""write\ "?(.*/)?(
        pytest-cache-files-\w+/ | \.pytest_cache/.*
      | \.mypy_cache/.*
      | \.venv/\.lock  # uv
    )"?""",
    re.VERBOSE,
)
# A tool stops at its first refusal, but would go on to write all over the tree in group 1.
# Paths are relative to the project, and the first match counts.
_FIRST_STEPS = [
    re.compile(pattern)
    for pattern in (
        r"((?:.*?/)??(?:\.ruff_cache|\.?venv|\.tox|\.next|target)/).+",
        r"((?:.*?/)??node_modules/)\.(?:cache|vite|vite-temp)/.*",
        r"(.*?/)??(?:node_modules|\.yarn)/.*",
        r"(.*/)?(?:package-lock\.json|pnpm-lock\.yaml|go\.sum|(?:yarn|bun|uv|poetry|Cargo)\.lock)",
        # Temporary directories of mktemp, Python, Rust and cargo, which never recur by name.
        r"(.*/)?(?:tmp\.\w{10}|tmp[a-z0-9_]{8}|\.tmp\w{6}|target[A-Za-z0-9]{6})/",
    )
]
_AMONG_HOOKS = re.compile(r"\.sample/?\Z|\.git/(.*/)?hooks/", re.IGNORECASE | re.DOTALL)
_FILES_FOR_A_TREE = 3


def is_needless(code: str, selection: str | None, kind: RemedyKind) -> bool:
    is_plain = code == "not-granted" and kind == "flag"
    return kind == "needless" or (is_plain and bool(_NEEDLESS.fullmatch(selection or "")))


def fits_a_tree(code: str, selection: str | None, kind: RemedyKind, is_strict: bool) -> bool:
    """Not so a protected or hidden file, which needs a grant of its own."""
    is_write = (selection or "").startswith("write ") and not is_strict
    return is_write and code in ("not-granted", "needs-tree") and kind in ("flag", "removal")


def trees_for(state: State, is_protected: Mapping[str, bool]) -> dict[str, str]:
    """For each of these refused writes that is better allowed by a tree, that tree's selection.

    A grant of a protected directory lets a hook land unreviewed, so what is in one widens nothing.
    Git's sample hooks are in one, though they are not protected themselves.
    """
    parsed = {text: each for text in is_protected if (each := _parse(state, text))}
    paths = {text: unescape(each.patterns["path"]) for text, each in parsed.items()}
    wanted = {
        _whole_job(state.project, path)
        for text, path in paths.items()
        if not (is_protected[text] or _AMONG_HOOKS.search(path))
    }
    wanted = _merged(wanted, lambda path: _area(state, path))
    if project := state.project:
        wanted = _merged(wanted, lambda path: project if is_within(path, project) else None)
    trees = [path for path in wanted if path.endswith("/")]
    return {
        text: spell(
            Selection("write", {"path": escape(tree)}, None),
            state.operations["write"],
            state.origin,
        )
        for text, path in paths.items()
        for tree in trees
        if f"{path}/".startswith(tree)
    }


def unlimited(state: State, text: str) -> tuple[str, int] | None:
    """A counted selection with `uses=any`, and the uses that it had."""
    selection = _parse(state, text)
    if selection is None or selection.uses is None:
        return None
    operation = state.operations[selection.operation]
    return spell(selection._replace(uses=None), operation, state.origin), selection.uses


def _parse(state: State, text: str) -> Selection | None:
    try:
        return parse(text, state.operations, state.origin)
    except Malformed:
        return None


def _whole_job(project: str | None, path: str) -> str:
    if project and is_within(path, project):
        for pattern in _FIRST_STEPS:
            if match := pattern.fullmatch(path.removeprefix(f"{project}/")):
                return f"{project}/{match[1] or ''}"
    return path


def _area(state: State, path: str) -> str | None:
    """Paths in one area may be merged: a directory at the project's top, or any one elsewhere."""
    if state.project and is_within(path, state.project):
        top, slash, _ = path.removeprefix(f"{state.project}/").partition("/")
        return f"{state.project}/{top}" if slash else None
    parent, home = posixpath.dirname(path.rstrip("/")), state.origin.home
    holds_others = is_within(home, parent) or is_within(state.project or home, parent)
    is_of_settings = parent.startswith(f"{home}/.") or parent.count("/") < 2
    return None if holds_others or is_of_settings else parent


def _merged(paths: set[str], area_of: Callable[[str], str | None]) -> set[str]:
    areas: dict[str | None, list[str]] = defaultdict(list)
    for path in _outermost(paths):
        areas[area_of(path)].append(path)
    merged: set[str] = set()
    for area, members in areas.items():
        if area and len(members) >= _FILES_FOR_A_TREE:
            merged.add(posixpath.commonpath(map(posixpath.dirname, members)) + "/")
        else:
            merged.update(members)
    return set(_outermost(merged))


def _outermost(paths: set[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: (path.rstrip("/") + "/", not path.endswith("/"))):
        if not (kept and kept[-1].endswith("/") and f"{path}/".startswith(kept[-1])):
            kept.append(path)
    return kept
