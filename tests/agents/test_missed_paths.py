"""The hook says when a path is outside the run's view, and never whether the host has it."""

import json
import shlex

import pytest

from enforcer.errors import EnforcerError
from enforcer.inside.hooks import events
from enforcer.inside.hooks.agent_formats import ToolCall
from enforcer.inside.hooks.missed_paths import MissedPaths
from tests.agents.test_hooks import after, before, hook, said
from tests.control.support import Session

OUTSIDE = "is outside this run's view"
ENOENT = "No such file or directory"


def failure(tool, error, **given):
    return {**before(tool, **given), "hook_event_name": "PostToolUseFailure", "error": error}


@pytest.fixture
def missed(tmp_path, monkeypatch):
    """In a project `~/p`, whose `data` is a link to `~/data`."""
    (tmp_path / "p/sub").mkdir(parents=True)
    (tmp_path / "p/data").symlink_to("../data")
    monkeypatch.setenv("HOME", str(tmp_path))

    def find(command, output=""):
        call = ToolCall({**before("Bash", command=command), "cwd": str(tmp_path / "p")})
        found = MissedPaths(call, output.replace("$H", str(tmp_path)))
        kinds = (found.failed, found.suspected, found.listed)
        short = ([path.replace(str(tmp_path), "~") for path in kind] for kind in kinds)
        return [[path for path in kind if not f"{path}/".startswith("~/p/")] for kind in short]

    return find


@pytest.mark.parametrize(
    ("line", "path"),
    [
        (f"cat: $H/a.txt: {ENOENT}", "~/a.txt"),
        (f"cat: '$H/My Papers/é.txt': {ENOENT}\r", "~/My Papers/é.txt"),
        (f"ls: cannot access \u2018$H/a\u2019: {ENOENT}", "~/a"),
        (f"ls: cannot access '$H/papers/*.pdf': {ENOENT}", "~/papers"),
        (f"bash: line 1: cd: ../My Lib: {ENOENT}", "~/My Lib"),
        ("sh: 1: cd: can't cd to ../lib", "~/lib"),
        (f"python3: can't open file '/scratch/a.py': [Errno 2] {ENOENT}", "/scratch/a.py"),
        (f"FileNotFoundError: [Errno 2] {ENOENT}: 'data/x.csv'", "~/data/x.csv"),
        ("Error: ENOENT: no such file or directory, open '/mnt/x/y'", "/mnt/x/y"),
        ("Error: Cannot find module '$H/lib/a.js'", "~/lib/a.js"),
        ("error: open $H/a b/go.mod: no such file or directory", "~/a b/go.mod"),
        (f"java.io.FileNotFoundException: /srv/a.csv ({ENOENT})", "/srv/a.csv"),
        (f"fatal: cannot change to '../lib': {ENOENT}", "~/lib"),
        ("ERROR: file or directory not found: ../lib/tests", "~/lib/tests"),
        ("The directory $H/lib does not exist.", "~/lib"),
        ("GET /api/users 404 Not Found", None),
        ("https://example.org/home/a: not found", None),
        (f"FileNotFoundError: [Errno 2] {ENOENT}: '/tmp/tmpx1/out'", None),
        (f"dial unix /srv/docker.sock: {ENOENT}", None),
        (f"cat: $H/a\x00\ud800: {ENOENT}", None),
        ("copied $H/a.txt", None),
    ],
    ids=ascii,
)
def test_a_path_is_read_from_an_error_message(missed, line, path):
    assert missed("make", f"building\n{line}\ndone")[0] == [path] * bool(path)


@pytest.mark.parametrize(
    ("command", "suspected", "listed"),
    [
        ('test -f ~/a || cat "$HOME/b c" 2>/dev/null', ["~/a", "~/b c"], []),
        ("x=$(wc -l < ../a)\ntool --config=~/b", ["~/a", "~/b"], []),
        ("cd sub && cat ../a ../../b", ["~/b"], []),
        ("ls ~; find .. -name a; cd ..", [], ["~"]),
        ("rm -f ~/a; echo ~/b > ~/c; grep /api/users . /tmp/x; sed /a/d f", [], []),
        ("cat <<END\n~/a\nEND", [], []),
        ("cat ~/a 'unclosed", ["~/a"], []),
    ],
)
def test_a_command_that_says_nothing_is_read_for_its_paths(missed, command, suspected, listed):
    assert missed(command) == [[], suspected, listed]


