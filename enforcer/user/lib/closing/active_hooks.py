"""Finds the user's git hooks that may run what a run changed.

The hooks themselves are held, but what they go on to run is the project's code, and lands.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from enforcer.paths import is_within
from enforcer.protocol.findings import Finding
from enforcer.user.lib.closing import flagging
from enforcer.user.lib.closing.audit import Repository, RunChanges
from enforcer.user.lib.guard import gitfiles, names
from enforcer.user.lib.guard.guard import GuardPolicy

_MAX_SCRIPTS = 100
_MAX_WORDS = 2000
_MAX_BYTES = 256 * 1024

_LEFTHOOK = [name for name in names.FLAGGED if "lefthook" in name]
_LINT_STAGED = [name for name in names.FLAGGED if "lintstaged" in name or "lint-staged" in name]
# What a program obeys without being given its name. These are searched for further names.
_SETTINGS = {
    "hook-impl": [".pre-commit-config.yaml"],
    "pre-commit run": [".pre-commit-config.yaml"],
    "prek": [".pre-commit-config.yaml", "prek.toml"],
    "lefthook": _LEFTHOOK,
    "overcommit": [".overcommit.yml", ".local-overcommit.yml", ".git-hooks"],
    "lint-staged": _LINT_STAGED,
}
# These name much that no hook runs, so they are not searched.
_BUILD_FILES = {
    r"npm|npx|pnpm|yarn|bunx?|lint-staged|husky\.sh": ["package.json"],
    "make": ["GNUmakefile", "makefile", "Makefile"],
    "just": ["justfile", "Justfile"],
}
_COMMENT = re.compile(r"(?m)^[ \t]*#(?!!).*")
_HOME = re.compile(r"""(\$HOME|\$\{HOME\}|(?<![\w/.-])~)["']*(?=/)""")
_EXPANSION = re.compile(r"""(\$\([^()]*\)|\$\{[^{}]*\}|\$\w+)["']*/""")
_EXPANSION_END = re.compile(r"""[)}`]["']*/""")  # of one that is nested, or in backquotes
_ESCAPED = re.compile(r"""(?<![^\s"'=])(?:[\w./-]{0,255}\\[^\w\n\0]){1,20}[\w./-]*""")
_WORD = re.compile(r"""[^\s"'`;&|<>(){}\[\],=:$\0]+""")
_QUOTED = re.compile(r"""["']([^"'\n\0]{1,255})["']""")
_SCRIPT_ENDINGS = (".sh", ".bash", ".yml", ".yaml")
_LFS_LINE = re.compile(r'#!.*|command -v git-lfs [^{]*\{.*exit 2; \}|git lfs [\w-]+ "\$@"|')


def findings(changes: RunChanges, policy: GuardPolicy) -> Iterator[Finding]:
    paths = changes.paths | changes.hard_links.other_names
    for repository in _checkouts(changes) if paths else ():
        base = repository.base
        hooks, is_told = _active(changes, policy, repository), False
        for hook in hooks:
            reason = f"your git's {os.path.basename(hook)} hook runs or obeys it"
            for path in sorted(set(_reached(changes, repository, hook, policy.home))):
                original = policy.base + path.removeprefix(base)
                if flagging.is_altered(changes, policy.base, path, [original]):
                    is_told = True
                    yield Finding("flagged", path, reason, topic="run-by-hook")
        inside = (path for path in paths if _is_in_work_tree(path, base))
        changed = (path for path in inside if flagging.is_altered(changes, policy.base, path, ()))
        if hooks and not is_told and any(changed):
            yield from (Finding("flagged", hook, "", topic="active-hook") for hook in hooks)


def _checkouts(changes: RunChanges) -> Iterator[Repository]:
    """Also those that the system's git rejects. The user's may be newer, or they may mend it."""
    host, accepted = changes.host, {each.own: each for each in changes.repositories}

    def pointed_to(directory: str, name: str) -> str:
        pointer = host.content(host.follow(directory, name).real)
        text = gitfiles.pointed_to(pointer.data) if pointer else ""
        return host.follow(directory, text).real if text else ""

    for own, base in changes.candidates:
        if base != own and own in accepted:
            yield accepted[own]
        elif base != own:
            with changes.noting_problems(own):
                real = pointed_to(base, ".git") or host.follow("/", own).real
                yield Repository(real, base, pointed_to(real, "commondir") or real)


