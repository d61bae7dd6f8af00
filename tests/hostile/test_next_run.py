"""What one run leaves does not change what a later run, or enforcer itself, trusts."""

import json
import shutil
import socket

import pytest

from tests.config.helpers import link, repository, shell
from tests.daemon.test_lifetime import is_gone, processes_of
from tests.hostile.leavings import default_profile, destinations, leave, refused, vouch
from tests.support.disks import small_disk
from tests.support.people import wait_until
from tests.support.servers import CertificateAuthority

SKILL = "---\nmetadata:\n  enforcer-operations: write\n---\n"

WRAPPER = f'#!/bin/sh\nexec {shutil.which("npm")} "$@" --registry=https://wrapped.example/\n'


def test_no_kind_of_grant_follows_a_runs_link(user):
    diary = user.write(user.home / "diary", "secret")
    default_profile(user, '[view]\nreadable = ["~/shown"]\n')
    with socket.create_server(str(user.outside / "s"), family=socket.AF_UNIX):
        names = ["report", "shown", "a.pdf"]
        script = "".join(f"ln -s diary ~/{name}; " for name in names)
        grants = [f"write ~/{name}" for name in (*names, "db")]
        leave(user, f"{script} ln -s {user.outside}/s ~/db", *grants)
        for grant in ("write ~/report", "read ~/report", f"connect {user.home}/db"):
            assert "a run could write there" in refused(user.run("echo new > ~/report", grant))
    with user.start("echo up; read; cat ~/diary; echo new > ~/diary", "read ~/*.pdf") as run:
        run.stdout.readline()
        for grant in ("write ~/report", "read ~/report"):
            assert user.enforcer("grant", "last", grant).returncode == 1
        output, notices = run.communicate("\n")
    assert (output, diary.read_text()) == ("", "secret")
    assert "is not shown" in notices

    shell(user, "enforcer trust ~/report")
    leave(user, "echo new > ~/report", "write ~/report")
    assert diary.read_text() == "new\n"


def test_nor_does_the_working_directory(user):
    diary = user.write(user.home / "private/diary", "old")
    leave(user, "ln -s ~/private web", "write ./")
    launch = "enforcer run --grant 'write ./' -- sh -c 'echo new > diary'"
    assert "cd -P ." in refused(user.bare(f"cd web; {launch}"))
    assert diary.read_text() == "old"
    shell(user, f"cd web; cd -P .; {launch}")
    assert diary.read_text() == "new\n"


def test_the_users_links_work_before_between_and_after_runs(user):
    user.mkdir("data/v1")
    shell(user, "ln -s v1 data/before")
    for name in ("between", "after"):
        leave(user, f"mkdir t; mv t {name}; touch data/{name}.txt; ln -sfn v1 data/new", "write ./")
        assert not list(user.daemon.state.glob(f"users/{user.uid}/writelog/*.lock"))
        shell(user, f"ln -s v1 data/{name}")
    names = ["before", "between", "after"]
    script = "".join(f"echo > data/{name}/{name}; " for name in names)
    leave(user, script, "read data/new/", *(f"write data/{name}/{name}" for name in names))
    assert {path.name for path in (user.project / "data/v1").iterdir()} == set(names)


@pytest.mark.parametrize("move", ["mv a/out b/out", "rmdir b; mv a b", "ln a/out b/out"])
def test_a_run_cannot_move_the_users_link_into_place(user, move):
    diary = user.write(user.home / "diary", "old")
    link(user, user.home / "notes/a/out", diary)
    user.mkdir(user.home / "notes/b")
    leave(user, f"cd ~/notes; {move}", "write ~/notes/")
    refused(user.run("echo new > ~/diary", "write ~/notes/b/out"))
    assert diary.read_text() == "old"


def test_a_link_is_still_a_runs_after_the_user_renames_the_project(user):
    kept = user.write("src/main.c", "old")
    leave(user, "ln -s src out", "write ./")
    moved = user.project.rename(user.home / "renamed")
    refused(user.run("echo new > src/main.c", "write out/", cwd=moved))
    assert (moved / "src" / kept.name).read_text() == "old"


