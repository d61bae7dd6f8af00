"""Resolves a selection against the file system, so that it names the real paths of effects."""

import os
from collections.abc import Mapping, Sequence

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin, escape, has_wildcard
from enforcer.authority.kinds.endpoint import ports_of
from enforcer.authority.kinds.path import fixed_prefix
from enforcer.authority.operations import Operation
from enforcer.authority.selections import Selection, parse
from enforcer.authority.sources import Witness
from enforcer.authority.state import State
from enforcer.config.files import Resolution, resolve_links
from enforcer.locations import RUN_SOCKET
from enforcer.paths import is_within
from enforcer.policy.ceiling import Ceiling
from enforcer.protocol.plan import Offer
from enforcer.protocol.view_paths import KERNEL_TREES, within_any
from enforcer.text import quoted
from enforcer.user.lib.planning import git, package_indexes
from enforcer.user.lib.planning.launch_dirs import is_too_wide
from enforcer.user.lib.planning.provenance import Untrusted, planted_link

PATH = KINDS["path"]
MAX_PORTS = 100  # in one `listen`


def resolve_selection(
    text: str,
    witness: Witness,
    operations: Mapping[str, Operation],
    origin: Origin,
    project: str | None,
    forbidden: Sequence[str],
    environment: Mapping[str, str] = os.environ,
    writable: Sequence[str] = (),
    ceiling: Ceiling | None = None,
) -> list[Offer]:
    """Offers for the selection and for whatever it cannot work without. Raises Malformed."""

    def may_grant(text: str) -> bool:
        try:
            if ceiling is not None:
                ceiling.require(State(operations, origin), parse(text, operations, origin))
        except Malformed:
            return False
        return True

    if (texts := package_indexes.expand(text, environment, project, may_grant)) != [text]:
        return [Offer(parse(each, operations, origin), witness) for each in texts]
    selection = parse(text, operations, origin)
    if selection.operation == "device":
        return [Offer(selection, witness)]  # no link is followed; `devices` checks the rest
    patterns = dict(selection.patterns)
    pending = {selector.field for selector in selection.selectors}
    try:
        for field in operations[selection.operation].user_fields:
            pattern = patterns[field.name]
            if field.name in pending:
                continue
            if field.kind == "path" or (field.kind == "endpoint" and pattern.startswith("/")):
                is_read = selection.operation == "read"
                real = _resolve(pattern, origin.home, project, forbidden, writable, is_read)
                patterns[field.name] = KINDS[field.kind].pattern(real, origin)
        selection = selection._replace(patterns=patterns)
        if pending:
            return [Offer(selection, witness)]
        if selection.operation == "read":
            selection = _normalise_read(selection)
        elif selection.operation == "write":
            _check_write(patterns["path"], origin)
        elif selection.operation == "listen" and len(ports_of(patterns["port"])) > MAX_PORTS:
            raise Malformed(f"each port is opened on the host, so name at most {MAX_PORTS}")
    except Malformed as error:
        raise Malformed(f"selection {quoted(text)}: {error}") from error
    except OSError as error:
        cause = f"{quoted(error.filename)}: {error.strerror}"
        raise Malformed(f"selection {quoted(text)}: {cause}") from error
    brought = _external_repositories(selection, origin, project, forbidden)
    return [Offer(each, witness) for each in (selection, *brought)]


def patterns_of(offers: Sequence[Offer], operation: str) -> list[str]:
    """The paths of the `read` or the `write` offers."""
    return [
        selection.patterns["path"]
        for selection, _ in offers
        if selection.operation == operation and not selection.selectors
    ]


def granted_trees(offers: Sequence[Offer]) -> list[str]:
    return [fixed_prefix(each) for each in patterns_of(offers, "write") if each.endswith("/")]


def is_misleading(typed: str, resolved: Resolution, project: str | None) -> bool:
    """Whether a link in the project takes this path somewhere that the user would not expect."""
    links = [link for link in resolved.links if project and is_within(link, project)]
    if not project or not links:
        return False
    if not is_within(resolved.real, project) or any(
        is_within(link, resolved.real) for link in links
    ):
        return True
    named = typed.removeprefix(project).split("/")
    reached = resolved.real.removeprefix(project).split("/")
    return any(name.startswith(".") and name not in named for name in reached)


def untrusted_link(resolved: Resolution, seen: str | None) -> Untrusted | None:
    """A link on the way that a run or another user left. Raises OSError.

    A link that stays within `seen` is harmless, since the run can read all of that anyway.
    """
    if seen and all(is_within(step, seen) for step in (*resolved.links, resolved.real)):
        return None
    return planted_link(resolved)


