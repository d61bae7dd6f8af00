"""What the user's hooks, direnv and mise would run after a run, and hard links to the outside."""

import pytest

from tests.files.support import GIT, PYTHON
from tests.guard.support import REPOSITORY, accept, prepare, profile, read, recorded, works

pytestmark = pytest.mark.slow

FIRE = "echo 'print(\"fired\")'"
NAMED = "changed what your git hooks run outside the sandbox: "
MAY_RUN = "your git hooks may run the changed files"


def hook(user, text, path=".git/hooks/pre-commit"):
    user.write(path, f"#!/bin/sh\n{text}\n", 0o755)


def commit(user):
    ran = user.bare("git commit -q --allow-empty -m next", env=GIT)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout + ran.stderr


@pytest.mark.parametrize("is_global", [False, True])
def test_what_a_hooks_python_would_import_waits(user, is_global):
    prepare(user, f"{REPOSITORY}; touch queue.py; git add .; git commit -qm second")
    hooks = user.home / "hooks" if is_global else user.project / ".git/hooks"
    user.write(user.home / "lib/pre_commit.py", "import argparse, json, shlex")
    hook(
        user, f'P={user.home}/lib; PYTHONPATH=$P exec "{PYTHON}" -mpre_commit', hooks / "pre-commit"
    )
    if is_global:
        prepare(user, f"git config --global core.hooksPath {hooks}")
    works(
        user,
        f"""mkdir json new src; {FIRE} | tee pre_commit.py json/__init__.py new/__init__.py \
            yaml.pyc main.py src/json.py > /dev/null
        cp -r new copy; mv copy argparse; ln -s new shlex
        git -c core.hooksPath=/dev/null worktree add -q inner; {FIRE} > inner/re.py""",
    )
    assert recorded(user, "held") == {
        *("pre_commit.py", "json/__init__.py", "argparse/__init__.py", "shlex", "yaml.pyc"),
        "inner/re.py",
    }
    assert "fired" not in commit(user)
    accept(user)
    assert "fired" in commit(user)


@pytest.mark.parametrize("moved", [".git/hooks/pre-commit", ".git/hooks"])
def test_a_module_waits_that_was_written_while_the_hook_was_away(user, moved):
    prepare(user, REPOSITORY)
    hook(user, f"{PYTHON} -m json.tool --help")
    works(user, f"mv {moved} away")
    works(user, f"{FIRE} > json.py")
    assert "fired" in read(user, "json.py")
    works(user, f"mv away {moved}")
    assert recorded(user, "held") == {"json.py"}
    assert "usage" in commit(user)


def test_an_earlier_runs_file_waits_when_a_hook_or_a_script_comes_to_load_it(user):
    profile(user, "[tools.direnv]\nmarkers = ['.envrc']")
    user.write(".envrc", 'source_env_if_exists "env.$USER"')
    user.write("env.me", "dotenv inner")
    prepare(user, f"{REPOSITORY}; git init -q old")
    hook(user, "python3 -m json.tool", "old/.git/hooks/pre-commit")
    works(user, f"mv env.me away; mkdir new; {FIRE} > new/json.py")
    user.write("inner", "PROMPT_COMMAND=fired")
    works(user, "mv away env.me; mv old/.git new")
    assert recorded(user, "held") == {"inner", "new/json.py"}
    assert (read(user, "inner"), read(user, "new/json.py")) == (None, None)


def test_the_user_is_told_what_an_active_hook_may_run(user):
    prepare(user, f"{REPOSITORY}; mkdir ci; echo '. ci/inner.sh' > ci/outer.sh; touch ci/inner.sh")
    hook(user, 'git lfs post-merge "$@"', ".git/hooks/post-merge")
    assert "git hooks" not in works(user, "echo : > ci/inner.sh; touch json.py").stderr
    assert read(user, "json.py") == ""

    hook(user, 'sh "$(git rev-parse --show-toplevel)/ci/outer.sh"; : lefthook run')
    assert "git hooks" not in works(user, "touch gone; rm gone; git branch other").stderr
    told = works(user, "echo a > notes").stderr
    assert f"{MAY_RUN}, outside the sandbox: '.git/hooks/pre-commit'\n" in told
    assert recorded(user, "flagged") == set()

    told = works(user, "echo echo fired > ci/inner.sh; echo > lefthook-local.yml").stderr
    assert f"{NAMED}'lefthook-local.yml', 'ci/inner.sh'\n" in told
    assert recorded(user, "flagged") == {"lefthook-local.yml", "ci/inner.sh"}
    assert "fired" in commit(user)


