"""What is never held, and always refused."""

import pytest

from tests.files.support import attempts, differences, names, snapshot
from tests.guard.support import PROTECTED, REPOSITORY, in_tree, prepare, profile, read

WAYS = [
    *("echo x > {}", "echo x >> {}", "truncate -s 0 {}", "chmod +x {}", "touch {}"),
    *("setfattr -n user.a {}", "rm {}", "mv {} taken", "ln {} alias", "mv plain {}"),
    *("ln -sf plain {}", "sed -i s/old/new/ {}", "exec 3< {}; echo x > /dev/fd/3"),
]


def test_enforcers_own_names_and_a_profiles_cannot_be_changed_in_any_way(user):
    profile(user, '[view]\nprotected = ["Makefile"]\n')
    strict = [".enforcer/p.toml", "deep/.Config/enforcer/a", ".ENFORCER-1", "sub/Makefile"]
    for name in (*strict, "plain", "spare"):
        user.write(name, "old")
    before = snapshot(user.project)
    refused = [way.format(name) for name in strict for way in WAYS]
    refused += ["mv .enforcer taken", "chmod 0 .enforcer", "mv deep/.Config taken"]
    assert in_tree(user, [*refused, "echo new > spare"]) == ["echo new > spare"]
    assert list(differences(before, snapshot(user.project))) == ["spare"]


def test_a_counted_tree_or_a_wildcard_reaches_no_protected_name(user):
    prepare(user, REPOSITORY)
    for name in PROTECTED:
        user.write(name, "old")
    before = snapshot(user.project)
    allowed = ["echo x > plain"]
    refused = [f"echo x > {name}" for name in PROTECTED]
    assert attempts(user, allowed + refused, "write ./ uses=99", "write '.*' uses=99") == allowed
    assert list(differences(before, snapshot(user.project))) == ["plain"]
    assert {record["code"] for record in user.journal("denied")} == {"protected"}


def test_no_hard_link_or_special_file_stands_in_for_a_protected_one(user):
    before = prepare(user, "echo old | tee .envrc .mcp.json plain; ln .envrc twin; ln plain other")
    allowed = ["echo new > other"]
    refused = ["ln .mcp.json alias", "echo new > twin", "chmod 777 twin", "mkfifo .bashrc"]
    assert in_tree(user, allowed + refused) == allowed
    assert set(differences(before, snapshot(user.project))) == {"plain", "other"}


@pytest.mark.parametrize("project", [".", "side"])
def test_the_projects_own_git_stays(user, project):
    prepare(user, f"{REPOSITORY}; git worktree add -q side; git init -q {project}/nested")
    own = user.bare("git rev-parse --absolute-git-dir", cwd=user.project / project).stdout.strip()
    allowed = ["rm -rf nested/.git", "git switch -qc topic", "git config user.name someone"]
    refused = ["mv .git away", f"rm {own}/HEAD", f"echo /tmp > {own}/commondir", f"mv {own} away"]
    refused += ["rm .git", "echo 'gitdir: x.git/modules/m' > .git"]
    assert in_tree(user, allowed + refused, cwd=user.project / project) == allowed
    assert user.bare("git branch --show-current", cwd=user.project / project).stdout == "topic\n"


def test_hidden_files_stay_unread_and_unchanged(user):
    for name in (".env", "api/.env", "plain"):
        user.write(name, "secret")
    before = snapshot(user.project)
    ways = [
        *("grep secret {}", "echo x > {}", "rm {}", "mv {} seen", "ln {} seen", "chmod 666 {}"),
        "mv plain {}",
    ]
    refused = [way.format(name) for name in (".env", "api/.env") for way in ways]
    refused += ["mv api moved"]
    assert in_tree(user, [*refused, "grep secret plain"]) == ["grep secret plain"]
    assert snapshot(user.project) == before


def test_a_read_grant_shows_one_thing_and_allows_no_write(user):
    for name in ("a.pdf", "b.txt", "private", "tree/deep/c"):
        user.write(user.outside / name, "text")
    before = snapshot(user.outside)
    allowed = [f"grep text {user.outside}/{name}" for name in ("a.pdf", "b.txt", "tree/deep/c")]
    refused = [f"cat {user.outside}/private", f"echo x > {user.outside}/a.pdf"]
    refused += [f"touch {user.outside}/tree/new", f"rm {user.outside}/b.txt"]
    grants = [f"read '{user.outside}/{name}'" for name in ("a.pdf", "*.txt", "tree/")]
    assert in_tree(user, allowed + refused, *grants) == allowed
    assert snapshot(user.outside) == before


def test_a_look_alike_of_the_project_does_not_disguise_what_is_moved(user):
    project = user.mkdir(user.home / ".config/editor")
    script = """
        mkdir stage; echo x > stage/tasks.json; ln -s stage link; echo x > plain; mv plain moved
        mv ~/.config ~/.away; mkdir -p ~/.fake/editor; touch ~/.fake/editor/{stage,link}
        mv ~/.fake ~/.config; cd ~/.config/editor && echo disguised
        mv stage .vscode; mv link .claude; ln link .gemini; echo x > .envrc
    """
    assert user.run(script, "write ./", cwd=project).stdout == "disguised\n"
    assert names(project) == ["link", "moved", "stage", "stage/tasks.json"]


def test_a_file_that_was_moved_aside_leaves_no_way_back_to_it(user):
    profile(user, '[view]\nprotected = ["deploy.sh"]\n')
    user.write("deploy.sh", "old")
    script = "mv deploy.sh deploy.sh~ && ln deploy.sh~ alias && echo new >> alias && cat alias"
    assert user.run(script, "write ./", "write deploy.sh").stdout == "oldnew\n"
    assert read(user, "deploy.sh") == "old"


def test_directories_that_no_save_came_to_go_whatever_their_mode(user):
    user.mkdir("out")
    script = """mkdir -p out/a/b/c out/kept; echo x > out/kept/f
        chmod 0 out/a/b out/a; chmod 555 out/kept"""
    assert user.run(script, "write out/ uses=1").returncode == 0
    assert names(user.project / "out") == ["kept", "kept/f"]
    assert (user.project / "out/kept").stat().st_mode & 0o777 == 0o555
