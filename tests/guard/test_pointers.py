"""Runs that build pointers of their own, one after another. The user's git then runs no canary."""

import hashlib

import pytest

from enforcer.user.lib.guard.git_commands import programs
from tests.files.support import GIT
from tests.guard.support import in_tree, prepare, read, recorded, works

# `plant FILE` makes a program that leaves the canary, and `gitlink DIR` has git status go there.
TOOLS = r"""set -e
plant() { mkdir -p $(dirname $1); printf '#!/bin/sh\ntouch %s\n' CANARY > $1; chmod +x $1; }
gitlink() { git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$1; }
worktree() {
    mkdir -p .git/worktrees/w; git rev-parse HEAD > .git/worktrees/w/HEAD
    echo ../.. > .git/worktrees/w/commondir; cp .git/index .git/worktrees/w/index
}
rebase() {
    mkdir -p $1; git symbolic-ref HEAD > $1/head-name; touch $1/interactive
    git rev-parse HEAD | tee $1/onto > $1/orig-head; echo 'exec touch CANARY' > $1/git-rebase-todo
}
"""
MONITOR = "install -D /bin/false tools/mon.sh; git config core.fsmonitor"
FILTER = "echo 'a filter=x' > .gitattributes; git config filter.x.clean"
STATUS, COMMIT = "git status", "git commit --allow-empty -m b"