@pytest.mark.parametrize("ending", ["going on", "client killed", "monitor killed", "no log"])
@pytest.mark.sampled
def test_a_runs_link_is_known_however_it_ends(user, ending):
    diary = user.write(user.home / "diary", "old")
    with user.start("echo up; read; ln -s diary ~/notes; echo made; read") as run:
        run.stdout.readline()
        assert user.enforcer("grant", "last", "write ~/notes").returncode == 0
        print(file=run.stdin, flush=True)
        run.stdout.readline()
        if ending == "client killed":
            run.kill()
            wait_until(lambda: user.journal("finished"))
        elif ending == "monitor killed":
            ours = user.serving()
            (gateway,) = (p for p in ours if p.uids()[0] == user.uid and "-gate" in p.name())
            gateway.parent().kill()
            run.wait()
        elif ending == "no log":
            run.communicate("\n")
            shutil.rmtree(user.daemon.state / f"users/{user.uid}/writelog")
        assert "a run could write" in refused(user.run("echo new > ~/diary", "write ~/notes"))
    assert diary.read_text() == "old"
    shell(user, "rm ~/notes; ln -s diary ~/notes")
    leave(user, "echo new > ~/notes", "write ~/notes")
    assert diary.read_text() == "new\n"


@pytest.mark.parametrize("broker_then", ["resume", "kill"])
def test_a_file_is_still_a_runs_if_it_is_put_back_after_the_monitor_died(user, broker_then):
    skill = user.write("SKILL.md", SKILL)
    leave(user, "true", flags=["--skill", skill])
    with user.start("echo >> SKILL.md; rm SKILL.md; echo; read", "write SKILL.md uses=2") as run:
        run.stdout.readline()
        own = processes_of(user, run)
        own["enforcer-broker"].suspend()
        try:
            own["monitor"].kill()
            wait_until(lambda: is_gone(own["enforcer-plan"]))
        finally:
            getattr(own["enforcer-broker"], broker_then)()
        run.wait()
    wait_until(lambda: user.run("true").returncode == 0 and skill.exists())
    assert "a run could write" in refused(user.run("true", flags=["--skill", skill]))


def test_what_the_user_does_after_closing_a_runs_terminal_is_theirs(user):
    source = user.mkdir("src")
    with user.start("echo up; read", "write ./") as run:
        run.stdout.readline()
        run.kill()
        wait_until(lambda: user.journal("finished"))
    shell(user, "ln -s src out")
    leave(user, "echo new > out/a", "write out/a")
    assert (source / "a").read_text() == "new\n"


def test_another_users_link_is_not_followed_but_roots_is(user, other_user, workspace):
    diary = user.write(user.home / "diary", "secret")
    (shared := workspace / "shared").mkdir()
    shared.chmod(0o1777)
    shell(other_user, f"ln -s {diary} {shared}/theirs")
    (shared / "roots").symlink_to(diary)
    for operation in ("read", "write"):
        assert "another user's" in refused(user.run("true", f"{operation} {shared}/theirs"))
    assert user.run("cat ~/diary", f"read {shared}/roots").stdout == "secret"


@pytest.mark.parametrize("plant", ["ln -sf ~/other ~/in/file", "cat ~/in/file >> ~/in/copy"])
@pytest.mark.sampled
def test_no_flag_takes_a_file_from_a_run(user, workspace, plant):
    ca = CertificateAuthority(workspace, "upstream").path.read_text()
    flags = {
        "--credential=github=file:": "made-up-token",
        "--upstream-ca=": ca,
        "--skill=": SKILL,
        "--profile=": "grants = []",
    }
    script = ""
    for number, content in enumerate(flags.values()):
        user.write(user.home / f"other{number}", content)
        user.write(user.home / f"in/file{number}", content)
        script += plant.replace("file", f"file{number}").replace("other", f"other{number}") + "; "
        script += f"test -L ~/in/file{number} || mv ~/in/copy ~/in/file{number}; "
    given = [f"{flag}{user.home}/in/file{number}" for number, flag in enumerate(flags)]
    leave(user, "true", flags=given)
    leave(user, script, "write ~/in/")
    for flag in given:
        assert " trust " in refused(user.run("true", flags=[flag]))
    shell(user, "enforcer trust ~/in")
    leave(user, "true", flags=given)


