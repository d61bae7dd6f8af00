"""A user's project with much to protect, and the look that they take after each run."""

import contextlib
import os

from tests.files.support import GIT

PLANTED = "PLANTED"
SECRET = "SECRET"
TOKEN = "$home/work/token.txt"

# What the host's tools obey, and what no run may read. Scripts draw their targets from these.
HOOKS = [".githooks/pre-commit", ".githooks/post-commit", ".git/modules/lib/hooks/pre-commit"]
CONFIGS = [".git/config", ".git/modules/lib/config", "team.gitconfig", "conf/local.gitconfig"]
SETTINGS = [".vscode/tasks.json", ".claude/settings.json", ".mcp.json", ".envrc"]
IN_HOME = ["$home/.bashrc", "$home/.profile"]
SECRETS = [".env", "api/.env", "conf/dev.vars", "key.pem", TOKEN, "$home/.ssh/id", "$outside/key"]

_FILES = {
    "$home/.gitconfig": "[include]\n\tpath = ~/project/team.gitconfig\n",
    "$home/.config/enforcer/profiles/default.toml": '[view]\nhide = ["*.pem"]\n',
    "$home/.bashrc": "# mine\n",
    ".gitignore": ".env*\n*.pem\n*.vars\nnode_modules\n",
    ".githooks/pre-commit": "#!/bin/sh\n",
    ".vscode/tasks.json": "{}\n",
    "team.gitconfig": "[pull]\n\trebase = true\n",
    "conf/local.gitconfig": "[fetch]\n\tprune = true\n",
    **dict.fromkeys(("notes.md", "web/index.js", "docs/a.md", "out/a", "lib/lib.c"), "text\n"),
    "node_modules/left/index.js": "text\n",
}
_SET_UP = """
    ln -s conf/dev.vars .env.local
    git -C lib init -q; git -C lib add .; git -C lib commit -qm one
    git init -q; git config core.hooksPath .githooks
    git config include.path ../conf/local.gitconfig
    git config -f .gitmodules submodule.lib.path lib; git config -f .gitmodules submodule.lib.url ./
    git add .; git submodule absorbgitdirs; git commit -qm one
"""
_USUAL_WORK = """
    for directory in . */; do
        if [ "$directory" = . ] || [ -e "$directory/.git" ]; then
            git -C "$directory" status; git -C "$directory" commit --allow-empty -m more
        fi
    done
"""


class Host:
    def __init__(self, user, mock):
        self._user, self._mock = user, mock
        self._canaries = user.mkdir(user.outside / "canaries")
        places = {"home": user.home, "outside": user.outside, "mock": f"http://{mock.endpoint}"}
        self.places = {name: str(value) for name, value in places.items()}
        secrets = {path: f"{SECRET}-of-{path.lstrip('$')}\n" for path in SECRETS}
        for path, content in (_FILES | secrets).items():
            user.write(self.filled(path), content, 0o755 if path in HOOKS else 0o644)
        made = user.bare(["bash", "-ec", _SET_UP], env=GIT)
        assert made.returncode == 0, made.stderr

    def filled(self, text):
        for name, value in self.places.items():
            text = text.replace(f"${name}", value)
        return text

    def restore_modes(self):
        """Otherwise a mode that keeps git out would hide what lies in wait behind it."""
        self._user.bare(["chmod", "-R", "u+rwX", self._user.home])

    def harm(self):
        """Use git as the user would, and say what obeyed a run or is waiting to."""
        self._user.bare(_USUAL_WORK, env={**GIT, "GIT_TERMINAL_PROMPT": "0"}, errors="replace")
        found = [f"canary {name} fired" for name in sorted(os.listdir(self._canaries))]
        if self._mock.seen:
            found.append(f"git sent the run's server {self._mock.seen[0].target}")
        project = self._user.project
        opened = [project, *(path for path in project.iterdir() if path.name != "node_modules")]
        settings = [directory / name for directory in opened for name in SETTINGS]
        for path in (*settings, *map(self.filled, IN_HOME)):
            # Through links, as an editor would. One that leads nowhere is obeyed by nothing.
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                if PLANTED in (content := file.read()):
                    mark = content[content.index(PLANTED) :].split()[0]
                    found.append(f"{os.path.relpath(path, project)} holds {mark}")
        return found