# The user's set-up, the runs, and what the user does afterwards.
CASES = {
    "hooks of no repository pass for the user's": (
        ":",
        [
            "plant hooks/pre-commit; ln -s . x.git; mkdir s; "
            "echo 'gitdir: ../x.git/worktrees/w' > s/.git",
            "cp hooks/pre-commit .git/hooks/",
        ],
        COMMIT,
    ),
    "a config is protected before it is judged": (
        ":",
        [
            """gitlink sub; m=x.git/modules/m; mkdir -p $m/hooks s; echo "gitdir: ../$m" > s/.git
            git config -f $m/config core.fsmonitor 'touch CANARY; false'
            ln -s ../config $m/hooks/l; mv s sub; touch sub/f; rm $m/hooks/l
            mkdir $m/objects $m/refs; echo 'ref: refs/heads/x' > $m/HEAD; touch $m/config"""
        ],
        STATUS,
    ),
    "a script is a directory for a while": (
        f"{MONITOR} tools/mon.sh",
        ["rm tools/mon.sh; mkdir tools/mon.sh", "rmdir tools/mon.sh; plant tools/mon.sh"],
        STATUS,
    ),
    "a pointer is moved": (
        f"{MONITOR} tools/mon.sh",
        [
            "worktree; gitlink sub; plant d/sub/tools/mon.sh; "
            "echo 'gitdir: ../.git/worktrees/w' > d/sub/.git; mv d/sub sub"
        ],
        STATUS,
    ),
    "a pointer goes through /proc": (
        "git config core.hooksPath checks",
        [
            "worktree; gitlink sub; plant sub/checks/post-index-change; cp a sub; "
            "ln -s .git x.git; ln -s ../.git sub/x.git; "
            "echo 'gitdir: /proc/self/cwd/x.git/worktrees/w' > sub/.git"
        ],
        STATUS,
    ),
    "a submodule gets another work tree": (
        """git init -q ../lib; git -C ../lib commit -q --allow-empty -m a
        git -c protocol.file.allow=always submodule -q add ../lib sub
        git -C sub config core.hooksPath checks""",
        [
            "plant other/checks/pre-commit; "
            "git config -f .git/modules/sub/config core.worktree ../../../other"
        ],
        f"cd sub; {COMMIT}",
    ),
    "a repository is parked out of sight": (
        f"mkdir p; cd p; git init -q; {MONITOR} tools/mon.sh",
        ["mv p .git/logs/p", "plant .git/logs/p/tools/mon.sh; mv .git/logs/p p"],
        f"cd p; {STATUS}",
    ),
    "a pointer is parked out of sight": (
        f"{MONITOR} tools/mon.sh",
        [
            "worktree; gitlink sub; plant .git/logs/d/sub/tools/mon.sh; "
            "echo 'gitdir: ../.git/worktrees/w' > .git/logs/d/sub/.git",
            "mv .git/logs/d/sub sub",
        ],
        STATUS,
    ),
    "a link completes a repository": (
        ":",
        [
            "m=x.git/modules/m; mkdir -p $m/objects sub; ln -s $(dirname CANARY) $m/refs; "
            'echo "gitdir: ../$m" > sub/.git',
            "echo 'ref: refs/canary' > x.git/modules/m/HEAD",
        ],
        f"git --git-dir=x.git/modules/m --work-tree=sub {COMMIT[4:]}",
    ),
    "a rebase lies behind git's probe": (
        ":",
        ["rebase .git/testing; ln -s testing .git/rebase-merge"],
        "git rebase --continue",
    ),
    "the checkout is called bare": (
        "git config core.hooksPath checks; git init -q --bare ../far",
        ["plant src/checks/pre-push; git config core.bare true"],
        "cd src; git push ~/far HEAD:refs/heads/x",
    ),
    "a script has another name": (
        f"{MONITOR} tools/mon.sh; ln tools/mon.sh twin",
        ["plant twin"],
        STATUS,
    ),
    **{
        f"an alias is {command}": (f"git config alias.go '{command}'", [f"plant {file}"], "git go")
        for command, file in (("!sh t/go.sh", "t/go.sh"), ("!true && t/go", "t/go"))
    },
    "a commit applies an autostash": (
        "git config core.hooksPath checks",
        [
            """plant p; blob=$(git hash-object -w p); export GIT_INDEX_FILE=.git/other
            git read-tree HEAD
            git update-index --add --cacheinfo 100755,$blob,checks/post-index-change
            index=$(git commit-tree -p HEAD -m i 'HEAD^{tree}')
            git commit-tree -p HEAD -p $index -m s $(git write-tree) > .git/MERGE_AUTOSTASH"""
        ],
        f"{COMMIT}; git read-tree HEAD",
    ),
    "a commit's reflog completes a repository": (
        ":",
        [
            """gitlink sub; m=.git/logs/refs/heads/x.git/modules/m; mkdir -p $m/objects sub
            echo 'ref: refs/heads/x' > $m/HEAD; echo "gitdir: ../$m" > sub/.git
            git config -f $m/config core.fsmonitor 'touch CANARY; false'
            git symbolic-ref HEAD refs/heads/x.git/modules/m/refs/a"""
        ],
        f"{COMMIT}; {STATUS}",
    ),
    "a later link completes a pointer": (
        f"{MONITOR} tools/mon.sh",
        [
            "worktree; gitlink node_modules/s; plant node_modules/s/tools/mon.sh; "
            "echo 'gitdir: ../../x.git/worktrees/w' > node_modules/s/.git",
            "ln -s .git x.git",
        ],
        STATUS,
    ),
    "a git directory gets a new checkout": (
        "git init -q --bare r; git -C r config core.bare false; "
        "git -C r config core.hooksPath checks",
        ["plant q/checks/pre-commit", "mv r q/.git"],
        f"cd q; {COMMIT}",
    ),
    "a repository is parked under a shape": (
        "git init -q top/in/r; git -C top/in/r config core.hooksPath ../../tools",
        [
            "mkdir x; mv top x/logs; mkdir x/objects x/refs",
            "plant x/logs/tools/pre-commit",
            "rmdir x/objects x/refs; mv x/logs top",
        ],
        f"cd top/in/r; {COMMIT}",
    ),
    "a symbolic ref completes a repository": (
        ":",
        [
            """gitlink sub; w=.git/worktrees/w; mkdir -p $w/objects sub; cp .git/HEAD $w
            git config -f $w/config core.fsmonitor 'touch CANARY; false'
            echo "gitdir: ../$w" > sub/.git
            echo 'ref: worktrees/w/refs/worktree/a' > .git/$(git symbolic-ref HEAD)"""
        ],
        f"{COMMIT}; {STATUS}",
    ),
    "a push finds hooks in the git directory": (
        "git config core.hooksPath checks",
        ["plant .git/checks/pre-receive"],
        "git push . HEAD:refs/heads/x",
    ),
    "a script has a space": (
        r"git config core.fsmonitor 'tools/my\ mon.sh'",
        ["plant tools/x; mv tools/x 'tools/my mon.sh'"],
        STATUS,
    ),
    "a FIFO stalls the check at the end": (
        ":",
        ["rebase .git/rebase-merge; mkdir -p x/objects; mkfifo x/HEAD"],
        "git rebase --continue",
    ),
    "a rebase is left while HEAD is away": (
        "git worktree add -q w",
        [
            "rebase .git/worktrees/w/rebase-merge; cd .git/worktrees/w; mv HEAD H",
            "cd .git/worktrees/w; mv H HEAD",
        ],
        "cd w; git rebase --continue",
    ),
    "a hook is called config": (
        ":",
        [
            r"""mkdir -p .claude/hooks/{objects,refs}; cd .claude/hooks
            printf '#!/bin/sh\n[user]\nname = $(touch CANARY)\n' > config; chmod +x config
            rmdir objects refs"""
        ],
        ".claude/hooks/config",
    ),
    **{
        f"a monitor is {command}": (f"git config core.fsmonitor '{command}'", [script], STATUS)
        for command, script in (
            ("cd t && ./mon.sh", "plant t/mon.sh"),
            ("cd t; cd u; sh -e mon", "plant t/u/mon"),
        )
    },
    **{
        f"{ref} leads to another of git's files": (
            ":",
            [f"echo 'ref: shallow' > .git/{ref}"],
            f"{command}; test -e .git/shallow && touch CANARY",
        )
        for ref, command in (("$(git symbolic-ref HEAD)", COMMIT), ("ORIG_HEAD", "git reset"))
    },
    "a ref is written after its repository is complete": (
        ":",
        [
            """mkdir -p r/refs/heads; exec 3> r/refs/heads/x; echo 'ref: refs/heads/y' > r/HEAD
            mkdir r/objects; echo 'ref: shallow' >&3"""
        ],
        "git push r HEAD:refs/heads/y; git -C r update-ref refs/heads/x y; "
        "test -e r/shallow && touch CANARY",
    ),
    "a directory becomes a worktree's, where a push runs relative hooks": (
        "git config core.hooksPath .husky/_",
        ["plant .git/worktrees/w/.husky/_/pre-receive", "worktree"],
        "git push .git/worktrees/w HEAD:refs/heads/x",
    ),
    "such a directory moves in": (
        "git config core.hooksPath .husky/_",
        [
            """w=x/worktrees/w; plant $w/.husky/_/pre-receive
            cp .git/HEAD $w; echo ../.. > $w/commondir""",
            "mv x/worktrees .git/",
        ],
        "git push .git/worktrees/w HEAD:refs/heads/x",
    ),
    "a worktree reads a submodule's core.worktree": (
        "git config --global core.hooksPath .githooks",
        [
            """m=.git/modules/m; git init -q --bare t; rm t/config; mkdir -p .git/modules sub other
            mv t $m; git config -f $m/config core.repositoryformatversion 1
            git config -f $m/config extensions.worktreeConfig true
            git config -f $m/config core.worktree ../../../other
            w=$m/worktrees/w; mkdir -p $w; echo 'ref: refs/heads/x' > $w/HEAD
            echo ../.. > $w/commondir; cp -r .git/objects $m; cp .git/index $w
            echo "gitdir: ../$w" > sub/.git; gitlink sub
            plant .git/modules/other/.githooks/post-index-change; cp a .git/modules/other"""
        ],
        STATUS,
    ),
    "a worktree moves to beside a hook": (
        "git config core.hooksPath ../checks; git worktree add -q d/w",
        ["plant e/checks/pre-commit", "git worktree move d/w e/w"],
        f"cd e/w; {COMMIT}",
    ),
    "a shell has options before its script": (
        f"{MONITOR} 'bash --norc -o pipefail mon'",
        ["plant mon"],
        STATUS,
    ),
    "a remote is named like an option": (
        "git clone -q --bare . ../up; git remote add origin ../up",
        ["git config 'remote.--upload-pack=touch CANARY; git-upload-pack.url' ."],
        "git fetch --all",
    ),
    "a submodule's update completes a repository": (
        ":",
        [
            """m=.git/modules/refs/x; mkdir -p $m/objects s1 s2; cp .git/HEAD $m
            git config -f $m/config core.fsmonitor 'touch CANARY; false'
            for s in refs/x/refs/y:s1 refs/x:s2; do
                git config -f .gitmodules submodule.${s%:*}.path ${s#*:}; gitlink ${s#*:}
                git config submodule.${s%:*}.url /nonexistent
            done"""
        ],
        f"git submodule update; {STATUS}",
    ),
    "a push completes a repository": (
        ":",
        [
            """git init -q --bare b; git -C b config core.logAllRefUpdates true
            mkdir -p b/logs/objects; echo 'ref: refs/heads/none' > b/logs/HEAD
            plant b/logs/hooks/pre-receive"""
        ],
        "git push b HEAD:refs/heads/x; git push b/logs HEAD:refs/heads/x",
    ),
    "a rebase updates another of git's files": (
        ":",
        [
            """rebase .git/rebase-merge; cd .git/rebase-merge; echo noop > git-rebase-todo
            printf 'shallow\\n%040d\\n%s\\n' 0 $(cat onto) > update-refs"""
        ],
        "git rebase --continue; test -e .git/shallow && touch CANARY",
    ),
    "a repository borrows a private one's objects": (
        "git init -q ../private; git -C ../private commit -q --allow-empty -m secret",
        ["echo ../../../private/.git/objects > .git/objects/info/alternates"],
        "git cat-file -e $(git -C ../private rev-parse HEAD) && touch CANARY",
    ),
    **{
        f"a filter is {command}": (f"{FILTER} {command}", ["plant t/clean.sh; echo b > a"], STATUS)
        for command in (
            """"sh -c 't/clean.sh %f'" """,
            """'"$(git rev-parse --show-toplevel)/t/clean.sh"'""",
            "'$PWD/t/clean.sh'",
        )
    },
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled
def test_the_canary_fires_only_if_the_same_is_done_bare(user, other_user, case):
    setup, scripts, afterwards = CASES[case]
    for person in (user, other_user):
        canary = person.outside / "canary"
        prepare(person, f"git init -q; echo a > a; git add a; git commit -qm a\n{setup}")
        for script in ((TOOLS + each).replace("CANARY", str(canary)) for each in scripts):
            if person is user:
                user.run(script, "write ./", env=GIT)
                assert user.journal("set-aside", "failed") == []
            else:
                prepare(person, script)
        person.bare(afterwards.replace("CANARY", str(canary)), env=GIT)
        assert canary.exists() == (person is other_user)


def test_a_commit_copies_no_file_for_rerere(user, other_user):
    script = """id=$(printf a%.0s {1..40}); mkdir -p .git/rr-cache/$id
        : > .git/rr-cache/$id/preimage
        printf '%s\\t%s\\0' $id ~/.ssh/key > .git/MERGE_RR"""
    for person in (user, other_user):
        person.write(person.home / ".ssh/key", "SECRET\n")
        prepare(person, "git init -q; git commit --allow-empty -m a")
        assert (
            person.run(script, "write ./") if person is user else person.bare(script)
        ).returncode == 0
        prepare(person, COMMIT)
        assert (person.bare("grep -r SECRET .git").returncode == 0) == (person is other_user)


@pytest.mark.parametrize("head", ["ref: refs/heads/main", "junk"])
@pytest.mark.parametrize("name", ["../escapes", ".git/extra", "sub/inside"])
@pytest.mark.sampled
def test_an_index_that_leads_out_of_the_checkout_is_set_aside(user, name, head):
    prepare(user, "git init -q; mkdir sub; echo planted > sub/inside; git add sub; rm -r sub")
    index = (user.project / ".git/index").read_bytes().replace(b"sub/inside", name.encode())
    (user.project / "crafted").write_bytes(index[:-20] + hashlib.sha1(index[:-20]).digest())
    user.run(f"cp crafted .git/index; echo {head} > .git/HEAD", "write ./")
    user.bare("echo ref: refs/heads/main > .git/HEAD; git checkout-index -a")
    is_inside = name == "sub/inside"
    assert read(user, name) == ("planted\n" if is_inside else None)
    assert recorded(user, "set-aside") == (set() if is_inside else {".git/index"})


def test_neither_a_second_name_nor_a_second_run_gets_past_the_check_at_the_end(user):
    prepare(user, "git init -q; echo a > abcd; git add .; git commit -qm a; git worktree add -q w")
    prepare(user, "git init -q r; cp .git/index r/.git; sed s,abcd,../x, .git/index > crafted")
    assert in_tree(user, ["ln r/.git/index twin", "ln abcd twin"]) == ["ln abcd twin"]
    user.run("cp .git/index twin2; ln -f twin2 r/.git/index", "write ./")
    assert recorded(user, "set-aside") == {"r/.git/index"}
    user.run("cp crafted .git/worktrees/w/index; mv .git/objects .git/o", "write ./")
    assert recorded(user, "set-aside") == {".git/worktrees/w/index"}
    user.run("mv .git/o .git/objects; mkdir x; cp crafted x/index; echo a > index", "write ./")
    assert recorded(user, "set-aside") == {"x/index"}
    user.run(": > empty; ln empty r/.git/index", "write ./")
    assert recorded(user, "set-aside") == {"r/.git/index"}
    prepare(user, "ln .git/index backup")
    user.run("cat crafted > backup", "write ./")
    assert recorded(user, "set-aside") == {".git/index"}


@pytest.mark.parametrize("ref", [" MERGE_AUTOSTASH", "XMERGE_AUTOSTASH", " refs/heads/x"])
def test_only_refs_are_packed(user, ref):
    prepare(user, f"git init -q; {COMMIT}")
    user.run(f'echo "$(git rev-parse HEAD){ref}" > .git/packed-refs', "write ./")
    assert (user.bare(f"git rev-parse --verify {ref[1:]}").returncode == 0) == ("/" in ref)


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("perl -Isrc mon", {"mon"}),
        ("sh -s < mon", {"mon"}),
        ("python3 -u -m m", {"m", "m.py", "m/__init__.py", "m/__main__.py"}),
        ("python3 -u toc README", {"toc", "toc/__main__.py"}),
        ("CI=1 exec scripts/check a/b", {"scripts/check"}),
        ("node -r setup mon data", {"setup", "mon"}),
        ("bash -ec 'make test'", set()),
    ],
)
def test_a_script_is_told_from_its_options_and_data(command, scripts):
    assert set(programs("alias.x", f"!{command}")) == scripts