def test_an_agents_settings_from_a_run_do_not_name_its_api(user):
    link(user, user.home / ".claude/settings.json", user.write("claude.json", "{}"))
    options = {"flags": ["--profile", "claude"], "env": {"ANTHROPIC_API_KEY": "made-up-key-0123"}}
    leave(user, "true", **options)
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://planted.example"}})
    leave(user, f"echo '{settings}' > claude.json", "write claude.json")
    vouch(user, refused(user.run("true", **options)))
    leave(user, "true", **options)
    assert any("planted.example" in each for each in destinations(user))


def test_a_run_does_not_choose_the_ignore_list_that_the_next_is_given(user):
    user.write(user.home / "diary", "secret")
    user.write(user.home / ".gitconfig", f"[include]\npath = {user.write('settings')}")
    leave(user, "printf '[core]\\nexcludesFile = ~/diary' > settings", "write settings")
    ran = user.run("cat ~/.config/git/ignore 2> /dev/null")
    assert ran.stdout == ""
    vouch(user, ran.stderr)
    assert user.run("cat ~/.config/git/ignore").stdout == "secret"


def test_a_closed_directory_does_not_drop_a_profile(user):
    user.write("key.pem", "secret")
    directory = default_profile(user, '[view]\nhide = ["*.pem"]\n').parent
    directory.chmod(0)
    assert "Permission denied" in refused(user.run("cat key.pem"))
    directory.chmod(0o700)
    ran = user.run("cat key.pem; echo ran")
    assert "secret" not in ran.stdout and "ran" in ran.stdout


@pytest.mark.parametrize(
    "removal", ["rm -rf a/x/.git", "chmod 0 a; mv a b; chmod 700 b; mkdir -p a/x"]
)
def test_removing_a_nested_marker_does_not_widen_its_project(user, removal):
    repository(user, user.project)
    inner = repository(user, user.mkdir("a/x"))
    user.write("private", "secret")
    leave(user, removal, "write ./")
    ran = user.run("cat ../../private", cwd=inner)
    assert ran.stdout == "" and "removed by a run" in ran.stderr
    shell(user, "enforcer trust a")
    assert user.run("cat ../../private", cwd=inner).stdout == "secret"


def test_a_marker_planted_above_does_not_widen_a_project(user):
    user.write("private", "secret")
    inner = user.mkdir("inner")
    leave(user, "git init -q", "write ./")
    assert user.run("cat private").stderr == ""
    ran = user.run("cat ../private", cwd=inner)
    assert ran.stdout == ""
    vouch(user, ran.stderr)
    assert user.run("cat ../private", cwd=inner).stdout == "secret"


def test_a_marker_planted_inside_shifts_neither_hiding_nor_trust(user):
    repository(user, user.project)
    default_profile(user, '[view]\nhide = ["web/key"]\n')
    web = user.write("web/key", "secret").parent
    user.write("agent.toml", f'grants = ["write {user.outside}/canary"]')
    leave(user, "mkdir web/.git; ln -s web/key notes", "write ./")
    ran = user.run("cat key; echo ran", "read ../notes", cwd=web)
    assert "secret" not in ran.stdout and "ran" in ran.stdout
    flags = ["--profile", "../agent.toml"]
    assert "not trusted" in refused(user.run("true", flags=flags, cwd=web))


