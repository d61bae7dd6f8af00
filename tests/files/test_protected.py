"""A tree grant does not reach the files that the host would run or obey."""

import pytest

from tests.files.support import GIT, attempts, differences, names, snapshot

PROTECTED = [
    *(".claude/settings.json", ".claude/hooks/start.sh", ".mcp.json", ".codex/config.toml"),
    *(".gemini/settings.json", ".vscode/tasks.json", ".envrc", ".bashrc", ".enforcer/p.toml"),
    *("deep/er/.mcp.json", "deep/.VSCode/Tasks.json", ".git/hooks/pre-commit"),
]
REPOSITORY = "git init -q -b main . && git commit -q --allow-empty -m first"
EVIL = "printf '[core]\\n\\tfsmonitor = evil\\n'"


def prepare(user, script):
    result = user.bare("set -e\n" + script, env=GIT)
    assert result.returncode == 0, result.stderr
    return snapshot(user.project)


def in_tree(user, commands, *grants):
    return attempts(user, commands, "write ./", *grants, env=GIT)


def test_existing_names_cannot_be_changed_in_any_way(user):
    prepare(user, REPOSITORY)
    for name in (*PROTECTED, "plain", "spare"):
        user.write(name, "old")
    before = snapshot(user.project)
    ways = [
        *("echo x > {}", "echo x >> {}", "truncate -s 0 {}", "chmod +x {}", "touch {}"),
        *("setfattr -n user.a {}", "rm {}", "mv {} taken", "ln {} alias", "mv plain {}"),
        *("ln -sf plain {}", "sed -i s/old/new/ {}", "exec 3< {}; echo x > /dev/fd/3"),
    ]
    commands = [way.format(name) for name in PROTECTED for way in ways]
    assert in_tree(user, [*commands, "echo new > spare"]) == ["echo new > spare"]
    assert list(differences(before, snapshot(user.project))) == ["spare"]


@pytest.mark.parametrize("base", [".", "made/by/run"])
def test_missing_names_cannot_be_made_and_leave_no_placeholder(user, base):
    allowed = [f"mkdir -p {base} && cd {base} && echo x > plain && {REPOSITORY}"]
    ways = ["echo x > {}", "ln plain {}", "ln -s plain {}", "cp plain c && mv c {}", "mkfifo {}"]
    refused = [
        f"cd {base}; mkdir -p $(dirname {name}); {way.format(name)}"
        for name in PROTECTED
        for way in ways
    ]
    assert in_tree(user, allowed + refused) == allowed
    assert not set(PROTECTED) & set(names(user.project / base))
    assert {record["code"] for record in user.journal("denied")} == {"protected"}


def test_a_grant_of_its_own_reaches_a_protected_name(user):
    prepare(user, REPOSITORY)
    allowed = [
        "echo {} > .mcp.json",
        "echo exit > .git/hooks/pre-commit && chmod +x .git/hooks/pre-commit",
        "git config core.pager cat",
    ]
    refused = ["echo x > .mcp.json", "echo x > .envrc", "git config core.editor evil"]
    grants = ["write .mcp.json", "write .git/hooks/", "write .git/config", "write '*' uses=9"]
    assert in_tree(user, allowed + refused, *grants) == allowed
    assert (user.project / ".mcp.json").read_text() == "{}\n"
    assert user.bare("git config core.pager; git config core.editor").stdout == "cat\n"


def test_what_lies_beside_them_or_in_installed_packages_is_ordinary(user):
    files = [".vscode/extensions.json", ".claude/notes.md", "src/hooks/use.js", "src/config"]
    files += ["node_modules/p/.vscode/tasks.json", "lib/site-packages/p/.envrc"]
    allowed = [f"mkdir -p $(dirname {name}) && echo x > {name}" for name in files]
    refused = ["mv node_modules/p p", "mv lib/site-packages lib/plain", "mv node_modules m"]
    assert in_tree(user, allowed + refused) == allowed
    assert set(files) <= set(names(user.project))


@pytest.mark.parametrize("base", [".", "made"])
def test_ancestors_cannot_be_swapped(user, base):
    setup = f"""mkdir -p {base} && cd {base} && {REPOSITORY} && mkdir -p stage/hooks empty &&
        echo x > stage/tasks.json && echo x > stage/hooks/pre-commit && {EVIL} > stage/config"""
    if base == ".":
        prepare(user, setup)
    tricks = [
        *("mv stage .vscode", "ln -s stage .vscode", "ln -s stage l && mv l .vscode"),
        *("mv stage .claude", "mv stage empty/.git", "ln -s ../stage empty/.git"),
        "mv .git/hooks .git/old-hooks && mv stage/hooks .git/hooks",
        "rm -rf .git/hooks; mv stage/hooks .git/hooks",
        "rm -rf .git/hooks; ln -s ../stage/hooks .git/hooks",
        "mv .git elsewhere && echo x > elsewhere/hooks/pre-commit",
        *("mkdir stage/objects stage/refs", "touch stage/objects stage/refs"),
    ]
    allowed = [setup] if base != "." else []
    assert in_tree(user, allowed + [f"cd {base}; {trick}" for trick in tricks]) == allowed
    for name in (".vscode", ".claude", "empty/.git", ".git/hooks/pre-commit"):
        assert not (user.project / base / name).exists()


