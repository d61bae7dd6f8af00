"""Gives a run the user's git: their settings less any credential, and what those settings name."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.kinds.base import escape
from enforcer.config.files import peek, read_start, resolve_links
from enforcer.config.profile import Profile
from enforcer.errors import EnforcerError
from enforcer.paths import is_within
from enforcer.policy.ceiling import Ceiling
from enforcer.protocol.plan import Plan
from enforcer.protocol.view_paths import shows
from enforcer.text import quoted
from enforcer.user.lib.guard import checkouts, git_commands
from enforcer.user.lib.guard.gitfiles import HOOKS, MAX_BYTES, is_include
from enforcer.user.lib.planning import (
    ceiling_checks,
    git,
    git_config,
    git_credentials,
    git_hooks,
    git_notices,
    git_paths,
    git_remotes,
    run_sight,
)
from enforcer.user.lib.planning.git_config import Setting, Settings
from enforcer.user.lib.planning.git_paths import (
    ATTRIBUTES,
    HOOKS_PATH,
    IGNORE,
    SIGNING_KEY,
    TEMPLATES,
)
from enforcer.user.lib.planning.git_sources import (
    COPIES,
    ETC_GITCONFIG,
    GLOBAL,
    SYSTEM,
    VARIABLES,
    Sources,
    literal,
)
from enforcer.user.lib.planning.launch_dirs import LaunchDirs, is_too_wide
from enforcer.user.lib.planning.offers import PATH, patterns_of
from enforcer.user.lib.planning.provenance import planted_file, planted_link, reporting_os_errors
from enforcer.user.lib.planning.user_sockets import granted_endpoints

_DEFAULT_FILES = {IGNORE: "ignore", ATTRIBUTES: "attributes"}
_FILTER = re.compile(r"filter\.(.{1,200})\.(clean|smudge|process)", re.DOTALL)
_PUBLIC_KEY = re.compile(rb"(ssh|ecdsa|sk)-[\w@.-]+ AAAA[^\n]*\s*")
# A key cannot be escaped or split, so a repository's settings with none of these need no parsing.
_WORTH_READING = re.compile(rb"(?i)include|filter|hook|sign|gpg|file\b|worktreeconfig")
_HAS_OWN = re.compile(r"(?i)\[\s*(include|filter)|hookspath")
_WITHHELD = "echo 'enforcer: this git setting may hold a token, so the run lacks it' >&2; false"


class _Checkout(NamedTuple):
    top: str
    repository: git.Repository
    in_force: Settings


class GitSetup:
    def __init__(
        self, dirs: LaunchDirs, environment: Mapping[str, str], hidden: Collection[str]
    ) -> None:
        """`hidden` is what the user's own profiles hide. Raises EnforcerError."""
        self._dirs = dirs
        self._environment = environment
        self._sources = sources = Sources(dirs, environment, hidden)
        self._repository = git.repository_of(dirs)
        self._files: dict[str, bytes] = {}
        self._copied: dict[str, str] = {}  # a path that a setting names -> that of its copy
        self._notices: list[str] = []
        # Named outright, since the run's XDG_CONFIG_HOME may be another.
        sources.copies[GLOBAL][:0] = [
            Setting(key, path)
            for key, name in _DEFAULT_FILES.items()
            if os.path.isfile(path := f"{sources.directory}/{name}")
            and not git_config.last(sources.copies[SYSTEM], key)
        ]
        if templates := environment.get("GIT_TEMPLATE_DIR"):
            sources.copies[VARIABLES].append(Setting(TEMPLATES, templates))
        self._in_force = self._read_in_force(self._repository)
        if self._repository:
            self._notice_closed(self._repository)
        self._checked: list[str] = []
        self._nested = [*self._read_nested()]

    def extend(self, profile: Profile, ceiling: Ceiling | None) -> Profile:
        """Adds the directories and programs that the settings name to the view."""
        with reporting_os_errors():
            named = {path for each in self._sources.everything for path in self._to_show(each)}
        named = {path for path in named if ceiling_checks.may_show(ceiling, path, self._dirs)}
        programs = sorted(filter(git_paths.is_program, named))
        changes = {
            "readable": [*profile.view.readable, *map(escape, sorted(named.difference(programs)))],
            "programs": [*profile.view.programs, *programs],
        }
        return profile.model_copy(update={"view": profile.view.model_copy(update=changes)})

    def apply(self, plan: Plan) -> Plan:
        sources, own = self._sources, f"{plan.home}/.gitconfig"
        # A run that may change the user's settings must also read its changes.
        uses_originals = run_sight.shows_name(plan, own) and any(
            PATH.covers(pattern, own) for pattern in patterns_of(plan.offers, "write")
        )
        with reporting_os_errors():
            copies = {path: self._carried(each, plan) for path, each in sources.copies.items()}
            self._copy_ignore_list(plan)
        nested = [setting for each in self._nested for setting in each.in_force]
        nested = [each for each in nested if _FILTER.fullmatch(each.key)]
        filters = _required_filters(self._in_force + sources.everything + nested, copies[SYSTEM])
        copies[GLOBAL][:0] = filters
        carried = [] if uses_originals else [*self._copied, *sources.files]
        gaps = git_notices.Gaps(plan, self._dirs, sources, set(carried))
        checked = [
            (each, git_notices.Gaps(plan, self._dirs, sources, set(carried), each.top))
            for each in self._nested
        ]
        if self._repository:
            checked[:0] = [(_Checkout(self._dirs.base, self._repository, self._in_force), gaps)]
        self._stand_in_for_hooks(copies, gaps, checked)
        variables = self._place_system(copies) | _place_variables(copies, plan.environment)
        if shows(plan.view.visible, plan.home, plan.home):
            copies[own] = copies[GLOBAL]  # for a delegate or a server that is not shown the home
        if not uses_originals:
            variables |= self._place_global(copies, plan)
        for path, settings in copies.items():
            if settings or path == ETC_GITCONFIG:
                self._files[path] = os.fsencode(git_config.as_text(settings))
        lacking = (
            line
            for each, its in checked
            for line in its.notices(each.in_force, each.repository)
            if its is not gaps
        )
        notices = [
            *self._notices,
            *gaps.notices(self._in_force, self._repository),
            *[*dict.fromkeys(lacking)][: git_notices.MAX_NOTICES],
            *git_notices.about_signing(self._in_force, plan, self._environment, sources),
            *git_notices.about_own_login(self._repository, plan),
        ]
        plan = run_sight.extended(plan, self._files, variables, list(dict.fromkeys(notices)))
        held = [*plan.held, *self._run_by_variables()]
        changes = {"git_configs": sources.guarded, "held": held, "checkouts": self._checked}
        return plan.model_copy(update=changes)

    def _stand_in_for_hooks(
        self,
        copies: dict[str, Settings],
        gaps: git_notices.Gaps,
        checked: Sequence[tuple[_Checkout, git_notices.Gaps]],
    ) -> None:
        """For the user's hooks in any repository, and for all that the checked ones lack."""
        stand_ins = git_hooks.StandIns()
        for settings in copies.values():
            for at, setting in enumerate(settings):
                if setting.key != HOOKS_PATH:
                    continue
                hooks = self._sources.expanded(setting.value)
                if os.path.isabs(hooks) and (failing := gaps.failing_hooks(hooks, setting.file)):
                    settings[at] = setting._replace(value=stand_ins.add(hooks, failing))
        for number, ((_, repository, in_force), its) in enumerate(checked):
            hooks = its.hooks_directory(in_force, repository)
            named = git_config.last(in_force, HOOKS_PATH)
            failing = its.failing_hooks(hooks, named.file if named else "")
            if failing := failing | its.failing_commits(in_force):
                copy = f"{COPIES}/repository-{number}"
                spelled = self._sources.expanded(named.value) if named else ""
                copies[copy] = [Setting(HOOKS_PATH, stand_ins.add(hooks, failing, spelled))]
                shared = literal(os.path.realpath(repository.shared))
                copies[VARIABLES] += [
                    Setting(f"includeif.gitdir:{pattern}.path", copy)
                    for pattern in (shared, f"{shared}/worktrees/*")
                ]
        self._files |= stand_ins.files

    def _run_by_variables(self) -> Iterator[str]:
        """Names to hold. The guard reads git's files, and knows nothing of its variables."""
        for key, value, _ in self._sources.copies[VARIABLES]:
            if key == HOOKS_PATH:
                paths = [os.path.join(value, hook) for hook in HOOKS]
            else:
                paths = [value] if key == TEMPLATES else [*git_commands.programs(key, value)]
            for path in map(self._sources.expanded, paths):
                if not os.path.isdir(os.path.join(self._dirs.base, path)) or key == TEMPLATES:
                    yield from filter(None, [os.path.normpath(f"/{path}").strip("/")])

    def _read_nested(self) -> Iterator[_Checkout]:
        """Those with filters or hooks of their own. Asking git about each would slow the start."""
        project, seen = self._dirs.project, {self._repository and self._repository.shared}
        for top in checkouts.nested(project) if project else ():
            if not (repository := git.nested_repository(top, self._dirs.base)):
                continue
            own, shared = repository
            if self._notice_closed(repository):
                continue
            self._checked.append(top)
            files, hooks = [f"{own}/config.worktree"], []
            if shared not in seen:
                seen.add(shared)
                files, hooks = [*files, f"{shared}/config"], git_paths.hooks_in(f"{shared}/hooks")
            if hooks or any(_HAS_OWN.search(peek(file, MAX_BYTES)) for file in files):
                yield _Checkout(top, repository, self._read_in_force(repository))

    def _notice_closed(self, repository: git.Repository) -> bool:
        """One run can take the permissions away, for the next to give them back unchecked."""
        closed = git_paths.first_closed(repository.own, repository.shared)
        if closed:
            what = f"the hooks and filters behind {quoted(closed)} were not checked"
            self._notices.append(f"{what}, since you cannot read it; open it with chmod")
        return bool(closed)

    def _read_in_force(self, repository: git.Repository | None) -> Settings:
        """What applies in a checkout, with its repository's own settings."""
        sources = self._sources
        plain = [each for path in (SYSTEM, GLOBAL, VARIABLES) for each in sources.copies[path]]
        if repository is None:
            return plain
        try:
            own = read_start(f"{repository.shared}/config", MAX_BYTES)
            if not _WORTH_READING.search(own) and not any(is_include(each.key) for each in plain):
                return plain
            environment = {**self._environment, "HOME": self._dirs.home}
            found = git_config.read_in_force(repository.own, sources.system_file, environment)
        except (OSError, EnforcerError):
            return plain  # git fails in the run as well
        return [each for each in plain if not each.file and each.key in _DEFAULT_FILES] + found

    def _is_users(self, setting: Setting) -> bool:
        """Whether it may choose what the run gets."""
        return setting.file not in self._sources.doubted

    def _may_get(self, path: str) -> bool:
        if not os.path.isabs(path) or not os.path.exists(path):
            return False
        resolved = resolve_links(path)
        return not (
            self._sources.is_the_projects(path)
            or is_too_wide(resolved.real, self._dirs.home)
            or planted_link(resolved, installs=True)
        )

    def _to_show(self, setting: Setting) -> Iterator[str]:
        expanded = self._sources.expanded
        if setting.key in git_paths.DIRECTORY_KEYS:
            directory = expanded(setting.value)
            if self._may_get(directory) and os.path.isdir(directory) and self._is_users(setting):
                yield from self._directory_parts(directory)
        elif "/" in setting.value and not git_credentials.is_login(setting):
            for path in map(expanded, git_commands.programs(setting.key, setting.value)):
                if self._may_get(path) and self._is_users(setting) and _is_plain_program(path):
                    yield path

    def _directory_parts(self, directory: str) -> Iterator[str]:
        """The directory, where its links lead, and the programs that its hooks start."""
        real = os.path.realpath(directory)
        hooks = [*git_paths.hooks_in(directory), *git_paths.hooks_in(f"{directory}/hooks")]
        if any(is_within(file, real) for file in self._sources.files):
            yield from filter(self._may_get, hooks)  # the settings beside them may hold tokens
        else:
            yield directory
            yield from filter(self._may_get, git_paths.links_below(directory))
        for hook in filter(self._may_get, hooks):
            if not planted_file(resolve_links(hook), installs=True):
                named = git_paths.named_in_hook(hook, self._dirs.home)
                yield from filter(_is_plain_program, filter(self._may_get, named))

    def _carried(self, settings: Settings, plan: Plan) -> Settings:
        endpoints, carried = granted_endpoints(plan), []
        for setting in settings:
            if git_credentials.is_login(setting):
                continue
            found = git_remotes.over_https(git_credentials.without_url_logins(setting), endpoints)
            if found and found.key in git_paths.FILE_KEYS:
                found = found._replace(value=self._copy(found, plan) or found.value)
            elif found and git_credentials.may_hold_token(found):
                found = self._withheld(found, plan)
            carried += [found] if found else []
        return carried

    def _withheld(self, setting: Setting, plan: Plan) -> Setting | None:
        """A command fails when it is used. Of any other setting, the user is told now."""
        if setting.file and run_sight.shows_name(plan, os.path.realpath(setting.file)):
            return setting
        is_secret_key = git_credentials.may_hold_token(setting._replace(value=""))
        if setting.key.startswith("alias.") and not is_secret_key:
            return setting._replace(value=f"!{_WITHHELD}")
        name = f"{setting.key.partition('.')[0]}.*" if is_secret_key else setting.key
        self._notices.append(git_notices.about_token(name, setting.file, self._dirs))
        is_command = git_commands.is_command(setting.key) and not is_secret_key
        return setting._replace(value=_WITHHELD) if is_command else None

    def _copy(self, setting: Setting, plan: Plan) -> str | None:
        """A copy, since such a file often lies in a hidden directory, such as ~/.ssh."""
        named = path = self._sources.expanded(setting.value)
        if run_sight.can_read(plan, path) or not self._is_users(setting):
            return None
        if setting.key != SIGNING_KEY and self._sources.is_hidden(path):
            return None
        if setting.key == SIGNING_KEY and os.path.isfile(f"{path}.pub"):
            path += ".pub"  # given that, ssh-keygen has the agent sign
        if named not in self._copied and (content := self._content(path)) is not None:
            if setting.key == SIGNING_KEY and not _PUBLIC_KEY.fullmatch(content):
                return None
            self._copied[named] = f"{COPIES}/file-{len(self._copied)}"
            self._files[self._copied[named]] = content
        return self._copied.get(named)

    def _content(self, path: str) -> bytes | None:
        try:
            content = read_start(path, MAX_BYTES + 1) if self._may_get(path) else None
        except OSError:
            return None
        return content if content is not None and len(content) <= MAX_BYTES else None

    def _copy_ignore_list(self, plan: Plan) -> None:
        """The project's list also goes to git's default place, where hidden files are added."""
        own = set(filter(self._is_users, self._sources.everything))
        setting = git_config.last([each for each in self._in_force if each in own], IGNORE)
        place = f"{plan.home}/.config/git/ignore"
        if setting is None or run_sight.shows_name(plan, place):
            return
        path = self._sources.expanded(setting.value)
        if copy := self._copied.get(path):
            self._files[place] = self._files[copy]
        elif os.path.isabs(path) and os.path.isfile(path) and run_sight.can_read(plan, path):
            self._files[place] = read_start(path, MAX_BYTES)

    def _place_system(self, copies: dict[str, Settings]) -> dict[str, str]:
        file = self._sources.system_file
        if file is None:
            return {"GIT_CONFIG_NOSYSTEM": "1"}
        if file != ETC_GITCONFIG:
            return {"GIT_CONFIG_SYSTEM": SYSTEM}
        settings = copies.pop(SYSTEM)
        is_spliced = any(each.file != file for each in settings)
        if is_spliced or settings != self._sources.copies[SYSTEM]:
            copies[ETC_GITCONFIG] = settings
        return {}

    def _place_global(self, copies: dict[str, Settings], plan: Plan) -> dict[str, str]:
        own = f"{plan.home}/.gitconfig"
        if run_sight.shows_name(plan, own):
            return {"GIT_CONFIG_GLOBAL": GLOBAL}
        copies[own] = copies.pop(GLOBAL)
        is_elsewhere = "GIT_CONFIG_GLOBAL" in self._environment
        sees_other = run_sight.shows_name(plan, f"{self._sources.directory}/config")
        return {"GIT_CONFIG_GLOBAL": own} if is_elsewhere or sees_other else {}