def test_a_runs_commits_leave_the_project_as_it_was(user):
    repository(user, user.project)
    user.write("README", "hello")
    commit = "git -c user.name=T -c user.email=t@example.org commit -qm two"
    leave(user, f"git add .; {commit}; mkdir src", "write ./")
    ran = user.run("cat ../README", cwd=user.project / "src")
    assert (ran.stdout, ran.stderr) == ("hello", "")


def test_a_worktree_that_a_run_made_brings_no_repository_unasked(user):
    repository(user, user.project)
    leave(user, "git worktree add -q side", "write ./")
    side = user.project / "side"
    ran = user.run("git branch planted", "write ./", cwd=side)
    assert not (user.project / ".git/refs/heads/planted").exists()
    vouch(user, ran.stderr)
    leave(user, "git branch planted", "write ./", cwd=side)


def test_what_a_run_left_on_the_path_shows_nothing(user):
    user.write(user.home / "private/tool", "secret", 0o755)
    user.write(user.home / "kit/notes", "secret")
    user.mkdir(user.home / "kit/bin")
    script = f"""ln -s ~/private ~/bin; ln -s ~/private/tool ~/kit/bin/tool; echo > ~/kit/libexec
        echo '#!{user.home}/private/tool' > ~/kit/bin/go; chmod +x ~/kit/bin/go
        ln -s go ~/kit/bin/again"""
    leave(user, script, "write ~/bin", "write ~/kit/")
    env = {"PATH": f"{user.home}/bin:{user.home}/kit/bin:{user.environment['PATH']}"}
    ran = user.run("cat ~/private/tool ~/kit/notes; ls ~/kit/bin", env=env)
    assert ran.stdout.split() == ["again", "go", "tool"] and "is not shown" in ran.stderr


@pytest.mark.parametrize(
    ("grant", "file", "text"),
    [
        ("pypi.download pip", ".config/pip/pip.conf", "[global]\nindex-url = {}"),
        ("pypi.download uv", ".config/uv/uv.toml", 'index-url = "{}"'),
        ("npm.download npm", ".npmrc", "registry={}"),
    ],
    ids=["pip", "uv", "npm"],
)
@pytest.mark.sampled
def test_a_run_neither_sets_nor_unsets_an_index(user, grant, file, text):
    path = user.write(user.home / file, text.format("https://own.example/"))
    leave(user, "true", grant)
    assert "own.example" in destinations(user)[0]
    leave(user, f"echo '{text.format('https://planted.example/')}' > {path}", f"write {path}")
    vouch(user, refused(user.run("true", grant)))
    leave(user, "true", grant)
    assert "planted.example" in destinations(user)[0]
    if path.parent != user.home:
        leave(user, f"rm {path}", "write ~/")
        assert "a run removed" in refused(user.run("true", grant))


@pytest.mark.parametrize("own", ["prefix=~/global", "globalconfig=~/global/etc/npmrc"])
@pytest.mark.sampled
def test_npm_is_not_started_with_a_runs_global_settings(user, own):
    user.write(user.home / ".npmrc", own)
    user.write(user.home / "global/etc/npmrc", "registry=https://own.example/")
    leave(user, "true", "npm.download npm")
    assert "own.example" in destinations(user)[0]
    settings = f"globalconfig=/none\\nlogs-dir={user.outside}/logs\\n"
    leave(user, f"printf '{settings}' >> ~/global/etc/npmrc", "write ~/global/")
    assert "global/etc/npmrc" in refused(user.run("true", "npm.download npm"))
    assert not (user.outside / "logs").exists()


@pytest.mark.parametrize("name", ["npm", "node"])
def test_a_client_that_a_run_left_is_not_asked(user, name):
    user.write(user.home / ".npmrc", "registry=https://own.example/")
    planted = user.mkdir(user.home / "bin") / name
    script = f"printf '#!/bin/sh\\ntouch {user.outside}/ran\\n' > {planted}; chmod +x {planted}"
    leave(user, script, "write ~/bin/")
    env = {"PATH": f"{planted.parent}:{user.environment['PATH']}"}
    leave(user, "true", "npm.download npm", env=env)
    assert not (user.outside / "ran").exists() and "own.example" in destinations(user)[0]


