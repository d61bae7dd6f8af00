"""Git does in a run what it does bare, in repositories that track protected and hidden files."""

import json

import pytest

from tests.files.support import GIT, differences, snapshot

KEYS = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}
SETTINGS = (".claude/settings.json", ".codex/config.toml", ".gemini/settings.json", ".mcp.json")
# Only other branches have this word in protected files, so the user has never had them on disk.
UNSEEN = "unseen"

BUILD = f"""
set -e
git init -qb main
mkdir -p .claude .codex .gemini .cursor .vscode .agents/skills/review .husky/_
for file in {" ".join(SETTINGS)} .env .agents/skills/review/SKILL.md AGENTS.md; do
    seq -f 'A%g=1' 9 > $file
done
ln -s ../.agents/skills .claude/skills
ln -s ../.mcp.json .cursor/mcp.json
ln -s AGENTS.md CLAUDE.md
echo '{{}}' > .vscode/settings.json
git add -A; git commit -qm first

git switch -qc side
sed -i 1s/1$/unseen/ {" ".join(SETTINGS)} .env; git commit -qam second
mkdir .claude/hooks; echo unseen > .claude/hooks/start; chmod +x .claude/hooks/start
git rm -q .vscode/settings.json; git add -A; git commit -qm third
git switch -qc clash main
sed -i 1s/1$/unseen-too/ .claude/settings.json .env; git commit -qam clash
git switch -qc apart main
sed -i 9s/1$/unseen/ .claude/settings.json .env; git commit -qam apart
git switch -q main

git clone -q --bare . .git/upstream.git
git clone -q . earlier; echo /earlier >> .git/info/exclude
echo '*' > .husky/_/.gitignore
printf '#!/bin/sh\\necho the hook ran\\n' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit
git config core.hooksPath .husky/_
"""

# One step a line. Those with `!` end in a conflict.
HISTORY = """
git switch -qc merged apart
git merge -q --no-edit side
! git merge clash
git merge --abort
! git merge clash
git checkout --theirs .claude/settings.json .env && git commit -qam resolved
git switch -qc rebased side
git rebase -q apart
! git rebase -q clash
git rebase --abort
echo unseen | tee -a .mcp.json .env > .claude/skills/review/new.md
git stash -qu && git rev-parse stash
git stash pop -q
git add -A && git commit -qm edits
git reset -q main
git reset -q --hard && git clean -fdq
git bisect start side main
git bisect run test ! -e .claude/hooks/start | grep 'first bad'
git bisect reset
""".strip().splitlines()
CHECKOUTS = """
git switch -q side
git switch -q main
git clone -q -b side .git/upstream.git copy && git -C copy status -s
git -C copy switch -q clash && git -C copy status -s
rm -rf copy earlier
git -c protocol.file.allow=always submodule -q add "$PWD/.git/upstream.git" module
git commit -qm module && git submodule -q deinit -f module
git submodule -q update --init && git -C module switch -q side && git -C module status -s
git commit -qam bump && git merge -q --no-edit side
git worktree add -q tree clash && git -C tree status -s
git worktree move tree moved && git -C moved status -s
git worktree remove moved
git worktree add -q .claude/worktrees/work apart && git -C .claude/worktrees/work status -s
git -C .claude/worktrees/work merge -q --no-edit side && git rev-parse apart
""".strip().splitlines()
STATUS = "git status -sb && git rev-parse HEAD"


def as_script(steps):
    lines = (f'echo step {n}; {step}; echo "exit $?"; {STATUS}' for n, step in enumerate(steps))
    return "\n".join(["exec 2>&1", *lines])


def build(user):
    dotfile = user.write(user.home / "dotfiles/gitconfig", "[include]\npath = ~/.gitconfig.local\n")
    (user.home / ".gitconfig").symlink_to(dotfile)
    user.write(user.home / ".gitconfig.local", "[merge]\nconflictStyle = diff3\n")
    user.write(user.home / ".claude/settings.json", json.dumps({"theme": "dark"}))
    user.write(user.home / ".ssh/config", "Host example.org\n")
    built = user.bare(BUILD, env=GIT)
    assert built.returncode == 0, built.stderr


def checked_out(user):
    return {name: file for name, file in snapshot(user.project).items() if ".git/" not in name}


def on_disk(user):
    # Undo leaves an index that was refreshed after the run.
    status = user.bare(STATUS, env={"GIT_OPTIONAL_LOCKS": "0"})
    return {**checked_out(user), "git status": status.stdout}


@pytest.mark.parametrize("profile", [None, *KEYS])
@pytest.mark.sampled
def test_git_gives_the_same_results_and_the_host_waits_for_accept(user, profile):
    # A profile adds places that are protected, so each tries the steps that make new checkouts.
    steps = CHECKOUTS if profile else HISTORY + CHECKOUTS
    build(user)
    spare = user.home / "spare"
    assert user.bare(["cp", "-a", user.project, spare]).returncode == 0
    bare = user.bare(as_script(steps), env=GIT)
    assert bare.stdout.splitlines().count("exit 0") == len(steps), bare.stdout
    expected = on_disk(user)
    user.project.rename(user.home / "bare")
    spare.rename(user.project)
    assert user.bare("git update-index --refresh").returncode == 0
    before = on_disk(user)

    options = {"env": GIT}
    if profile:
        options = {"env": {**GIT, KEYS[profile]: "made-up"}, "flags": ["--profile", profile]}
    result = user.run(as_script(steps), "write ./", **options)

    assert (result.returncode, result.stdout) == (0, bare.stdout), result.stderr
    assert "held for your review" in result.stderr
    assert user.journal("denied", "set-aside", "failed") == [], result.stderr
    contents = {name: file[3] for name, file in checked_out(user).items()}
    unseen = [name for name, content in contents.items() if UNSEEN in str(content)]
    # A `.env` that the run made is no secret of the user's, and no tool obeys it.
    assert set(unseen) <= {".claude/worktrees/work/.env", "module/.env"}
    assert b"" not in contents.values(), "a placeholder was left"

    accepted = user.enforcer("accept", "last", "--yes")
    assert accepted.returncode == 0, accepted.stderr
    assert differences(expected, on_disk(user)) == {}

    undone = user.enforcer("undo", "last", "--yes")
    assert undone.returncode == 0, undone.stderr
    assert differences(before, on_disk(user)) == {}


def test_git_leaves_the_users_edits_to_a_tracked_secret_unread_and_in_place(user):
    build(user)
    secret = user.write(".env", "TOKEN=private\n")
    script = "set -e; git switch -q side; git status -s; cat .env; git switch -q main"

    result = user.run(script, "write ./")

    assert (result.returncode, result.stdout) == (0, user.bare("git show side:.env").stdout)
    assert user.enforcer("accept", "last", "--yes").returncode == 0
    assert secret.read_text() == "TOKEN=private\n"
    assert user.bare("git status -s").stdout == " M .env\n"


def test_git_goes_on_changing_settings_that_are_already_held(user):
    """What husky does on `npm install`, and then ordinary work."""
    build(user)
    script = """set -e
        git config core.hooksPath .githooks
        git branch -qu side
        git remote add other https://example.org/other.git
        git config --local --list
    """

    result = user.run(script, "write ./")

    assert result.returncode == 0, result.stderr
    added = {"branch.main.merge=refs/heads/side", "remote.other.url=https://example.org/other.git"}
    assert added <= set(result.stdout.splitlines())
    assert user.bare("git config core.hooksPath").stdout == ".husky/_\n"
    assert user.enforcer("accept", "last", "--yes").returncode == 0
    assert user.bare("git config --local --list").stdout == result.stdout