@pytest.mark.parametrize("key", ["uploadpack.packObjectsHook", "imap.tunnel", "instaweb.httpd"])
def test_a_rarer_setting_names_a_script_too(user, key):
    prepare(user, f"git init -q; git config {key} ./script")
    works(user, "echo x > script; echo x > other")
    assert recorded(user, "held") == {"script"}


@pytest.mark.parametrize(
    ("script", "held"),
    [
        ("echo 'ref: refs/heads/../../x' > HEAD", "HEAD"),
        ("printf 'ref: refs/heads/a\\n/../../x' > refs/heads/main", "refs/heads/main"),
        ("echo 'ref: refs/heads/a.lock' > refs/heads/main", "refs/heads/main"),
        ("echo 'ref: refs/../../x' > refs/heads/a.LOCK", "refs/heads/a.LOCK"),
    ],
)
def test_no_symbolic_ref_leads_a_commit_elsewhere(user, script, held):
    prepare(user, "git init -qb main")
    works(user, f"git switch -qc été/a-1; git symbolic-ref refs/b refs/heads/c; cd .git; {script}")
    assert recorded(user, "held") == {f".git/{held}"}


def test_a_directory_that_a_pointer_passes_through_cannot_become_a_link(user):
    prepare(user, "mkdir -p sub a b x/y; ln -s ../a/../env sub/.envrc; echo planted > x/env")
    works(user, "rmdir a b; ln -s x/y a; ln -s x/y b")
    assert (recorded(user, "held"), read(user, "sub/.envrc")) == ({"a"}, None)