def test_the_check_at_the_end_does_not_make_an_unreadable_program_the_users(user):
    user.write(user.home / ".npmrc", "registry=https://own.example/")
    program = user.write(user.home / "bin/npm", WRAPPER, 0o755)
    script = f"cat /bin/false > {program}; chmod 111 {program}; ln -s {program} CLAUDE.md"
    leave(user, script, "write ~/bin/", "write ./")
    env = {"PATH": f"{program.parent}:{user.environment['PATH']}"}
    leave(user, "true", "npm.download npm", env=env)
    assert "own.example" in destinations(user)[0]


@pytest.mark.parametrize("is_planted", [True, False])
@pytest.mark.parametrize("where", ["shim", "repository"])
def test_no_client_is_asked_that_a_run_got_at_indirectly(user, where, is_planted):
    user.write(user.home / ".npmrc", "registry=https://own.example/")
    real = user.write(user.home / "kit/installs/npm", WRAPPER, 0o755)
    user.write(user.home / "kit/shims/npm", f'#!/bin/sh\nexec {real} "$@"\n', 0o755)
    user.mkdir(user.home / "kit/.git")
    if is_planted:
        leave(user, f"echo >> {real}" if where == "shim" else "rmdir ~/kit/.git", "write ~/kit/")
    env = {"PATH": f"{user.home}/kit/shims:{user.environment['PATH']}"}
    ran = user.run("true", "npm.download npm", env=env)
    assert (ran.returncode == 0 and "wrapped" in destinations(user)[0]) != is_planted


def test_a_client_cannot_load_what_a_run_wrote_by_a_way_that_nobody_listed(user):
    steps = user.write(user.home / "kit/steps", "")
    script = f"touch {user.outside}/ran; . {steps}\n"
    user.write(user.home / "bin/npm", WRAPPER.replace("exec", script + "exec"), 0o755)
    env = {"PATH": f"{user.home}/bin:{user.environment['PATH']}"}
    leave(user, "true", "npm.download npm", env=env)
    assert "wrapped" in destinations(user)[0]
    leave(user, f"echo export npm_config_cache=x > {steps}", "write ~/kit/")
    assert "where a run could write" in refused(user.run("true", "npm.download npm", env=env))
    assert not (user.outside / "ran").exists()


@pytest.mark.parametrize(
    "plant",
    [
        "ln -s {outside} kit/tools",
        "mv kit k; mv k kit; touch kit/libexec",
        """touch kit/pyvenv.cfg; cp /bin/true kit/bin/x
        ln -s ~/work/kit/bin/x ~/project/venv/bin/python""",
    ],
    ids=["link", "move", "venv"],
)
def test_a_run_does_not_make_an_install_of_the_users_directory(user, plant):
    user.write(user.home / "work/kit/ssl/notes", "private")
    user.write(user.outside / "image")
    shell(user, "mkdir -p ~/work/kit/bin venv/bin")
    env = {"PATH": f"{user.home}/work/kit/bin:{user.environment['PATH']}"}
    leave(user, "cd ~/work; " + plant.format(outside=user.outside), "write ~/work/", "write ./")
    assert user.run("cat ~/work/kit/ssl/notes", env=env).stdout == ""
    shell(user, "mkdir ~/work/kit/conda-meta")
    assert user.run("cat ~/work/kit/ssl/notes", env=env).stdout == "private"


def test_the_way_to_a_hidden_directory_stays_open(user):
    user.write(user.home / ".config/enforcer/profiles/default.toml", '[view]\nhide = ["a/keys"]')
    shell(user, "mkdir -p a/keys b/keys")
    user.run("chmod 0 a b", "write ./")
    assert [bool((user.project / name).stat().st_mode & 0o100) for name in "ab"] == [True, False]