def _looks_planted(link: str, typed: str, real: str, home: str) -> bool:
    """A link outside the project may have come with a clone. Dotfile managers' links pass."""
    if is_too_wide(os.path.dirname(link), home) or link.startswith(f"{home}/."):
        return False
    return is_misleading(typed, Resolution(real, {link: real}), os.path.commonpath([link, real]))


def _resolve(
    pattern: str,
    home: str,
    project: str | None,
    forbidden: Sequence[str],
    writable: Sequence[str],
    is_read: bool,
) -> str:
    typed = fixed_prefix(pattern)
    _refuse_kernel_tree(typed)
    resolved = resolve_links(typed)
    _refuse_kernel_tree(resolved.real)
    rest = pattern.removeprefix(escape(typed).rstrip("/"))
    real = escape(resolved.real).rstrip("/") + rest or "/"
    if is_misleading(typed, resolved, project):
        raise Malformed(
            f"a link in the project leads it to {quoted(real)}; if you mean that, grant that path"
        )
    if any(within_any(link, writable) for link in resolved.links):
        raise Malformed(
            f"a link that the run could have made leads it to {quoted(real)}; "
            "if you mean that, grant that path"
        )
    for link in resolved.links:
        if _looks_planted(link, typed, resolved.real, home):
            raise Malformed(
                f"the link {quoted(link)} leads it to {quoted(real)}; "
                "if you mean that, grant that path"
            )
    if untrusted := untrusted_link(resolved, project if is_read else None):
        raise Malformed(f"{untrusted.cause}; if you mean that, grant that path")
    for directory in (*map(os.path.realpath, forbidden), os.path.dirname(RUN_SOCKET)):
        # Compare at the directory's own depth, so that a wildcard cannot lead into it either.
        start = "/".join(real.split("/")[: directory.count("/") + 1]).rstrip("/")
        if PATH.covers(start, directory):
            raise Malformed(f"{quoted(directory)} is enforcer's own, and no grant reaches it")
    if real in ("/run", "/run/"):
        raise Malformed("a run has its own /run; name something below it")
    return real


def _refuse_kernel_tree(path: str) -> None:
    for tree in KERNEL_TREES:
        if is_within(path, tree):
            raise Malformed(f"a run has its own {tree}, and no grant reaches the host's")


def _normalise_read(selection: Selection) -> Selection:
    if selection.uses is not None or selection.ttl is not None:
        raise Malformed("read takes no uses= or ttl=, because what it shows stays for the run")
    pattern = selection.patterns["path"]
    path = fixed_prefix(pattern)
    os.stat(path)
    if has_wildcard(pattern):
        return selection
    if os.path.isdir(path):
        return selection._replace(patterns={"path": escape(path) + "/"})
    if not os.path.isfile(path):
        raise Malformed(f"{quoted(path)} is not a file or a directory; a socket takes 'connect'")
    _refuse_file_as_tree(pattern)
    return selection


def _check_write(pattern: str, origin: Origin) -> None:
    _refuse_file_as_tree(pattern)
    path = fixed_prefix(pattern)
    if not pattern.endswith("/") and not has_wildcard(pattern) and os.path.isdir(path):
        tree = PATH.display(pattern + "/", origin)
        raise Malformed(f"{quoted(path)} is a directory; its tree is {quoted(tree)}")


def _refuse_file_as_tree(pattern: str) -> None:
    path = fixed_prefix(pattern)
    if pattern.endswith("/") and os.path.exists(path) and not os.path.isdir(path):
        raise Malformed(f"{quoted(path)} is a file; leave out the final slash")


def _external_repositories(
    selection: Selection, origin: Origin, project: str | None, forbidden: Sequence[str]
) -> list[Selection]:
    """A commit in a linked worktree or a submodule writes to a repository that lies elsewhere."""
    if selection.operation != "write" or selection.uses is not None:
        return []
    tree = selection.patterns["path"]
    if not tree.endswith("/"):
        return []
    roots = {root for root in (fixed_prefix(tree), project) if root and PATH.covers(tree, root)}
    found = filter(None, (git.external_repository(root, origin.home) for root in sorted(roots)))
    return [
        selection._replace(patterns={"path": escape(directory) + "/"})
        for directory in dict.fromkeys(found)
        if not PATH.covers(tree, directory) and not within_any(directory, forbidden)
    ]