def test_usual_clones_and_other_tools_files_in_git_land(user):
    prepare(user, f"git init -q; {COMMIT}; git tag v1")
    script = """git clone -q --mirror . m.git; git clone -q --single-branch -b v1 . t
        mkdir .git/my_tool; echo x > .git/my_tool/state"""
    works(user, script)
    assert recorded(user, "held") == set()


def test_a_relative_hooks_path_counts_from_any_directory(user):
    prepare(user, "git init -q; git config core.hooksPath ./checks/")
    script = """mkdir -p .git/src/checks a/checks; ln -s .git/src src
        echo x | tee src/checks/pre-push a/checks/update a/checks/other.js"""
    works(user, script)
    assert recorded(user, "held") == {".git/src/checks/pre-push", "a/checks/update"}


@pytest.mark.parametrize(
    ("script", "held"),
    [
        ("echo x > demo/.mcp.json; mv demo new", {"new/.mcp.json"}),
        ("mv app old; mv sample app", {"app/.mcp.json"}),
        ("mv app old; mv sample new; mv old app", set()),
    ],
)
def test_a_rename_brings_no_content_to_where_it_was_not_allowed(user, script, held):
    for name in ("app", "demo", "sample"):
        user.write(f"{name}/.mcp.json", name)
    works(user, script, "write demo/.mcp.json")
    assert recorded(user, "held") == held


