"""Tells the user, at launch, which of their git settings will not work in the run."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping

from enforcer.config.files import peek
from enforcer.paths import is_within
from enforcer.protocol.plan import Plan
from enforcer.text import quoted
from enforcer.user.lib.guard import git_commands
from enforcer.user.lib.guard.gitfiles import MAX_BYTES, is_include
from enforcer.user.lib.planning import (
    git_config,
    git_credentials,
    git_paths,
    gnupg,
    run_sight,
    user_sockets,
)
from enforcer.user.lib.planning.git import Repository
from enforcer.user.lib.planning.git_config import Settings
from enforcer.user.lib.planning.git_hooks import BEFORE_ANY_COMMIT
from enforcer.user.lib.planning.git_paths import ATTRIBUTES, IGNORE, SIGNING_KEY
from enforcer.user.lib.planning.git_sources import Sources
from enforcer.user.lib.planning.hiding import how_to_show
from enforcer.user.lib.planning.launch_dirs import LaunchDirs

MAX_NOTICES = 5
_WITHOUT = {
    "core.hookspath": "lacks the hooks in",
    "init.templatedir": "lacks the templates in",
    IGNORE: "lacks the ignore list",
    ATTRIBUTES: "lacks the attributes in",
    "commit.template": "lacks the commit template",
    SIGNING_KEY: "lacks the signing key",
}
# Without one of these, a commit may succeed and be unsigned, unfiltered or unchecked.
_SAFEGUARD = re.compile(r"(commit|tag)\.gpgsign|core\.(hookspath|attributesfile)|filter\..+")


class Gaps:
    """Files that git uses in the project and the run lacks. Git passes over most in silence."""

    def __init__(
        self,
        plan: Plan,
        dirs: LaunchDirs,
        sources: Sources,
        carried: Collection[str],
        top: str = "",
    ) -> None:
        """`carried` are the files of which the run has a copy. `top`: another checkout's."""
        self._top = top or dirs.base
        self._plan = plan
        self._dirs = dirs
        self._sources = sources
        self._carried = carried

    def notices(self, in_force: Settings, repository: Repository | None) -> list[str]:
        lacking = {
            path: self._line(effect, path, file)
            for effect, path, file in self._needs(in_force, repository)
            if self._lacks(path)
        }
        for path, untrusted in self._sources.unfollowed.items():
            lacking.setdefault(
                path, f"git in this run lacks what {quoted(path)} names; {untrusted}"
            )
        lines = list(lacking.values())
        if len(lines) > MAX_NOTICES:
            lines[MAX_NOTICES:] = [f"git in this run lacks {len(lines) - MAX_NOTICES} more files"]
        return lines

    def hooks_directory(self, in_force: Settings, repository: Repository) -> str:
        named = git_config.value_of(in_force, "core.hookspath")
        return self._absolute(named or f"{repository.shared}/hooks")

    def failing_hooks(self, directory: str, named_in: str) -> dict[str, str]:
        """The name of each hook here that cannot do its work in the run, and why."""
        failing: dict[str, str] = {}
        for hook in _hooks_run_from(directory):
            name = os.path.basename(hook)
            if not self._has(hook):
                path = hook if self._has(directory) else directory
                failing.setdefault(name, self._line(f"lacks its {name} hook,", path, named_in))
                continue
            for path in git_paths.named_in_hook(hook, self._dirs.home):
                if self._lacks_program(path):
                    effect = f"cannot run its {name} hook without"
                    failing.setdefault(name, self._line(effect, path, ""))
        return failing

    def failing_commits(self, in_force: Settings) -> dict[str, str]:
        """Like `failing_hooks`, for a lacking file that decides what a commit must be."""
        files = [each.file for each in in_force if each.file and _SAFEGUARD.fullmatch(each.key)]
        needs = [("cannot commit without the settings in", file, "") for file in files]
        attributes = git_config.last(in_force, ATTRIBUTES)
        if attributes and attributes.value:
            path = self._absolute(attributes.value)
            if "filter=" in git_paths.script_text(path):
                needs.append(("cannot commit without the attributes in", path, attributes.file))
        unmet = next((each for each in needs if self._lacks(each[1])), None)
        return {BEFORE_ANY_COMMIT: self._line(*unmet)} if unmet else {}

    def _line(self, effect: str, path: str, named_in: str) -> str:
        return f"git in this run {effect} {quoted(path)}; {self._remedy(path, named_in)}"

    def _lacks(self, path: str) -> bool:
        return os.path.exists(path) and not self._has(path)

    def _lacks_program(self, path: str) -> bool:
        """Hook managers fall back on PATH."""
        if self._has(path) or not (os.access(path, os.X_OK) and git_paths.is_program(path)):
            return False
        other = shutil.which(os.path.basename(path), path=self._plan.environment.get("PATH", ""))
        return not (other and self._has(other))

    def _needs(
        self, in_force: Settings, repository: Repository | None
    ) -> Iterator[tuple[str, str, str]]:
        """What happens without each path, the path, and the settings file that names it."""
        read = {each.file for each in in_force}
        for setting in in_force:
            if is_include(setting.key):
                path = self._absolute(setting.value, os.path.dirname(setting.file))
                if setting.key == "include.path" or path in read:
                    yield "lacks the settings in", path, setting.file
            elif setting.key.startswith("filter."):
                for word in git_commands.programs(setting.key, setting.value):
                    yield "fails to run a filter without", self._absolute(word), setting.file
        for key, effect in _WITHOUT.items():
            if (named := git_config.last(in_force, key)) and named.value:
                path = self._absolute(named.value)
                if key != SIGNING_KEY or not self._has(f"{path}.pub"):
                    is_pair = key == SIGNING_KEY and os.path.isfile(f"{path}.pub")
                    yield effect, path + ".pub" * (is_pair and not self._has(path)), named.file
        if repository:
            yield from self._needs_of_hooks(self.hooks_directory(in_force, repository))

    def _needs_of_hooks(self, directory: str) -> Iterator[tuple[str, str, str]]:
        if not self._has(directory):
            yield _WITHOUT["core.hookspath"], directory, ""
            return
        for hook in _hooks_run_from(directory):
            if not self._has(hook):
                yield "lacks the hook", hook, ""
                continue
            for path in git_paths.named_in_hook(hook, self._dirs.home):
                yield f"lacks what its {os.path.basename(hook)} hook names,", path, ""

    def _absolute(self, path: str, start: str = "") -> str:
        return os.path.join(start or self._top, self._sources.expanded(path))

    def _has(self, path: str) -> bool:
        is_carried = path in self._carried or os.path.realpath(path) in self._carried
        return is_carried or run_sight.can_read(self._plan, path)

    def _remedy(self, path: str, named_in: str) -> str:
        doubted = self._sources.doubted | self._sources.unfollowed
        root = self._dirs.untrusted_root
        if untrusted := doubted.get(named_in) or doubted.get(path):
            return str(untrusted)
        # A repository must not get the user to show it a secret.
        if run_sight.is_hidden(self._plan, path) and not os.path.realpath(path).endswith(".pub"):
            return "it is hidden"
        path = os.path.realpath(path) if root and is_within(path, root) else path
        return how_to_show(path, self._dirs)