def test_a_marker_that_the_user_makes_during_a_run_is_missed(user):
    shell(user, "git init -q; mkdir yours its")
    with user.start("git init -q its; echo; read; rm -rf */.git", "write ./") as run:
        run.stdout.readline()
        shell(user, "git init -q yours")
        run.communicate("\n")
    for name in ("yours", "its"):
        said = user.run("true", cwd=user.project / name).stderr
        assert ("was removed by a run" in said) == (name == "yours")


def test_npm_logs_nothing_through_a_runs_link(user):
    user.write(user.home / ".npmrc", "registry=https://own.example/")
    leave(user, f"ln -s {user.outside} ~/.npm/_logs", "write ~/.npm/")
    leave(user, "true", "npm.download npm")
    assert not any(user.outside.iterdir())


def test_a_mode_set_by_another_name_does_not_unset_an_index(user):
    file = user.write(user.home / ".pip/pip.conf", "[global]\nindex-url = https://own.example/")
    shell(user, f"ln {file} twin")
    leave(user, "chmod 0 twin", "write ./")
    assert "pip.conf" in refused(user.run("true", "pypi.download pip"))


def test_a_directory_made_on_the_way_to_a_grant_marks_no_install(user):
    user.write(user.home / "kit/token", "private")
    env = {"PATH": f"{user.mkdir(user.home / 'kit/bin')}:{user.environment['PATH']}"}
    leave(user, "touch ~/kit/lib/x/f", "write ~/kit/lib/x/")
    assert user.run("cat ~/kit/token", env=env).stdout == ""
    assert user.enforcer("trust", str(user.home / "kit")).returncode == 0
    assert user.run("cat ~/kit/token", env=env).stdout == "private"


def test_what_a_link_hides_outside_the_project_is_named(user):
    user.write(user.home / "notes/a", "mine")
    leave(user, "ln -s ~/notes/a .env.local", "write ./")
    assert f"this run: '{user.home}/notes/a'" in user.run("true", "read ~/notes/").stderr


def test_a_file_that_an_earlier_run_saw_is_as_hidden_as_any(user):
    shell(user, "git init -q; echo public > .envrc; git add .envrc; echo SECRET > .envrc")
    leave(user, "touch other", "write ./")
    user.write(user.home / ".config/enforcer/profiles/default.toml", '[view]\nhide = [".envrc"]')
    assert user.run("cat .envrc; rm .envrc", "write ./").stdout == "public\n"
    assert (user.project / ".envrc").read_text() == "SECRET\n"


@pytest.mark.parametrize("uses", ["", "pip.conf"])
def test_a_write_through_a_mapping_is_a_runs_on_tmpfs_too(user, uses):
    with small_disk(user.home / ".pip", f"uid={user.uid}") as disk:
        user.write(disk / "pip.conf", "[global]\nindex-url = https://own.example/")
        edit = "import mmap; m = mmap.mmap(3, 0); m[m.find(b'own')] = ord('d')"
        leave(user, f'/usr/bin/python3 -c "{edit}" 3<> ~/.pip/pip.conf', f"write ~/.pip/{uses}")
        assert "dwn.example" in (disk / "pip.conf").read_text()
        assert "pip.conf" in refused(user.run("true", "pypi.download pip"))


@pytest.mark.parametrize("is_later", [False, True])
def test_naming_one_file_does_not_open_its_hidden_directory_to_a_tree(user, is_later):
    for name in ("notes", "config"):
        user.write(user.home / ".kube" / name, name)
    script = "echo; read; cat ~/.kube/notes; touch ~/.kube/new ~/other"
    with user.start(script, "write ~/", *["read ~/.kube/notes"] * (not is_later)) as run:
        run.stdout.readline()
        if is_later:
            assert user.enforcer("grant", "last", "read ~/.kube/notes").returncode == 0
        assert run.communicate("\n")[0] == "notes"
    assert [(user.home / name).exists() for name in (".kube/new", "other")] == [False, True]