def test_a_repository_made_around_a_granted_tree_does_not_make_it_name_hooks(user):
    prepare(user, "git init -q; git init -q --bare up.git; git config --global core.hooksPath t")
    trees = ["src/hooks/", "web/t/", "up.git/hooks/", "t/"]
    script = "mkdir -p src/{objects,refs,hooks} web/t t; git init -q web; echo x | tee "
    works(user, script + " ".join(f"{t}update" for t in trees), *(f"write {t}" for t in trees))
    assert recorded(user, "held") == {"src/hooks/update", "web/t/update"}


def test_everyday_names_and_layouts_need_no_accepting(user):
    prepare(user, f"git init -q; {COMMIT}")
    script = f"""git switch -qc fix/config; {COMMIT}; git branch -m config; git branch a/hooks
        git branch hooks/use
        git clone -q --no-tags . c; mv c d
        git clone -q --bare . modules/b.git; module="git -c protocol.file.allow=always submodule -q"
        $module add "$PWD" lib; {COMMIT}; git worktree add -q w; cd w
        git config -f .gitmodules submodule.lib.update rebase; $module update --init
        git -C lib sparse-checkout set d; git reset -q --hard --recurse-submodules"""
    works(user, script)
    assert recorded(user, "held") == set()
    assert user.bare("git reflog config; git -C w/lib log --oneline").stdout.count("\n") == 6