def test_a_run_cannot_keep_what_a_hook_names_out_of_the_summary(user):
    prepare(
        user,
        f"""{REPOSITORY}; mkdir ci hooks; touch ci/moved linked hooks/near; ln linked twin
        truncate -s 17M large; git config core.hooksPath own""",
    )
    named = {"ci/moved", "linked", "large", "hooks/near", "tilde", "home", "nested", "old", "a b"}
    text = """sh ci/moved linked large "$(dirname "$(readlink -f "$0")")/near" a\\ b
        sh ~/project/tilde "$HOME"/project/home "$(cd "$(pwd)"; pwd)/nested" `pwd`/old"""
    hook(user, text, "hooks/real")
    prepare(user, "mkdir own; ln -s ../hooks/real own/pre-commit")
    works(
        user,
        f"""mkdir .codex; echo a > .codex/moved; mv ci was; mv .codex ci
        echo a | tee twin hooks/near tilde home nested old 'a b' CLAUDE.md
        echo a | dd of=large bs=1 seek=17000000 conv=notrunc
        ln -s {"é" * 200} AGENTS.md
        mv .git/refs .git/away""",
    )
    assert recorded(user, "flagged") == named | {"CLAUDE.md", "AGENTS.md"}


def test_huskys_shell_waits_and_its_script_counts_as_the_hook(user):
    prepare(user, f"{REPOSITORY}; git config core.hooksPath .husky/_")
    for name in ("pre-commit", "pre-push"):
        hook(user, "", f".husky/_/{name}")
    user.write(".husky/pre-commit", "npm test\n")
    script = "mkdir -p node_modules/.bin; cd node_modules/.bin; ln -s ../a sh; ln -s ../a b"
    told = works(user, f"{script}; echo {{}} > ../../package.json").stderr
    assert recorded(user, "held") == {"node_modules/.bin/sh"}
    assert f"{NAMED}'package.json'\n" in told


ENVRC = """dotenv_if_exists\r
if true; then source_env_if_exists "$PWD/env/my file.sh"; fi  # source commented.sh
dotenv ".env.$STAGE"
use flake
if source if.sh; then dotenv_if_exists was-absent; dotenv was-directory; fi
source_env node_modules/package
"""
MISE = """[env]
_.file = ["a.env", { path = "{{config_root}}/b.env" }]
_.source = "c.sh"
NAME = "other"
[hooks]
enter = "./enter.sh"
"""


def test_what_direnv_and_mise_load_waits_for_a_user_who_has_them(user):
    user.write(".envrc", ENVRC)
    user.write("env/my file.sh", "dotenv inner.env\n")
    user.write("deep/er/.envrc", "source_up above.sh")
    user.mkdir("was-directory")
    user.write("sub/.config/mise.toml", MISE)
    prepare(
        user,
        f"echo a | tee .env flake.nix env/inner.env; {REPOSITORY}; git add .; git commit -qm b",
    )
    loaded = {".env", ".env.dev", "env/my file.sh", "env/inner.env", "flake.nix"}
    loaded |= {f"sub/{name}" for name in ("a.env", "b.env", "c.sh", "enter.sh")}
    loaded |= {"if.sh", "above.sh", "was-absent/.env", "was-directory"}
    loaded |= {"node_modules/package/.envrc"}
    loaded |= {"mise.lock", ".direnv/flake-profile-1.rc"}
    others = {"commented.sh", "sub/other", "a.env", ".direnv/python-3/pyvenv.cfg"}
    files = " ".join(f"'{name}'" for name in sorted(loaded | others))
    script = f"""mkdir -p .direnv/python-3 was-absent node_modules/package; rm -rf was-directory
        echo changed | tee {files}"""

    profile(user, "[tools.direnv]\nmarkers = ['.envrc']\n[tools.mise]\nmarkers = ['.envrc']")
    works(user, f"git worktree add -q inner; git -C inner mv sub moved; {script}")
    assert recorded(user, "held") == loaded
    assert {name for name in loaded | others if read(user, name) == "changed\n"} == others

    profile(user, "")
    works(user, script)
    assert recorded(user, "held") == {".env"}  # as any hidden file that git tracks


def test_the_user_is_told_of_a_change_through_a_hard_link_to_the_outside(user):
    outside = ["written", "removed", "mode", "same", "relinked"]
    prepare(
        user,
        f"""mkdir ~/cache d
        for f in {" ".join(outside)}; do echo old > ~/cache/$f; ln ~/cache/$f .; done
        echo old > inside; ln inside d/twin; ln written d/too""",
    )
    told = works(
        user,
        """ln inside third; echo new | tee -a written removed inside; rm removed; chmod +x mode
        mv same renamed; ln relinked new; rm relinked; chmod +x new""",
    ).stderr
    assert "through hard links: 'mode', 'relinked', 'removed', 'written'\n" in told
    assert read(user, "d/twin") == "old\nnew\n"
    user.enforcer("undo", "last", "--yes")
    assert read(user, user.home / "cache/written") == "old\n"


def test_a_change_counts_under_the_names_that_the_run_did_not_use(user):
    prepare(
        user,
        """git init -q named; git init -q other; git init -q apart
        touch named/check other/code apart/code AGENTS.md
        ln named/check a; ln other/code b; ln AGENTS.md c""",
    )
    for name in ("named", "other", "apart"):
        hook(user, "sh check", f"{name}/.git/hooks/pre-commit")
    told = works(user, "echo new | tee a b; chmod 666 c").stderr
    assert f"{NAMED}'named/check'\n" in told
    assert f"{MAY_RUN}, outside the sandbox: 'other/.git/hooks/pre-commit'\n" in told
    assert recorded(user, "flagged") == {"named/check", "AGENTS.md"}
