"""The names that tools outside a run obey. Each counts at any depth, and in any letter case."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Sequence

# A run's content for these waits for `enforcer accept`. So does git's: see gitfiles.py.
HELD = """
    .claude/settings.json .claude/settings.local.json .claude/hooks .claude/commands .claude/agents
    .claude/skills .claude/plugins .claude.json .mcp.json .codex .agents/skills
    .gemini/settings.json .gemini/commands .gemini/extensions .gemini/.env
    .cursor/mcp.json .cursor/hooks.json
    .vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json
    .idea/workspace.xml .idea/runConfigurations .idea/watcherTasks.xml
    .zed/tasks.json .zed/settings.json
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .envrc
    .zshrc .zshenv .zprofile .zlogin .zlogout .config/fish
    .gitconfig .config/git .lfsconfig .ssh .config/systemd .config/autostart
    .direnvrc .config/direnv .huskyrc .config/husky
""".split()  # noqa: SIM905

# These run later or steer an agent, but are everyday work. They land, and the user is told.
FLAGGED = """
    .github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite .forgejo/workflows
    .gitea/workflows .travis.yml azure-pipelines.yml bitbucket-pipelines.yml Jenkinsfile
    .husky .githooks .pre-commit-config.yaml .lefthook .lefthook-local info/lefthook-remotes
    .lintstagedrc .lintstagedrc.json .lintstagedrc.yaml .lintstagedrc.yml
    .lintstagedrc.js .lintstagedrc.cjs .lintstagedrc.mjs
    lint-staged.config.js lint-staged.config.cjs lint-staged.config.mjs
    .overcommit.yml .local-overcommit.yml .git-hooks prek.toml .simple-git-hooks.json
    .simple-git-hooks.js .simple-git-hooks.cjs simple-git-hooks.json simple-git-hooks.js
    .gitmodules info/attributes
    .devcontainer .devcontainer.json .gitpod.yml
    .cargo/config.toml .cargo/config .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs bunfig.toml
    pip.conf uv.toml .mvn/extensions.xml .mvn/jvm.config mise.toml .mise.toml
    CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md GEMINI.md .claude/rules
    .cursorrules .cursor/rules .cursor/environment.json .windsurfrules .windsurf .clinerules .roo
    .continue .kiro .amazonq .opencode opencode.json .aider.conf.yml
    .github/copilot-instructions.md .github/instructions .github/prompts .github/agents
    .github/hooks .vscode/extensions.json .zed/debug.json .exrc .nvim.lua .vimrc .dir-locals.el
    .helix
""".split()  # noqa: SIM905
FLAGGED += [
    f"{place}lefthook{scope}.{ending}"
    for place in ("", ".", ".config/")
    for scope in ("", "-local")
    for ending in ("yml", "yaml", "json", "jsonc", "toml")
]

OWN = (".enforcer", ".config/enforcer")
OWN_PREFIX = ".enforcer-"

# Packages ship their authors' editor settings, and nobody opens a project down there.
EXEMPT = frozenset({"node_modules", "site-packages"})


def is_exempt(path: str) -> bool:
    return not EXEMPT.isdisjoint(path.casefold().split("/"))


def wildcard(part: str) -> re.Pattern[str]:
    """To `match` a whole component. Only `*` is special."""
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", part)))


class NameList:
    """A list of names, each of one or more path components. Queries must be case-folded.

    In a name's last component, `*` stands for any text.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.spelled = list(dict.fromkeys(name.strip("/") for name in names))
        self._by_first: dict[str, list[list[str]]] = {}
        self.first_parts = self._by_first.keys()
        self.parts: set[str] = set()
        self._wild: list[tuple[list[str], re.Pattern[str]]] = []
        for name in self.spelled:
            parts = name.casefold().split("/")
            self.parts.update(parts)
            if "*" in parts[-1]:
                self._wild.append((parts[:-1], wildcard(parts[-1])))
            else:
                self._by_first.setdefault(parts[0], []).append(parts)
        self._any_wild = re.compile("|".join(last.pattern for _, last in self._wild) or "(?!)")

    def has_wildcard_for(self, parts: Iterable[str]) -> bool:
        """What `parts` cannot tell: whether one of these matches a component with a `*`."""
        return bool(self._wild) and any(map(self._any_wild.match, parts))

    def find(self, path: Sequence[str], before: int) -> Iterator[slice]:
        """The names in the path that start before this index."""
        for at, first in enumerate(path[:before]):
            for parts in self._by_first.get(first, ()):
                if path[at : at + len(parts)] == parts:
                    yield slice(at, at + len(parts))
            for above, last in self._wild:
                end = at + len(above)
                if end < len(path) and path[at:end] == above and last.match(path[end]):
                    yield slice(at, end + 1)

    def ends(self, path: Sequence[str]) -> bool:
        return any(found.stop == len(path) for found in self.find(path, len(path)))

    def after(self, part: str) -> Iterator[str]:
        """What follows this part in the names that lead through it."""
        for name in self.spelled if part in self.parts else ():
            parts = name.split("/")
            for at, each in enumerate(parts[:-1]):
                if each.casefold() == part:
                    yield "/".join(parts[at + 1 :])


FLAGGED_NAMES = NameList(FLAGGED)