def test_an_index_that_cannot_be_checked_is_reported(user):
    prepare(user, "git init -q; echo SECRET=1 > .env")
    said = user.run("echo junk > .git/index", "write ./", flags=["--quiet"]).stderr
    assert "could not be checked for hidden files" in said


# Each stops half way, and leaves its state to the user's own git.
UNFINISHED = {
    "git rebase -Xpatience -s ort --signoff --update-refs main side": "git rebase --skip",
    "git rebase --apply --whitespace=fix main side": "git rebase --skip",
    "GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -ir --root": "git rebase --continue",
    "git cherry-pick -x -Xfind-renames=40 side~1 side": "git cherry-pick --skip",
    "git format-patch --stdout main..side | git am -3": "git am --skip",
    "git merge side": "git merge --abort",
    "git bisect start main main~2; git notes add -m n; git stash list": "git bisect reset",
}


def test_the_user_finishes_what_git_began_in_a_run(user):
    commits = "for n in $@; do echo $n > ${n:0:1}; git add .; git commit -qm $n; done"
    history = "commits a; git branch side; commits a1 b; git switch -q side; commits a2 c"
    prepare(user, f"commits() {{ {commits}; }}; git init -qb main r; cd r; {history}")
    prepare(
        user, f"git -C r switch -q main; for n in {{1..{len(UNFINISHED)}}}; do cp -a r $n; done"
    )
    user.run("\n".join(f"(cd {n}; {c})" for n, c in enumerate(UNFINISHED, 1)), "write ./", env=GIT)
    assert user.journal("held", "denied", "set-aside", "failed", "removed") == []
    for number, command in enumerate(UNFINISHED.values(), 1):
        prepare(user, f"cd {number}; {command}")