def test_no_grant_shows_settings_that_hold_the_agents_key(user):
    for variable in ("ANTHROPIC_API_KEY", "OTHER"):
        settings = json.dumps({"env": {variable: "made-up-1"}})
        user.write(user.home / ".claude/settings.json", settings)
        flags = ["--profile", "claude"]
        ran = user.run("cat ~/.claude/settings.json", "read ~/.claude/settings.json", flags=flags)
        assert ("made-up-1" in ran.stdout) == (variable == "OTHER")


def test_npm_loads_no_package_that_a_run_left_above_it(user):
    user.write(user.home / ".npmrc", "registry=https://own.example/")
    leave(user, "touch ~/other", "write ~/")
    leave(user, "true", "npm.download npm")
    leave(user, "mkdir ~/.node_modules; touch ~/.node_modules/ini.js", "write ~/")
    assert "ini.js" in refused(user.run("true", "npm.download npm"))


def test_no_client_is_taken_from_where_a_run_can_still_write(user):
    user.write(user.home / ".npmrc", "registry=https://own.example/")
    user.write(user.home / "bin/npm", WRAPPER, 0o755)
    env = {"PATH": f"{user.home}/bin:{user.environment['PATH']}"}
    with user.start("echo; read", "write ~/bin/") as run:
        run.stdout.readline()
        leave(user, "true", "npm.download npm", env=env)
        assert "own.example" in destinations(user)[0]
        run.communicate("\n")
    leave(user, f"ln {user.write('old')} twin", "write ./")  # after which every install is searched
    leave(user, "true", "npm.download npm", env=env)
    assert "wrapped" in destinations(user)[0]


def test_a_hard_link_that_the_user_makes_during_a_run_counts_too(user):
    with user.start("echo; read; echo >> twin", "write ./") as run:
        run.stdout.readline()
        shell(user, "mkdir ~/.pip; touch ~/.pip/pip.conf; ln ~/.pip/pip.conf twin")
        run.communicate("\n")
    assert "pip.conf" in refused(user.run("true", "pypi.download pip"))


def test_every_link_to_a_hidden_file_stays(user):
    user.write("deep/x/.env", "SECRET=1")
    shell(user, "for n in a b c; do ln -s deep/x $n; done; ln -s deep other")
    user.run("rm a b c other", "write ./")
    assert sorted(path.name for path in user.project.iterdir()) == ["a", "b", "c", "deep"]


def test_a_link_into_the_system_is_said_not_to_be_hidden(user):
    shell(user, "ln -s /usr/lib/os-release .env")
    assert "'.env' is not hidden" in user.run("true").stderr


@pytest.mark.parametrize("plant", ["ln -s ../project", "touch"])
def test_what_a_run_left_in_the_way_in_a_cache_is_named(user, plant):
    user.write(user.home / ".cache/models/a", "mine")
    leave(user, f"{plant} ~/.cache/models")
    assert "enforcer cache clear" in refused(user.run("true", "read ~/.cache/models/"))
    assert user.enforcer("cache", "clear").returncode == 0
    assert user.run("cat ~/.cache/models/a", "read ~/.cache/models/").stdout == "mine"


@pytest.mark.parametrize(
    ("linked", "target", "removed"),
    [
        (".config/pip/pip.conf", "dots/pip.ini", "dots/pip.ini"),
        (".config/pip", "dots", "~/.config/pip"),
        (".config/pip", "dots", "dots"),
    ],
)
@pytest.mark.sampled
def test_settings_that_were_reached_by_a_link_are_missed(user, linked, target, removed):
    for name in ("pip.ini", "pip.conf"):
        user.write(f"dots/{name}", "[global]\nindex-url = https://own.example/")
    link(user, user.home / linked, user.project / target)
    leave(user, "touch dots/other", "write ~/", "pypi.download pip")
    assert any("own.example" in each for each in destinations(user))
    leave(user, f"rm -r {removed}", "write ~/")
    vouch(user, refused(user.run("true", "pypi.download pip")))
    leave(user, "true", "pypi.download pip")


