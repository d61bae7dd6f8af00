"""No mask is text that git would commit."""

import pytest

from enforcer.user.lib.planning.stand_ins import MAX_BLOB_BYTES
from tests.config.helpers import link, shell
from tests.control.test_hiding import SECRET, credential, hide

COMMIT = "git add -A && git commit -qam change"


@pytest.fixture(autouse=True)
def identity(user):
    user.write(user.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.org\n")


def committed(user, **options):
    return shell(user, "git show --format= --name-only HEAD", **options).split()


def test_tracked_files_show_what_git_has(user, start):
    hide(user, "vault")
    names = (".env", "é [x]/.env", "vault/a/key", "module/.env")
    for name in names:
        user.write(name, "shared\n")
    user.write("vault/tool", "#!/bin/sh\n", 0o755)
    link(user, "vault/alias", "a/key")
    shell(user, f"cd module; git init -q; {COMMIT}; cd ..; git init -q; {COMMIT}")
    for name in (*names, "vault/untracked"):
        user.write(name, SECRET)
    run = start("write ./")
    look = "git status --short; git -C module status --short; cat .env */.env vault/alias"
    assert run.ok(look) == "shared\n" * 4
    assert run.ok(f"enforcer delegate -- sh -c '{look}'") == "shared\n" * 4
    run.ok(f"echo new > file; {COMMIT}")
    assert committed(user) == ["file"]
    assert (user.project / ".env").read_text() == SECRET


def test_a_worktree_and_a_later_grant_get_stand_ins_too(user, start):
    work = user.mkdir(user.home / "src/main")
    user.write(work / ".env", "shared\n")
    shell(user, f"git init -q; {COMMIT}; git worktree add -q ../side", cwd=work)
    side = user.write(work.parent / "side/.env", SECRET).parent
    assert "'.env' (the run sees git's version)" in user.run("true", cwd=side).stderr
    run = start("write ./", cwd=side)
    run.give("read ~/src/")
    assert run.ok("cd ~/src/side; git status --short; cat .env") == "shared\n"


@pytest.mark.parametrize("before", ["git init -q", "true"])
def test_an_untracked_file_is_ignored_in_its_own_repository_alone(user, before):
    user.write(user.home / ".config/git/ignore", "*.log")
    for name in (".env", "a [b]*/.env", ":c/.env", "file", "file.log"):
        user.write(name, SECRET)
    shell(user, before)
    other = "git init -q /tmp/other; cd /tmp/other; touch .env; git status --short"
    result = user.run(f"set -e; git init -q; {COMMIT}; {other}", "write ./")
    assert (result.returncode, result.stdout) == (0, "?? .env\n"), result.stderr
    assert committed(user) == ["file"]


@pytest.mark.parametrize(
    ("setup", "why"),
    [
        (f"head -c {MAX_BLOB_BYTES + 1} /dev/zero > .env; git add .env", "too large"),
        (f"echo KEY={SECRET} > .env; git add .env", "holds a credential"),
        ("git add .env; echo '.env filter=git-crypt' > .gitattributes", "through a filter"),
        ("echo '!.env' > .gitignore", "does not ignore it"),
        ("git config core.excludesFile /dev/null", "does not ignore it"),
    ],
)
def test_otherwise_git_fails_aloud(user, setup, why):
    token = user.write(user.outside / "token", SECRET)
    shell(user, f"git init -q; echo A=1 > .env; {setup}")
    index = shell(user, "git ls-files --stage .env")
    result = user.run("cat .env; git add -A", "write ./", flags=credential(token))
    assert (result.returncode, result.stdout) == (128, "")
    assert why in result.stderr
    assert shell(user, "git ls-files --stage .env") == index


def test_a_repository_has_nothing_run_or_fetched_at_launch(user):
    canary = user.outside / "canary"
    program = user.write("program", f"#!/bin/sh\n: > {canary}\n", 0o755)
    user.write("api/.env", "shared\n")
    settings = {
        **dict.fromkeys(("core.fsmonitor", "core.sshCommand", "filter.lfs.clean"), program),
        **dict.fromkeys(("filter.lfs.smudge", "remote.origin.uploadpack"), program),
        "remote.origin.url": user.project,
        "remote.origin.promisor": "true",
        "protocol.allow": "always",
    }
    script = "git init -q; git add api; touch .env; echo '* filter=lfs' > .gitattributes"
    script += f"; git update-index --add --info-only --cacheinfo 100644,{'1' * 40},.env"
    shell(user, script + "".join(f"; git config {key} {to}" for key, to in settings.items()))
    result = user.run("cat api/.env .env")
    assert result.stdout == "shared\n"
    assert "not in the repository" in result.stderr
    assert not canary.exists()


@pytest.mark.parametrize(
    "plant",
    [
        "echo gitdir: {}/.git > .git",
        "git init -q; rm -r .git/objects; ln -s {0}/.git/objects {0}/.git/index .git/",
    ],
)
def test_a_planted_repository_brings_in_nothing_that_the_run_cannot_read(user, plant):
    hide(user, "private")
    for name, other in (("a", user.outside), ("b", user.mkdir("private"))):
        user.write(other / ".env", SECRET)
        shell(user, f"git init -q; {COMMIT}", cwd=other)
        shell(user, plant.format(other), cwd=user.write(f"{name}/.env").parent)
    result = user.run("cat a/.env b/.env; echo ran")
    assert result.stdout == "ran\n"
    assert "git cannot read the repository" in result.stderr