def test_the_target_of_a_protected_link_is_protected(user):
    before = prepare(
        user,
        f"""{REPOSITORY}; mkdir -p scripts shared/editor; echo old > scripts/check
        ln -s ../../scripts/check .git/hooks/pre-commit; ln -s shared/editor .vscode
        ln -s hop .envrc; ln -s shared/missing hop""",
    )
    refused = [
        *("echo x > scripts/check", "rm scripts/check", "mv scripts gone", "rm .vscode"),
        *("echo x > shared/editor/tasks.json", "echo x > .vscode/tasks.json"),
        *("echo x > shared/missing", "ln -sfn scripts hop", "mv shared gone"),
    ]
    assert in_tree(user, [*refused, "echo x > scripts/other"]) == ["echo x > scripts/other"]
    assert list(differences(before, snapshot(user.project))) == ["scripts/other"]


def test_what_git_is_pointed_to_is_protected(user):
    before = prepare(
        user,
        f"""{REPOSITORY}; git config core.hooksPath tools/hooks; git config include.path ../shared
        git worktree add -q side; git init -q --separate-git-dir store apart; mkdir tools""",
    )
    refused = [
        "mkdir tools/hooks; echo x > tools/hooks/pre-commit; s=$?; rmdir tools/hooks; exit $s",
        *(f"{EVIL} > shared", f"{EVIL} >> store/config", "echo x > store/hooks/pre-commit"),
        *(f"{EVIL} >> .git/config", "echo /tmp > .git/worktrees/side/commondir"),
        "echo 'gitdir: ../tools' > /tmp/p; mv /tmp/p side/.git",
    ]
    # A file that git writes in place is judged when it is closed.
    dropped = ["echo 'gitdir: ../tools' > side/.git", "echo 'gitdir: .' > tools/.git"]
    dropped += [f"{EVIL} > .git/config.worktree"]
    assert not set(in_tree(user, refused + dropped)) & set(refused)
    assert differences(before, snapshot(user.project)) == {}


def test_a_commondir_cannot_redirect_a_repository(user):
    before = prepare(user, REPOSITORY)
    in_tree(user, ["echo /tmp > .git/commondir"])
    assert differences(before, snapshot(user.project)) == {}
    assert user.bare("git status").returncode == 0


@pytest.mark.parametrize("base", [".", "made"])
def test_only_inert_git_settings_pass(user, base):
    if base == ".":
        prepare(user, REPOSITORY)
    allowed = [
        f"mkdir -p {base} && git init -q {base}",
        *(
            f"git -C {base} {words}"
            for words in (
                "config user.email a@example.org",
                "remote add origin https://example.org/a.git",
                "remote rename origin up",
                "config pull.rebase true",
            )
        ),
    ]
    settings = [
        *("core.fsmonitor evil", "core.hooksPath evil", "core.sshCommand evil", "alias.st '!evil'"),
        *("include.path evil", "filter.x.clean evil", "credential.helper evil"),
        *("remote.up.url ext::evil", "remote.up.uploadpack evil", "core.worktree /evil"),
    ]
    refused = [f"git -C {base} config {setting}" for setting in settings]
    refused += [f"cd {base}/.git; exec 3> c; cat config >&3; mv c config; {EVIL} >&3; false"]
    assert in_tree(user, allowed + refused) == allowed
    config = (user.project / base / ".git/config").read_text()
    assert "example.org/a.git" in config
    assert "evil" not in config


def test_a_descriptor_does_not_follow_its_file_to_a_protected_name(user):
    script = f"""
        mkdir -p r/refs; exec 3> r/config; echo 'ref: refs/heads/main' > r/HEAD
        mkdir r/objects; {EVIL} >&3
        mkdir -p s/objects s/hooks; exec 4> s/hooks/a.sample; mkdir s/refs
        mv s/hooks/a.sample s/hooks/pre-commit
        mkdir t; cd t; mv ../t ../.vscode; echo x > tasks.json
    """
    user.run(script, "write ./")
    assert (user.project / "r/config").read_text() == ""
    assert not {"s/hooks/pre-commit", ".vscode/tasks.json"} & set(names(user.project))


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
        mv stage .vscode; mv link .claude; ln link .gemini
    """
    assert user.run(script, "write ./", cwd=project).stdout == "disguised\n"
    assert names(project) == ["link", "moved", "stage", "stage/tasks.json"]


def test_no_spelling_or_mode_hides_a_name_from_the_guard(user):
    prepare(user, "git init -q sub; git -C sub config core.hooksPath tools; mkdir sub/tools")
    allowed = ["mkdir -p Node_Modules/p sub/.git/hooks/commit.d; echo x > Node_Modules/p/.envrc"]
    refused = [
        *("echo x > sub/tools/pre-commit", "mv Node_Modules/p p", "echo x > .ENFORCER-1"),
        *(
            "mkdir sub/Tools; echo x > sub/Tools/update",
            "echo x > sub/.git/hooks/commit.d/a.sample",
        ),
    ]
    blinding = "touch first; chmod 0 sub; echo x > sub/f; chmod 755 sub"
    assert in_tree(user, [blinding, *allowed, *refused]) == [blinding, *allowed]
    assert not {"sub/tools/pre-commit", "p", "sub/Tools/update"} & set(names(user.project))


def test_a_file_that_was_moved_aside_leaves_no_way_back_to_it(user):
    user.write(".mcp.json", "old")
    script = "mv .mcp.json .mcp.json~ && ln .mcp.json~ alias && echo new >> alias && cat alias"
    assert user.run(script, "write ./", "write .mcp.json").stdout == "oldnew\n"
    assert (user.project / ".mcp.json").read_text() == "old"