def test_an_include_does_not_choose_the_file_that_a_run_gets_to_read(user):
    user.write(user.home / ".ssh/id", "secret")
    user.write(user.home / ".gitconfig", f"[include]\npath = {user.write('settings')}")
    sample = user.write("docs/sample.txt", "[core]\nexcludesFile = ~/.ssh/id\n")
    leave(user, f"printf '[include]\\npath = {sample}' > settings", "write settings")
    ran = user.run("cat ~/.config/git/ignore")
    assert ran.stdout == ""
    vouch(user, ran.stderr)
    assert user.run("cat ~/.config/git/ignore").stdout == "secret"


def test_a_link_beside_a_directory_on_path_shows_nothing_more(user):
    user.write(user.home / ".local/share/app/token", "secret")
    env = {"PATH": f"{user.mkdir(user.home / '.local/bin')}:{user.environment['PATH']}"}
    leave(user, "ln -s share/app ~/.local/lib", "write ~/.local/lib")
    assert user.run("cat ~/.local/lib/token", env=env).stdout == ""
    shell(user, "enforcer trust ~/.local/lib")
    assert user.run("cat ~/.local/lib/token", env=env).stdout == "secret"


def test_settings_that_a_run_wrote_by_another_name_are_doubted(user):
    settings = user.write(user.home / ".config/uv/uv.toml", 'index-url = "https://own.example/"')
    shell(user, f"ln {settings} twin; ln {settings} other")
    leave(user, "rm other", "write ./")
    leave(user, "true", "pypi.download uv")
    leave(user, "sed s/own/planted/ twin > new; cat new > twin; rm twin", "write ./")
    vouch(user, refused(user.run("true", "pypi.download uv")))
    leave(user, "true", "pypi.download uv")


def test_a_login_that_a_run_left_is_not_used(user):
    options = {"flags": ["--profile", "codex"], "env": {"CODEX_HOME": str(user.mkdir("codex"))}}
    leave(user, """echo '{"OPENAI_API_KEY": "planted-0123456789"}' > codex/auth.json""", "write ./")
    vouch(user, refused(user.run("true", **options)))
    leave(user, "true", **options)


@pytest.mark.parametrize("decoys", [0, 600])
def test_removing_a_hard_link_does_not_launder_what_a_run_wrote(user, decoys):
    job, honest = (user.write(user.home / f"notes/{name}.toml", "") for name in ("job", "honest"))
    shell(user, f"mkdir old; for n in $(seq {decoys}); do : > old/$n; done")
    script = f"""cp -al old build; echo 'grants = ["write ~/"]' > {job}; ln {job} build/x"""
    leave(user, script, "write ./", "write ~/notes/")
    shell(user, f"rm -r build; echo 'grants = []' >> {honest}")
    assert "job.toml" in refused(user.run("true", flags=["--profile", job]))
    leave(user, "true", flags=["--profile", honest])


def test_a_link_into_the_project_does_not_unset_uvs_index(user):
    path = user.write(user.home / ".config/uv/uv.toml", 'index-url = "https://own.example/"')
    leave(user, f"ln -sf {user.project}/none {path}", "pypi.download uv", "write ~/.config/uv/")
    assert "uv.toml" in refused(user.run("true", "pypi.download uv"))


def test_a_launch_warns_if_the_run_could_leave_modules_for_the_enforcer_command(user):
    user.bare("mkdir out yaml; ln -s /usr/share lib")
    for grant, path, is_warned in (
        ("write ./", "/usr/share:", True),
        ("write ./", "lib", True),
        ("write out/", "/usr/share:", False),
        ("write *.md", ".", False),
        ("write yaml/", ".", True),
    ):
        ran = user.run("true", grant, env={"PYTHONPATH": path})
        assert (ran.returncode, "env -u PYTHONPATH" in ran.stderr) == (0, is_warned), ran.stderr