def test_the_hint_is_the_same_whether_or_not_the_path_exists(user):
    paths = ["~/other/a.txt", "~/.ssh/config", str(user.outside / "shot.png")]
    script = "".join(hook(failure("Read", "File does not exist.", file_path=p)) for p in paths)

    def hints():
        result = user.run(script)
        return [text.replace(user.journal()[0]["run"], "RUN") for text in said(result)]

    without = hints()
    for path in paths:
        user.write(path.replace("~", str(user.home)))

    assert hints() == without
    for path, hint in zip(paths, without, strict=True):
        assert OUTSIDE in hint and f"--grant 'read {path}'" in hint


def test_only_what_is_outside_gets_a_hint_and_a_guess_comes_once(user):
    quiet = hook(after("Bash", command="test -d ~/other; ls ~"))
    loud = hook(after("Bash", f"cat: ../other/a: {ENOENT}", command="make"), "codex")
    script = "".join(
        [
            hook(failure("Read", "File does not exist.", file_path="typo.txt")),
            hook(failure("Bash", f"cat: /usr/typo: {ENOENT}", command="cat /usr/typo ~/shown/x")),
            hook(after("Read", f"cat: ../other/a: {ENOENT}", file_path="/etc/hosts")),
            quiet * 2,
            loud * 2,
            hook(before("view_image", path="~/shot.png"), "codex"),
            hook(failure("Read", "", file_path=f"{user.daemon.state}/runs")),
            "enforcer delegate -- bash <<'DELEGATE'\n" + loud + "DELEGATE\n",
        ]
    )
    user.mkdir(user.home / "shown")

    *inside, guess, again, first, second, image, own, delegate = said(
        user.run(script, "read ~/shown/")
    )

    assert inside == [None] * 3
    assert "'read ~/other'" in guess and f"'{user.home}' may hold more" in guess
    assert again is None
    assert first == second and "'read ~/other/a'" in first
    assert "'read ~/shot.png'" in image
    assert "no grant shows" in own
    assert "enforcer delegate --grant 'read ~/other/a'" in delegate


def test_the_grant_in_the_hint_shows_the_path(user):
    user.write(user.home / "it's [1]/a.txt", "file")
    user.write(user.home / "lib/b.txt", "directory")
    user.write(user.home / "data/c.txt", "link")
    (user.project / "data").symlink_to("../data")
    run = Session(user)
    try:
        for command, content in {
            """cat ~/"it's [1]/a.txt" """: "file",
            "(cd ../lib && cat b.txt)": "directory",
            "cat data/c.txt": "link",
        }.items():
            failed = run.do(command)
            response = {"llmContent": f"Output: {failed.output}\nExit Code: {failed.status}"}
            event = after("run_shell_command", response, command=command)
            told = json.loads(run.ok(hook({**event, "hook_event_name": "AfterTool"}, "gemini")))
            _, line, *_ = told["hookSpecificOutput"]["additionalContext"].split("`")
            granted = user.enforcer(*shlex.split(line)[1:])
            assert granted.returncode == 0, granted.stderr
            assert run.ok(command).strip() == content
    finally:
        run.close()


def test_a_monitor_from_before_an_upgrade_still_has_its_refusals_explained():
    refusal = {"cause": "it was refused", "remedy": "do without", "selection": None}
    pages = [[], [refusal]]

    def ask(request):
        if request["type"] == "refusals-since":
            return {"items": pages.pop()}
        if request["type"] == "run":
            return {"holder": "main"}
        raise EnforcerError("the run's monitor did not accept the request")

    reply = events.answer("claude", failure("Read", "", file_path="/srv/missing"), ask)

    assert "it was refused" in reply["hookSpecificOutput"]["additionalContext"]
