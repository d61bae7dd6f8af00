"""The user's git settings, as the real git finds them in a run."""

import pytest

from tests.git_setup.support import TOKEN, bare, script, settings

EVERY_FILE = "cat $(find ~ /run/enforcer/git /etc/gitconfig -type f) 2> /dev/null; env"


@pytest.mark.both_modes
def test_hooks_filters_drivers_and_aliases_give_what_they_give_bare(user):
    home = user.home
    script(user, home / "company/scan", "! git diff --cached | grep -q SECRET")
    script(user, home / "dotfiles/scan", '~/company/scan && "$(dirname "$0")/../company/more"')
    script(user, home / "company/more", "true")
    (user.mkdir(home / "my hooks") / "pre-commit").symlink_to("../dotfiles/scan")
    script(user, home / "tools/upper", "tr a-z A-Z")
    script(user, home / "tools/merge", 'echo merged > "$1"')
    user.write(home / "templates/description", "from the template\n")
    user.write(home / "message", "From the template\n")
    user.write(home / "xdg/git/attributes", "*.up filter=upper\n*.m merge=mine diff=upper\n")
    user.write(home / "xdg/git/ignore", "*.log\n")
    user.write(home / "xdg/git/config", '[alias]\nhi = "!echo \\"Zoë \\\\ #1;\\""\n')
    settings(
        user,
        """[core]\nhooksPath = ~/my hooks\neditor = sed -i s/From/After/
        [filter "upper"]\nclean = ~/tools/upper
        [merge "mine"]\ndriver = $HOME/tools/merge %A
        [diff "upper"]\ntextconv = ~/tools/upper <
        [init]\ntemplateDir = ~/templates
        [commit]\ntemplate = ~/message\n""",
    )
    work = """git init -q; cat .git/description; git hi; git given
        echo a | tee a.up a.log a.m; git add -A; git commit -q; git log --format=%s; git ls-files
        rm a.up; git checkout -q a.up; cat a.up
        git switch -qc other; echo b > a.m; git diff | tail -1; git commit -qam b
        git switch -q main; echo c > a.m; git commit -qam c; git merge -q other -m m; cat a.m
        echo SECRET > key; git add key; git commit -qm key || echo rejected"""
    env = {"XDG_CONFIG_HOME": f"{home}/xdg", "GIT_CONFIG_COUNT": "1"}
    env |= {"GIT_CONFIG_KEY_0": "alias.given", "GIT_CONFIG_VALUE_0": "!echo by a variable"}
    expected = bare(user, work, env=env, cwd=user.outside)
    assert expected.endswith("a.m\na.up\nA\n+B\nAuto-merging a.m\nmerged\nrejected\n")
    ran = user.run(work, "write ./", env=env)
    assert ran.stdout == expected, ran.stderr
    assert "git in this run" not in ran.stderr


def test_each_kind_of_conditional_include_is_decided_in_the_run(user):
    (user.home / "link").symlink_to(user.project)
    conditions = {
        "home": "gitdir:~/project/",
        "near": "gitdir/i:./PROJECT/",
        "linked": "gitdir:~/link/",
        "elsewhere": "gitdir:/tmp/other/",
        "branch": "onbranch:fix/",
        "remote": "hasconfig:remote.*.url:https://git.example/**",
    }
    for name in conditions:
        user.write(user.home / f"parts/{name}", f"[seen]\nby = {name}\n")
    settings(user, "".join(f'[includeIf "{c}"]\npath = parts/{n}\n' for n, c in conditions.items()))
    bare(user, "git init -q")
    work = """seen() { echo $(git config --get-all seen.by); }; seen
        git init -q -b fix/a /tmp/other; cd /tmp/other; seen
        git remote add origin https://git.example/a; seen"""
    ran = user.run(work, env={"PWD": f"{user.home}/link"})
    assert ran.stdout == "home near linked\nelsewhere branch\nelsewhere branch remote\n"


def test_no_credential_comes_along_and_what_needed_one_fails(user):
    helper = script(user, user.home / "login", "echo password=horse")
    user.write(user.home / "token", "horse", 0o755)
    user.write(user.home / "private", "[github]\ntoken = horse\n")
    system = user.write(user.outside / "system", "[http]\nextraHeader = horse\n[seen]\nby = system")
    settings(
        user,
        f"""[include]\npath = private
        [credential]\nhelper = {helper}
        [url "https://me:horse@git.example/"]\ninsteadOf = short:
        [alias]\npr = !echo {TOKEN}\nread = !cat ~/token
        [filter "crypt"]\nclean = openssl enc -aes-256-ecb -k horse\n""",
    )
    bare(user, "git init -q; echo '*.key filter=crypt' > .gitattributes; echo plain > a.key")
    work = f"""{EVERY_FILE}; git read; git pr; git add a.key || echo refused
        git ls-remote --get-url short:a; git config seen.by"""
    env = {"GIT_CONFIG_SYSTEM": str(system), "GIT_CONFIG_PARAMETERS": "'http.extraheader=horse'"}
    ran = user.run(work, "write ./", env=env, errors="replace")
    assert ran.stdout.endswith("refused\nhttps://git.example/a\nsystem\n")
    assert "horse" not in ran.stdout + ran.stderr
    assert TOKEN not in ran.stdout + ran.stderr
    assert "lacks 'filter.crypt.clean'" in ran.stderr
    assert "this git setting may hold a token" in ran.stderr

    ran = user.run("git pr; git config github.token", "read ~/.gitconfig")
    assert ran.stdout == f"{TOKEN}\n"


