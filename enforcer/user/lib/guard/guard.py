"""The guard knows what is protected, and what content may land there without approval."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from enforcer import clock
from enforcer.paths import is_within
from enforcer.text import quoted
from enforcer.user.lib.guard import gitfiles, gitstate
from enforcer.user.lib.guard.content import PLACEHOLDER, Content
from enforcer.user.lib.guard.host import Host
from enforcer.user.lib.guard.known import KnownContent
from enforcer.user.lib.guard.masks import object_ids
from enforcer.user.lib.guard.refusal import Refusal
from enforcer.user.lib.guard.rules import GIT_FILE, GIT_STATE, INTO_EXEMPT, Fact, Protection, Rules
from enforcer.user.lib.guard.runlog import LogEntry, RunLog
from enforcer.user.lib.guard.scan import Scan, is_skipped

_MAX_REMEMBERED = 50_000
_REVIEW_SECONDS = 0.05

_Scanned = dict[str, "_Scanned"]


class GuardPolicy(NamedTuple):
    """The part of a plan that the guard needs.

    The run log stores it by field name for the end check, so the fields cannot be renamed.
    """

    home: str
    project: str | None = None
    protected: Sequence[str] = ()  # names, beyond the built-in ones
    held: Sequence[str] = ()
    protected_paths: Sequence[str] = ()
    git_configs: Sequence[str] = ()  # the user's and the system's
    search_path: str = ""  # the user's PATH
    untracked_secrets: Sequence[str] = ()
    stand_in_objects: Sequence[tuple[str, Sequence[str]]] = ()  # tracked secrets, as first shown
    checkouts: Sequence[str] = ()  # the nested ones whose hooks and filters the launch checked

    @property
    def base(self) -> str:
        return self.project or self.home


class Guard:
    def __init__(
        self,
        policy: GuardPolicy,
        host: Host,
        log: RunLog | None = None,
        known: KnownContent | None = None,
    ) -> None:
        self.policy = policy
        self.host = host
        self.known = known
        self.rules = Rules(policy.base, policy.protected, policy.held, self.exists)
        # Set once a grant reaches paths that the user has not spelled out.
        self.needs_scan = False
        self.is_secret: Callable[[str], bool] = lambda _: False
        self._log = log
        self._is_prepared = self._is_scanned = False
        self._scanned: _Scanned = {}
        self._scan_count = self._began = 0
        self._last_directory: str | None = None
        self._configs: dict[str, tuple[int, ...] | None] = {}
        self._next_review = 0.0
        if log:
            log.readers.append(self._on_log_entry)

    def protection(self, path: str, link: str | None = None) -> Protection | None:
        """Why the path is protected, if it is. `link`: it is to be a symlink with this target."""
        if clock.now() >= self._next_review or self.needs_scan > self._is_scanned:
            self._refresh()
        if (directory := path.rpartition("/")[0]) != self._last_directory:
            self._scan_down_to(directory)
        return self.rules.protection(path, link)

    def objection(self, path: str, content: Content) -> str | None:
        """Why this content needs approval at a protected path, or None if it may land."""
        if content is PLACEHOLDER:  # not a run's own empty file, which would stay
            return None
        there = self.host.content(path)
        if there and there.data and there.fingerprint == content.fingerprint:
            return None
        found = self.rules.protections(path, content.target)
        inside = [each for each in found if not self.rules.is_around_project(each)]
        problems = (self._objection(path, content, each) for each in reversed(inside or found))
        return next(filter(None, problems), None)

    def is_git_metadata(self, path: str) -> bool:
        """Whether it is one of the small files that git writes in ordinary work."""
        return any(each.reason in (GIT_FILE, GIT_STATE) for each in self.rules.protections(path))

    def refuse_hard_link(self, path: str) -> None:
        """Refuses a link to git's index or packed refs, whose writes the end check would miss."""
        directory, name = os.path.split(path)
        if gitfiles.is_index_or_packed_refs(name) and self.rules.is_repository(directory):
            cause = f"git's {quoted(path)} cannot be given a hard link"
            raise Refusal(path, "protected", cause, "use a copy")

    def exists(self, path: str) -> bool:
        return self.host.status(path) is not None

    def new_scan(self) -> Scan:
        return Scan(self.host, self.rules, self.policy.home)

    def add_facts(self, facts: Iterable[Fact]) -> None:
        new = [fact for fact in dict.fromkeys(facts) if fact not in self.rules.facts]
        if new and self._log and self._log.has_begun:
            self._log.append("facts", new)
        self.rules.add(new)

    def record_user_content(self) -> None:
        """Records the protected files at the project's top, at launch.

        The rest of the project is scanned before the run first changes it.
        """
        if self.policy.project and not (self._log and self._log.has_begun):
            scan = self.new_scan()
            scan.directory(self.policy.project)
            self.add_facts(scan.facts)
            self._remember_content(scan.files)

    def created(self, directory: str) -> None:
        """Marks a directory that the run made as scanned, since it is empty."""
        self._set_scanned(directory, {})

    def forget(self, directory: str) -> None:
        """Has the directory scanned again when it is next needed."""
        self._set_scanned(directory, None)

    def _objection(self, path: str, content: Content, protection: Protection) -> str | None:
        reason = protection.reason
        if protection.shape and gitstate.has_shape(content, protection.shape):
            return None
        if reason == GIT_FILE:
            return self._git_objection(path, content)
        if protection.shape:
            return reason
        if reason == INTO_EXEMPT:
            route = self.host.follow(os.path.dirname(path), content.target or "")
            if (end := self.host.status(route.real)) and stat.S_ISREG(end.st_mode):
                return None
        # An earlier version of an included file may point to other paths.
        if (
            self._leads_to_config(path)
            and (content.is_link or gitfiles.pointing_entries(content.data))
            and self._git_objection(path, content)
        ):
            return reason
        for original in self.known.originals(path, content) if self.known else ():
            is_direct = not self.host.follow("/", os.path.dirname(original)).links
            had = self.rules.protections(original, content.target) if is_direct else ()
            if original == path or any(each.reason == reason for each in had):
                return None
        return reason

    def _is_direct(self, base: str, text: str) -> bool:
        """Whether a path means the same to every process, and can be kept from changing."""
        route = self.host.follow(base, text)
        is_shifting = route.links or route.real.startswith(("/proc/", "/dev/", "/sys/"))
        return gitfiles.has_no_inner_dotdot(text) and not is_shifting

    def _is_usual_pointer(self, path: str, content: bytes) -> bool:
        """Whether it is a worktree's or submodule's `.git`, to a repository that scans find."""
        directory, text = os.path.dirname(path), gitfiles.pointed_to(content)
        if not (gitfiles.is_usual_pointer(content) and self._is_direct(directory, text)):
            return False
        own = self.host.follow(directory, text).real
        # Git writes a new worktree's pointer before the rest of its directory.
        shared = own.rsplit("/", 2)[0] if gitfiles.is_usual_commondir(f"{own}/commondir") else own
        is_out_of_sight = is_skipped(path) or gitfiles.is_among_refs(own) or self.is_secret(own)
        return (
            not is_out_of_sight
            and self.host.is_directory(shared)
            and self.rules.is_repository(shared)
        )

    def _git_objection(self, path: str, content: Content) -> str | None:
        directory, name = os.path.dirname(path), os.path.basename(path).casefold()
        old = self.host.content(path) or PLACEHOLDER
        if content.is_link or old.is_link:
            return "it is a link, and git obeys what it leads to"
        if content.mode & stat.S_IWOTH > old.mode & stat.S_IWOTH:
            return "any user could rewrite it"
        if name == "commondir":
            is_usual = content.data == gitfiles.COMMONDIR and gitfiles.is_usual_commondir(path)
            shared = self.host.content(os.path.normpath(f"{directory}/../../config")) or PLACEHOLDER
            if is_usual and not gitfiles.shares_worktree(gitfiles.pointing_entries(shared.data)):
                return None
            return "it would point git at another directory"
        if name == ".git":
            return None if self._is_usual_pointer(path, content.data) else "it points git elsewhere"

        def is_own_worktree(value: str) -> bool:
            """A submodule's stays within the superproject that holds this file."""
            superproject, *inside = re.split(r"/\.git/(?:worktrees/[^/]+/)?modules/", path)
            tree = self.host.follow(directory, value).real + "/"
            is_inside = (
                bool(inside) and tree.startswith(superproject + "/") and "/.git/" not in tree
            )
            return is_inside and self._is_direct(directory, value)

        promised = [fact.path for fact in self.rules.of_kind("promisor")]
        has_worktrees = self.exists(f"{directory}/worktrees")
        return gitfiles.config_objection(
            path, old.data, content.data, promised, is_own_worktree, has_worktrees
        )

    def _leads_to_config(self, path: str) -> bool:
        # The run log stores only a fact's reason, so that word in it is part of the format.
        included = (fact.path for fact in self.rules.facts if "include" in fact.reason)
        return any(is_within(file, path) for file in (*self._configs, *included))

    def _refresh(self) -> None:
        """Rereads git's settings, which the user may change during the run, as `husky` does."""
        policy = self.policy
        if not self._is_prepared or any(self._stamp(f) != was for f, was in self._configs.items()):
            scan = self.new_scan()
            for path in policy.protected_paths:
                scan.pin("/", path, "it configures enforcer or an agent", is_strict=True)
            scan.settings(policy.git_configs, None)
            for file in policy.git_configs:
                scan.pin("/", file, "git obeys it")
            if policy.project and self.exists(f"{policy.project}/.git"):
                scan.checkout(policy.project)
            self._configs = {file: self._stamp(file) for file in scan.configs}
            self._add_late_facts(scan)
            self._scan_down_to(policy.home)
            self._is_prepared = True
        if self.needs_scan and not self._is_scanned and self._log:
            self._scan_project(self._log)
        self._next_review = clock.now() + _REVIEW_SECONDS

    def _add_late_facts(self, scan: Scan) -> None:
        """Adds facts found mid-run, and logs the files written before they became protected.

        The end check treats that content as unchecked, whatever touches the file later.
        """
        is_new = self._began and any(fact not in self.rules.facts for fact in scan.facts)
        for path in scan.files if is_new else ():
            is_recent = (status := self.host.status(path)) and status.st_ctime_ns >= self._began
            content = self.host.content(path) if is_recent else None
            if content and self._log and not self.rules.protection(path, content.target):
                self._log.append("unjudged", path, content.fingerprint)
        self.add_facts(scan.facts)

    def _scan_project(self, log: RunLog) -> None:
        """Runs once, before the run's first change, so that the run cannot have hidden anything."""
        scan = self.new_scan()
        if self.policy.project:
            scan.directory(self.policy.project, deep=True)
        self.rules.add(scan.facts)
        self._remember_content(scan.files)
        began = log.begin()
        log.append("facts", list(self.rules.facts))
        log.append("had", [path for path in scan.files if not self.is_git_metadata(path)])
        log.append("surveyed", scan.flagged_directories, sorted(scan.repositories))
        log.append("began", began, self.policy._asdict())

    def _remember_content(self, files: Iterable[str]) -> None:
        if self.known:
            base, host = self.policy.base, self.host
            own = (path for path in files if is_within(path, base) and self._is_seen(path))
            read = ((path, host.content(path)) for path in own if not self.is_git_metadata(path))
            self.known.add(
                (path, content)
                for path, content in read
                # A run's link among installed packages may have landed as harmless.
                if content
                and content != PLACEHOLDER  # another run's
                and any(
                    e.reason != INTO_EXEMPT for e in self.rules.protections(path, content.target)
                )
            )

    def _is_seen(self, path: str) -> bool:
        """Whether the run sees this content. If not, a write that lands would confirm a guess."""
        if not self.is_secret(path):
            return True
        shown = dict(self.policy.stand_in_objects).get(path)
        content = self.host.content(path) if shown else None
        return bool(shown and content and set(shown) == set(object_ids(content.data)))

    def _on_log_entry(self, entry: LogEntry) -> None:
        match entry:
            case ["facts", facts]:
                self.rules.add(map(Fact._make, facts))
            case ["began", began, _]:
                self._is_scanned, self._began = True, self._began or began
                if self.known:
                    self.known.invalidate()
            case ["moved", moves]:
                for directory in (*moves, *moves.values()):
                    self.forget(directory)

    def _stamp(self, path: str) -> tuple[int, ...] | None:
        try:
            status = self.host.status(path)
        except OSError as error:
            return (error.errno or 0,)
        return status and (status.st_ino, status.st_size, status.st_mtime_ns)

    def _set_scanned(self, directory: str, below: _Scanned | None) -> None:
        *above, name = directory.split("/")[1:]
        level: _Scanned | None = self._scanned
        for step in above:
            level = level.get(step) if level else None
        if level is not None and below is not None:
            level[name] = below
            self._scan_count += 1
        elif level is not None:
            level.pop(name, None)
        self._last_directory = None

    def _scan_down_to(self, directory: str) -> None:
        """Scans each directory on the way to this one.

        Outside the project there is no other scan.
        """
        if self._scan_count > _MAX_REMEMBERED:
            self._scanned, self._scan_count = {}, 0
        level, path = self._scanned, ""
        for name in directory.split("/")[1:]:
            path += "/" + name
            if name not in level:
                if not self.host.is_directory(path):
                    return
                scan = self.new_scan()
                scan.directory(path)
                self._add_late_facts(scan)
                level[name] = {}
                self._scan_count += 1
            level = level[name]
        self._last_directory = directory


def preview(policy: GuardPolicy, path: str) -> Protection | None:
    """How the broker will probably classify the path. It is only advice, so an error gives None."""
    root = os.open("/", os.O_PATH)
    try:
        return Guard(policy, Host(root)).protection(path)
    except OSError:
        return None
    finally:
        os.close(root)
