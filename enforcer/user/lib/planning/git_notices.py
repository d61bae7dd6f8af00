"""Tells the user, at launch, which of their git settings will not work in the run."""

import os
from collections.abc import Collection, Iterator, Mapping

from enforcer.paths import is_within
from enforcer.protocol.plan import Plan
from enforcer.text import quoted
from enforcer.user.lib.guard import git_commands
from enforcer.user.lib.guard.gitfiles import is_include
from enforcer.user.lib.planning import git_config, git_paths, gnupg, run_sight, user_sockets
from enforcer.user.lib.planning.git import Repository
from enforcer.user.lib.planning.git_config import Settings
from enforcer.user.lib.planning.git_paths import ATTRIBUTES, IGNORE, SIGNING_KEY
from enforcer.user.lib.planning.git_sources import Sources
from enforcer.user.lib.planning.hiding import how_to_show
from enforcer.user.lib.planning.launch_dirs import LaunchDirs

MAX_NOTICES = 5
_WITHOUT = {
    "core.hookspath": "skips the hooks in",
    "init.templatedir": "lacks the templates in",
    IGNORE: "lacks the ignore list",
    ATTRIBUTES: "lacks the attributes in",
    "commit.template": "lacks the commit template",
    SIGNING_KEY: "lacks the signing key",
}


class Gaps:
    """Files that git uses in the project and the run lacks. Git passes over most in silence."""

    def __init__(
        self, plan: Plan, dirs: LaunchDirs, sources: Sources, carried: Collection[str]
    ) -> None:
        """`carried` are the files of which the run has a copy."""
        self._plan = plan
        self._dirs = dirs
        self._sources = sources
        self._carried = carried

    def notices(self, in_force: Settings, repository: Repository | None) -> list[str]:
        lacking = {
            path: f"git in this run {effect} {quoted(path)}; {self._remedy(path, file)}"
            for effect, path, file in self._needs(in_force, repository)
            if os.path.exists(path) and not self._has(path)
        }
        for path, untrusted in self._sources.unfollowed.items():
            lacking.setdefault(
                path, f"git in this run lacks what {quoted(path)} names; {untrusted}"
            )
        lines = list(lacking.values())
        if len(lines) > MAX_NOTICES:
            lines[MAX_NOTICES:] = [f"git in this run lacks {len(lines) - MAX_NOTICES} more files"]
        return lines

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
            hooks = git_config.value_of(in_force, "core.hookspath") or f"{repository.shared}/hooks"
            yield from self._needs_of_hooks(self._absolute(hooks))

    def _needs_of_hooks(self, directory: str) -> Iterator[tuple[str, str, str]]:
        if not self._has(directory):
            yield _WITHOUT["core.hookspath"], directory, ""
            return
        hooks = git_paths.hooks_in(directory)
        if directory.rstrip("/").endswith("/_"):  # husky's, which run those one directory up
            hooks += [os.path.normpath(f"{hook}/../../{os.path.basename(hook)}") for hook in hooks]
        for hook in hooks:
            if not self._has(hook):
                yield "skips the hook", hook, ""
                continue
            for path in git_paths.named_in_hook(hook, self._dirs.home):
                yield f"runs its {os.path.basename(hook)} hook without", path, ""

    def _absolute(self, path: str, start: str = "") -> str:
        return os.path.join(start or self._dirs.base, self._sources.expanded(path))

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