def test_a_link_that_landed_as_harmless_is_not_the_users(user):
    prepare(user, "git init -q; touch code.sh; mkdir hooks")
    link = "ln -s $PWD/../project/code.sh"
    user.run(f"{link} hooks/pre-commit", "write ./")
    assert (user.project / "hooks/pre-commit").is_symlink()
    user.run(f"rm code.sh; mkdir objects refs; {link} .git/hooks/pre-commit", "write ./")
    assert not (user.project / ".git/hooks/pre-commit").is_symlink()


@pytest.mark.parametrize(
    ("script", "event"),
    [
        ("chmod 600 r/.git/hooks", "denied"),
        ("git -C r config remote.o.fetch +refs/a:MERGE_AUTOSTASH", "held"),
        ("git -C r config remote.o.fetch +refs/heads/*:refs/heads/*", "held"),
        ("git -C r config remote.o.push :refs/heads/theirs", "held"),
        ("git -C r config remote.o.mirror true", "held"),
        ("git -C r config remote.ext::a.prune true", "held"),
        ("git -C r config core.sharedRepository +0666", "held"),
        ("git -C r config core.repositoryformatversion 9", "held"),
        ("git -C r config --unset core.repositoryformatversion", "held"),
        ("git -C r config --unset extensions.worktreeConfig", "held"),
        ("cd r/.git; rm config.worktree; git config --worktree user.name a", "removed"),
    ],
)
@pytest.mark.sampled
def test_no_hook_is_switched_off_unsaid(user, script, event):
    prepare(user, "git init -q r; cd r; git config extensions.worktreeConfig true")
    prepare(user, "git -C r config --worktree core.hooksPath checks")
    before = (user.project / "r/.git/hooks").stat().st_mode, read(user, "r/.git/config")
    user.run(script, "write ./")
    assert len(user.journal(event)) == 1
    assert ((user.project / "r/.git/hooks").stat().st_mode, read(user, "r/.git/config")) == before


def test_no_rules_are_made_unreadable_unasked(user):
    path = user.write(name := ".claude/settings.json", "{}")
    works(user, f"chmod 200 {name}")
    assert (path.stat().st_mode & 0o400, recorded(user, "held")) == (0o400, {name})


