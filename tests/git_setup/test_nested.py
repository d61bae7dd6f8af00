"""The filters and hooks of repositories inside the project."""

import re

from tests.git_setup.support import bare, script, settings


def test_a_nested_repository_does_not_silently_lose_its_filter_or_hook(user):
    settings(user, "")
    script(user, user.home / "tools/upper", "tr a-z A-Z")
    script(user, user.home / "tools/hooks/pre-commit", "true")
    bare(
        user,
        """git init -q; git init -q ~/origin; git -C ~/origin commit -q --allow-empty -m first
        git -c protocol.file.allow=always submodule -q add ~/origin libs/module
        git init -q near; git init -q far/down; git -C near config core.hooksPath ~/tools/hooks
        git -C far/down config core.hooksPath ~/tools/hooks; ln -s loop loop
        for each in near libs/module far/down; do
            git -C $each config filter.${each#*/}.clean ~/tools/upper
            echo "*.up filter=${each#*/}" > $each/.gitattributes; echo a > $each/a.up
        done""",
    )
    work = """for each in near libs/module; do git -C $each add a.up; git -C $each show :a.up; done
        git -C near commit -q --allow-empty -m second && echo committed"""

    ran = user.run(f"{work}; cd far/down; git add a.up; git commit -qm a", "write ./")
    assert ran.stdout == ""
    assert "--grant 'read ~/tools/upper'" in ran.stderr
    assert "--grant 'read ~/tools/hooks/'" in ran.stderr
    assert "if the run lacked the filter 'down', git left files unfiltered" in ran.stderr
    assert "'far/down': if the run could not read the hook" in ran.stderr

    ran = user.run(work, "write ./", "read ~/tools/")
    assert ran.stdout == "A\nA\ncommitted\n"
    assert "filter" not in ran.stderr


def test_hooks_are_checked_however_a_nested_checkout_finds_its_settings(user):
    settings(user, "")
    script(user, user.home / "tools/hooks/pre-commit", "true")
    script(user, user.project / "own/pre-commit", "echo top")
    bare(user, "git init -q; git init -q origin; git -C origin commit -q --allow-empty -m first")
    user.run("git -c protocol.file.allow=always submodule -q add ./origin by-run", "write ./")
    bare(
        user,
        """git add own; git commit -qm first; git worktree add -q inner
        echo echo inner >> inner/own/pre-commit
        git config core.hooksPath own; ln -s ~/tools/hooks/pre-commit own/pre-push
        git clone -q --bare origin bare.git; git -C bare.git worktree add -q ../of-bare
        git -C origin config extensions.worktreeConfig true
        git -C origin config --worktree core.hooksPath ~/tools/hooks
        for each in by-run bare.git; do git -C $each config core.hooksPath ~/tools/hooks; done""",
    )
    work = """for each in by-run of-bare origin inner; do
        git -C $each commit -q --allow-empty -m next && echo $each; done"""

    ran = user.run(work, "write ./")
    assert ran.stdout == "inner\n"
    assert "top\ninner\n" in ran.stderr
    assert user.run(work, "write ./", "read ~/tools/").stdout == "by-run\nof-bare\norigin\ninner\n"


def test_a_checkout_that_the_launch_could_not_see_does_not_count_as_checked(user):
    settings(user, "")
    script(user, user.home / "tools/check", "true")
    bare(
        user,
        """git init -q
        for each in open shut hookless far/moved; do
            git init -q $each; ln -s ~/tools/check $each/.git/hooks/pre-commit
        done; chmod 0 shut/.git hookless/.git/hooks""",
    )
    work = """chmod 700 shut/.git hookless/.git/hooks; mv far/moved .
        for each in open shut hookless moved; do
            git -C $each commit -q --allow-empty -m first && echo $each
        done"""

    ran = user.run(work, "write ./")
    warned = re.findall(r"'(\w+)': if the run could not read the hook", ran.stderr)
    assert sorted(warned) == sorted(ran.stdout.split()) == ["hookless", "moved", "shut"]
    closed = re.findall(r"behind '.*/project/(.*)' were not checked", ran.stderr)
    assert closed == ["hookless/.git/hooks", "shut/.git"]

    bare(user, "chmod 0 .git/hooks")
    assert "project/.git/hooks' were not checked" in user.run("true").stderr
