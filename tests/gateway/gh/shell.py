"""One shell, bare or in a run, that is given gh commands one at a time."""

import json
import shlex
import subprocess
from typing import NamedTuple

from tests.support.github import TOKEN
from tests.support.github_mock.store import HEAD_OID

_END = "command ended with "
# Each shell has a clone and a cache of its own. gh starts sooner with no garbage collector.
_SETUP = """export GOGC=off GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=0 TMPDIR=$(mktemp -d)
    export XDG_CACHE_HOME=$TMPDIR XDG_STATE_HOME=$TMPDIR
    cd $TMPDIR && git clone -q https://github.com/org/proj.git && cd proj"""
# Variables for the ids of a repository's first nodes of each type.
_NUMBERED = {
    "WorkflowRun": ("FAILED_RUN", "RUNNING_RUN", "ENDING_RUN"),
    "CheckRun": ("JOB",),
    "IssueComment": ("THEIR_COMMENT", "OWN_COMMENT"),
    "PullRequestReviewComment": ("REVIEW_COMMENT",),
}


class Outcome(NamedTuple):
    status: int
    output: str
    changes: list


class Shell:
    """With no grants it is bare, and otherwise it may also fetch. `log` has enforcer's output."""

    def __init__(self, user, github, gh, *grants, flags=()):
        self._github = github
        self.log = user.outside / f"log-{id(self)}"
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            if grants:
                flags = [*github.flags, "--credential", "github=env:REAL_TOKEN", *flags]
                grants = (*grants, "git.fetch https://github.com/org/proj")
                env = {"REAL_TOKEN": TOKEN}
                self._process = user.start(["bash"], *grants, flags=flags, env=env, **streams)
            else:
                env = {**github.bare_environment, "TMPDIR": str(user.outside)}
                self._process = subprocess.Popen(["bash"], **user.options(env, **streams))
        status, output = self._send(f"PATH={gh.parent}:$PATH; {_SETUP}")
        assert status == 0, output
        self.enter("org/proj")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def enter(self, repository):
        """Point the clone at a repository, and set the variables that name its items."""
        github = self._github
        github.reset()
        thread = github.first("PullRequestReviewThread", repository)
        variables = {"REPO": repository, "OID": HEAD_OID, "THREAD": thread["id"]}
        for kind, names in _NUMBERED.items():
            nodes = github.store.of(thread["repository"], kind)
            variables |= {name: nodes[index]["databaseId"] for index, name in enumerate(names)}
        self._send("export " + shlex.join(f"{name}={value}" for name, value in variables.items()))
        self._send("git remote set-url origin https://github.com/$REPO.git")

    def run(self, line, reset=True):
        """$NEW is a path that does not exist yet."""
        if reset:
            self._github.reset()
        status, output = self._send(f"NEW=$TMPDIR/new$((++count)); {line}")
        # gh sends some changes side by side, in either order.
        changes = sorted(self._github.changes, key=lambda each: json.dumps(each, sort_keys=True))
        return Outcome(status, output, changes)

    def _send(self, line):
        self._process.stdin.write(f"{{ {line}\n}} </dev/null 2>&1; printf '\\n{_END}%d\\n' $?\n")
        self._process.stdin.flush()
        output = ""
        for each in self._process.stdout:
            if each.startswith(_END):
                return int(each.removeprefix(_END)), output[:-1]
            output += each
        raise AssertionError(f"the shell ended: {output}{self.log.read_text()}")