def _is_plain_program(path: str) -> bool:
    text = git_paths.script_text(path)
    return git_paths.is_program(path) and not git_credentials.spells_out_token(text)


def _place_variables(copies: dict[str, Settings], variables: Mapping[str, str]) -> dict[str, str]:
    count = variables.get("GIT_CONFIG_COUNT") or "0"
    if not copies[VARIABLES] or not count.isdecimal():
        return {}
    return {
        f"GIT_CONFIG_KEY_{int(count)}": "include.path",
        f"GIT_CONFIG_VALUE_{int(count)}": VARIABLES,
        "GIT_CONFIG_COUNT": str(int(count) + 1),
    }


def _required_filters(settings: Settings, system: Settings) -> Iterator[Setting]:
    """When a filter that is not required fails, git stores the raw file and reports success."""
    keys = {each.key for each in settings}
    found = (_FILTER.fullmatch(each.key) for each in settings if each.value)
    for name in dict.fromkeys(each[1] for each in found if each):
        required = Setting(f"filter.{name}.required", "true")
        if required.key in keys or git_credentials.may_hold_token(required):
            continue
        yield required
        # A required filter needs both directions.
        for key in (f"filter.{name}.clean", f"filter.{name}.smudge"):
            if not git_config.last(system, key):
                yield Setting(key, "cat")