def _is_in_work_tree(path: str, base: str) -> bool:
    return is_within(path, base) and "/.git/" not in path.removeprefix(base)


def _active(changes: RunChanges, policy: GuardPolicy, repository: Repository) -> list[str]:
    host, own, files = changes.host, repository.own, [*policy.git_configs]
    if repository not in changes.repositories:
        settings = f"{repository.common}/config", f"{own}/config.worktree"
        own, files = os.devnull, [*files, *filter(os.path.isfile, settings)]
    asked = f"--git-dir={own}", *gitfiles.include_options(files), "config", "--show-scope", "-z"
    printed, _ = gitfiles.git(
        *asked, "--type=path", "--get-all", "core.hooksPath", home=policy.home
    )
    words = os.fsdecode(printed).split("\0")
    values = list(zip(words[::2], words[1::2], strict=False))
    # The user's own settings were given as options, which git would rank above the repository's.
    named = [path for scope, path in values if scope != "command"] or [path for _, path in values]
    directory = host.follow(repository.base, named[-1] if named else f"{repository.common}/hooks")
    found = []
    for name in sorted(set(gitfiles.HOOKS).intersection(changes.entries(directory.real))):
        status = host.status(host.follow(directory.real, name).real)
        if status and status.st_mode & stat.S_IXUSR:
            # Husky has a stub for every hook, which runs its namesake one directory up.
            hook = f"{directory.real.removesuffix('/_')}/{name}"
            if not all(map(_LFS_LINE.fullmatch, _text(changes, hook).splitlines())):
                found.append(hook)
    return found


def _reached(changes: RunChanges, repository: Repository, hook: str, home: str) -> Iterator[str]:
    """The files that the hook, its manager's settings and their scripts name."""
    base, pending, seen = repository.base, [hook], {hook}
    for script in pending:
        text = _text(changes, script)
        settings = [name for word, listed in _SETTINGS.items() if word in text for name in listed]
        for name in settings:
            start = repository.common if name.startswith("info/") else base
            for each in changes.reach(start, name, name):
                yield each.path
                pending += [each.path] * (each.path not in seen and len(seen) < _MAX_SCRIPTS)
                seen.add(each.path)
            yield f"{start}/{name}"  # it may be gone
        places = (script, changes.host.follow("/", script).real)
        for directory, word in _named(text, base, home, {*map(os.path.dirname, places)}):
            with contextlib.suppress(OSError):
                route = changes.host.follow(directory, word)
                yield from (*route.links, route.real)
                is_new = route.real not in seen and len(seen) < _MAX_SCRIPTS
                if is_new and is_within(route.real, base) and _is_script(changes, route.real):
                    seen.add(route.real)
                    pending.append(route.real)


def _named(text: str, base: str, home: str, near: set[str]) -> Iterator[tuple[str, str]]:
    # lefthook's own hook lists every package manager, as a last resort.
    for programs, files in _BUILD_FILES.items() if "call_lefthook" not in text else ():
        if re.search(rf"(?<![\w.-])({programs})(?![\w.-])", text):
            yield from ((base, name) for name in files)
    text = _EXPANSION_END.sub(" ./", _EXPANSION.sub("./", _HOME.sub("~", text)))
    escaped = [word.replace("\\", "") for word in _ESCAPED.findall(text)]
    words = dict.fromkeys(_WORD.findall(text) + _QUOTED.findall(text) + escaped)
    for word in [*words][:_MAX_WORDS]:
        yield (home, word[2:]) if word.startswith("~/") else (base, word)
        if word.startswith("./"):
            yield from ((directory, word) for directory in near)
        elif "/" not in word:
            yield base, f"node_modules/.bin/{word}"


def _is_script(changes: RunChanges, path: str) -> bool:
    if names.is_exempt(path) or not (text := _text(changes, path)):
        return False
    return path.endswith(_SCRIPT_ENDINGS) or text.partition("\n")[0].rstrip().endswith("sh")


def _text(changes: RunChanges, path: str) -> str:
    content = changes.host.content(changes.host.follow("/", path).real)
    data = content.data[:_MAX_BYTES] if content and stat.S_ISREG(content.mode) else b""
    return _COMMENT.sub("", os.fsdecode(data))