def _hooks_run_from(directory: str) -> list[str]:
    hooks = git_paths.hooks_in(directory)
    if directory.rstrip("/").endswith("/_"):  # husky's, which run those one directory up
        hooks += [os.path.normpath(f"{hook}/../../{os.path.basename(hook)}") for hook in hooks]
    return list(filter(os.path.exists, hooks))


def about_own_login(repository: Repository | None, plan: Plan) -> Iterator[str]:
    """The repository's own settings are no copy, since the run's git changes them."""
    file = f"{repository.shared}/config" if repository else ""
    if git_credentials.holds_login(peek(file, MAX_BYTES)) and run_sight.can_read(plan, file):
        yield f"this run can read a login in {quoted(file)}; take it out, and use --credential"


def about_token(key: str, file: str, dirs: LaunchDirs) -> str:
    remedy = how_to_show(file, dirs, "that whole file") if file else "a variable sets it"
    where = f" in {quoted(file)}" * bool(file)
    return f"git in this run lacks {quoted(key)}{where}, which may hold a token; {remedy}"


def about_signing(
    in_force: Settings, plan: Plan, environment: Mapping[str, str], sources: Sources
) -> Iterator[str]:
    """Only for a run that could commit. Without the agent, git fails and stores nothing."""
    signs = any(git_config.is_on(in_force, key) for key in ("commit.gpgsign", "tag.gpgsign"))
    if not signs or not any(selection.operation == "write" for selection, _ in plan.offers):
        return
    if git_config.value_of(in_force, "gpg.format") != "ssh":
        if not gnupg.granted_agent(plan):
            yield f"git cannot sign in this run; {gnupg.how_to_grant(plan.home, environment)}"
        return
    key = sources.expanded(git_config.value_of(in_force, SIGNING_KEY)).removesuffix(".pub")
    has_key = os.path.isabs(key) and os.path.isfile(key) and run_sight.can_read(plan, key)
    program = os.path.basename(git_config.value_of(in_force, "gpg.ssh.program"))
    # Another program has its own socket, which a refusal will name.
    needs_agent = not has_key and program in ("", "ssh-keygen")
    if needs_agent and (remedy := user_sockets.how_to_grant_ssh_agent(plan, environment)):
        yield f"git cannot sign in this run; {remedy}"