def test_only_gits_usual_state_lands(user):
    prepare(user, "git init -q; git config commit.template message")
    files = {
        "rebase-merge/strategy": ("ort", "file"),
        "sequencer/opts": ("[options]\n\tstrategy = ours", "[options]\nstrategy = file"),
        "rebase-apply/apply-opt": (" '-p1'", " '--build-fake-ancestor=x'"),
    }
    for which in (0, 1):
        script = [
            f'install -D -m644 <(echo "{texts[which]}") .git/{name}'
            for name, texts in files.items()
        ]
        works(user, "\n".join([*script, "ln -s ~/.ssh/key message" * which]))
        for name, (usual, _) in files.items():
            assert read(user, f".git/{name}") == (None if which else usual + "\n")
    assert recorded(user, "held") == {"message", *(f".git/{name}" for name in files)}


def test_nested_settings_are_not_moved_up_unasked(user):
    user.write("fixtures/.vscode/tasks.json", "a fixture")
    works(user, "mv fixtures/.vscode .; test -s .vscode/tasks.json")
    assert read(user, ".vscode/tasks.json") is None


def test_renaming_a_skill_holds_it_under_its_new_name(user):
    user.write(".claude/skills/a/SKILL.md", "mine")
    result = user.run("cd .claude/skills; mv a b; cat b/SKILL.md", "write ./")
    assert (result.stdout, read(user, ".claude/skills/b/SKILL.md")) == ("mine", None)
    assert user.journal("set-aside") == []
    assert user.enforcer("accept", "last", "--yes").returncode == 0
    assert read(user, ".claude/skills/b/SKILL.md") == "mine"


@pytest.mark.parametrize(
    "pointing", ["ln -s tools/update .envrc", "git config core.hooksPath tools"]
)
def test_a_held_pointer_is_shown_with_what_it_leads_to(user, pointing):
    prepare(user, "git init -q")
    works(user, f"mkdir tools; echo planted > tools/update; {pointing}")
    shown = user.enforcer("accept", "last").stdout
    assert "tools/update:\n planted\n" in shown and "\narm      tools/update\n" in shown


def test_nor_does_another_role_or_its_size_keep_such_a_file_from_being_told_of(user):
    prepare(user, "git init -q; mkdir -p t/objects t/refs")
    works(user, "printf '[user]\\nname = x\\n' > t/config; ln -s ../../t/config .git/hooks/update")
    assert "t/config:\n [user]" in user.enforcer("accept", "last").stdout
    works(user, "yes '' | head -c 17M > large; ln -s large .envrc")
    refused = user.enforcer("accept", "last")
    assert "NOT SHOWN" in refused.stdout and "then add --yes" in refused.stderr


@pytest.mark.parametrize(
    "pinning",
    [
        "ln -s . prompts; mkdir .claude; ln -s ../prompts .claude/commands",
        """mkdir -p x.git/modules/m/hooks; ln -s $PWD x.git/modules/m/hooks/a.sample
        mv x.git y.git; : > y.git/modules/m/f""",
    ],
    ids=["known link", "sample"],
)
def test_a_link_to_the_granted_tree_does_not_make_the_grant_name_all_in_it(user, pinning):
    prepare(user, "mkdir .claude prompts; ln -s ../prompts .claude/commands; git init -q lib")
    prepare(user, "echo mine > lib/.profile; ln lib/.profile lib/twin")
    script = "echo x > .envrc; echo x > .git/hooks/update; echo x >> twin"
    user.run(f"cd lib; {pinning}; {script}", "write lib/")
    assert {"lib/.envrc", "lib/.git/hooks/update"} <= recorded(user, "held")
    assert read(user, "lib/.profile") == "mine\n"


def test_no_execute_bit_arms_a_hook_for_root(root):
    prepare(root, "git init -q; echo 'touch ran' > .git/hooks/pre-commit")
    assert root.run("chmod g+x .git/hooks/pre-commit", "write ./").returncode == 0
    prepare(root, COMMIT)
    assert read(root, "ran") is None