def test_a_repository_chooses_nothing_that_is_shown_and_the_launch_says_what_to_add(user):
    settings(user, "")
    script(user, user.home / "hooks/pre-commit", "echo scanned; exit 1")
    script(user, user.home / "upper", "tr a-z A-Z")
    user.write(user.home / ".ssh/id", "[seen]\nby = secret\n")
    bare(
        user,
        """git init -q; ln -s ~/hooks/pre-commit .git/hooks; echo '* filter=up' > .gitattributes
        git config filter.up.clean ~/upper; git config include.path ~/.ssh/id; echo a > a""",
    )
    work = "git config seen.by; git add a && git cat-file blob :a && git commit -qm a 2>&1"
    ran = user.run(work, "write ./")
    assert (ran.stdout, bare(user, "git ls-files")) == ("", "")
    assert f"'{user.home}/.ssh/id'; it is hidden" in ran.stderr
    grants = ["read ~/hooks/pre-commit", "read ~/upper"]
    assert all(f"--grant '{each}'" in ran.stderr for each in grants), ran.stderr
    assert user.run(work, "write ./", *grants).stdout == "A\nscanned\n"


@pytest.mark.both_modes
def test_no_commit_is_made_without_a_hook_or_the_settings_that_sign(user):
    script(user, user.home / ".ssh/hooks/pre-commit", "true")
    script(user, user.home / "scan", "true")
    user.write(user.home / "signing", "[commit]\ngpgsign = false\n")
    settings(user, "[core]\nhooksPath = ~/.ssh/hooks\n")
    script(user, "own/pre-commit", "[ ! -x ~/scan ] || ~/scan")
    script(user, "own/post-commit", "echo from $(basename $(dirname $0))")
    bare(
        user,
        """git init -q; git config core.hooksPath own; git config include.path ~/signing
        git remote add origin https://me:horse@git.example/a""",
    )
    commit = "git commit -q --allow-empty -m m 2>&1"
    elsewhere = f"git init -q /tmp/a; cd /tmp/a; {commit}; git rev-list --all"
    ran = user.run(f"{commit}; {commit} --no-verify; {elsewhere}", "write ./")
    advice = ["--grant 'read ~/scan'", "--grant 'read ~/signing'", "it is hidden"]
    for line, each in zip(ran.stdout.splitlines(), advice, strict=True):
        assert line.endswith(each)
    assert bare(user, "git rev-list --all") == ""
    assert "can read a login in" in ran.stderr
    assert user.run(commit, "write ./", "read ~/scan", "read ~/signing").stdout == "from own\n"


def test_a_run_cannot_quietly_change_how_the_user_commits(user):
    settings(user, "")
    bare(user, "git init -q")
    env = {"GIT_CONFIG_PARAMETERS": "'core.hooksPath=tools' 'core.fsmonitor=sh watch.sh'"}
    flagged = [".lefthook-local.yml", ".config/lefthook.toml", ".git/info/attributes"]
    work = f"""git config commit.gpgsign false; mkdir tools .config
        echo true | tee tools/pre-commit tools/other watch.sh {" ".join(flagged)}"""
    ran = user.run(work, "write ./", env=env)
    assert "gpgsign" not in (user.project / ".git/config").read_text()
    assert bare(user, "ls . tools") == ".:\ntools\n\ntools:\nother\n"
    assert all(f"'{name}'" in ran.stderr for name in flagged), ran.stderr


def test_settings_that_a_run_left_show_nothing_until_they_are_trusted(user):
    user.write(user.home / "diary/page", "secret")
    settings(user, f"[include]\npath = {user.write(user.outside / 'more')}\n")
    plant = f"printf '[core]\\nhooksPath = ~/diary' > {user.outside}/more"
    assert user.run(plant, f"write {user.outside}/more").returncode == 0
    ran = user.run("cat ~/diary/page")
    assert ran.stdout == ""
    assert "lacks the hooks in" in ran.stderr
    assert f"enforcer trust {user.outside}/more" in ran.stderr
    user.enforcer("trust", user.outside / "more")
    assert user.run("cat ~/diary/page").stdout == "secret"


def test_a_git_in_the_project_brings_no_system_settings(user):
    user.write(user.home / "diary/page", "secret")
    user.write("etc/gitconfig", "[core]\nhooksPath = ~/diary\n")
    script(user, "bin/git", "")
    env = {"PATH": f"{user.project}/bin:{user.environment['PATH']}"}
    assert user.run("cat ~/diary/page", env=env).stdout == ""


@pytest.mark.parametrize("grant", ["read ~/", "write ~/"])
def test_the_settings_apply_with_the_home_shown_and_in_a_delegate_without_it(user, grant):
    settings(user, "")
    work = (
        "git config user.name; enforcer delegate -- env -u GIT_CONFIG_GLOBAL git config user.name"
    )
    assert user.run(work, grant).stdout == "T\nT\n"


def test_a_run_cannot_point_the_hosts_lfs_at_a_program_or_a_server(user):
    settings(user, "")
    bare(user, "git init -q")
    before = (user.project / ".git/config").read_text()
    work = """git config lfs.standalonetransferagent x; git config lfs.customtransfer.x.path ./x
        git config -f .lfsconfig lfs.url https://other.example; mkdir -p .git/lfs/objects
        ln -s ../hooks .git/lfs/tmp; echo data > .git/lfs/objects/a"""
    user.run(work, "write ./")
    assert (user.project / ".git/config").read_text() == before
    assert bare(user, "ls -A . .git/lfs/*") == ".:\n.git\n\n.git/lfs/objects:\na\n"
