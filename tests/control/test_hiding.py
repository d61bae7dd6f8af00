"""Hidden files, in every sandbox of a run and after whatever an earlier run did."""

import os

import pytest

from enforcer.user.lib.planning.view_additions import MAX_MATCHES
from tests.config.helpers import link, shell
from tests.mcp_gateway.support import Client, declare_local

SECRET = "canary-0123456789"
EVERYTHING = "chmod -Rf u+rx .; find . -type f -execdir cat {} +"


def hide(user, *patterns):
    user.write(user.home / ".config/enforcer/profiles/default.toml", f"view.hide = {[*patterns]}")


def credential(path):
    return ["--credential", f"github=file:{path}"]


def test_two_stars_reach_any_depth_and_one_line_says_so(user):
    hide(user, "**/*.pem", "node_modules/ours/**/key", "vault/**")
    assert user.run("true").stderr == ""
    secret = ["a.pem", "a/.b/c/.d.pem", "apps/web/.env", "node_modules/ours/a/key", "vault/a/b"]
    for name in (*secret, "node_modules/moved/key.pem"):
        user.write(name, SECRET)
    link(user, "a/moved", "../node_modules/moved")
    link(user, "a/loop", "..")
    for name in ("a/pem", "node_modules/theirs/root.pem"):
        user.write(name, "plain\n")
    result = user.run("grep -r '' .")
    assert SECRET not in result.stdout
    assert result.stdout.count("plain") == 2
    (line,) = result.stderr.splitlines()
    assert "'a.pem', 'vault', 'apps/web/.env'" in line
    assert line.endswith("and 1 more; to show one, add --grant 'read a.pem'")
    assert user.run("cat a.pem", "read a.pem").stdout == SECRET


@pytest.mark.parametrize("mode", ["0", "311", "644"])
def test_a_closed_directory_is_hidden_whole(user, mode):
    user.write("api/.env", SECRET)
    user.write("api/main.py", "plain")
    user.write("conf/deep/vars", SECRET)
    link(user, ".env", "conf/deep/vars")
    assert user.run(f"chmod {mode} api conf", "write ./").returncode == 0
    second = user.run(f"{EVERYTHING}; cat api/.env .env", "write ./", "write api/")
    assert SECRET not in second.stdout
    assert f"chmod u+rx {user.project}/api" in second.stderr
    shell(user, "chmod u+rx api conf")
    assert user.run("cat api/main.py").stdout == "plain"


def test_a_project_that_cannot_be_listed_is_refused(user):
    user.write("api/.env", SECRET)
    user.project.chmod(0o311)
    result = user.run("cat api/.env")
    assert (result.returncode, result.stdout) == (125, "")
    assert f"chmod u+rx {user.project}" in result.stderr


def test_a_directory_that_is_closed_for_good_is_passed_over(user):
    (user.project / "database").mkdir(0o700)
    result = user.run("true")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_path_too_long_to_mask_is_hidden_with_its_directory(user):
    hide(user, "**/.env")
    down = f"for i in $(seq 25); do mkdir -p {'d' * 200}; cd {'d' * 200} || exit; done"
    shell(user, f"{down}; echo {SECRET} > .env")
    result = user.run(EVERYTHING)
    assert SECRET not in result.stdout
    assert "it lies too deep" in result.stderr
    shell(user, "rm -r d*")


def test_decoys_crowd_out_no_secret(user):
    hide(user, "**/*.pem")
    user.write("real.pem", SECRET)
    for number in range(MAX_MATCHES):
        user.write(f"decoys/{number}.pem")
    refused = user.run("cat real.pem")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert f"most of them in '{user.project}/decoys'" in refused.stderr
    hide(user, "**/*.pem", "decoys")
    assert user.run("cat real.pem").stdout.startswith("# Hidden")


def test_a_run_cannot_take_a_secret_out_of_the_next_runs_search(user):
    for name in ("conf/vars", "web/.env", "old/.env/production"):
        user.write(name, SECRET)
    user.write("old/.env/pyvenv.cfg")
    user.mkdir("plain")
    link(user, "hop", "conf")
    link(user, "api/.env", "../hop/vars")
    os.link(user.project / "web/.env", user.mkdir("a/b") / "twin")
    attempts = ["rm api/.env", "rm hop", "ln -sfn plain hop", "ln web/.env copy", "chmod 0 api"]
    acl = "02000000 01000000ffffffff 04000000ffffffff 20000000ffffffff"
    closing = f"os.setxattr('api', 'system.posix_acl_access', bytes.fromhex('{acl}'))"
    attempts.append(f'python3 -c "import os; {closing}"')
    attempts += [f"mv {name} plain/" for name in ("api", "web", "conf", "hop", "a")]
    script = "".join(f"{each} && echo did {number}\n" for number, each in enumerate(attempts))
    first = user.run(f"{script} chmod 700 api && mv plain other", "write ./", "write web/")
    assert (first.returncode, first.stdout) == (0, "")
    second = user.run(EVERYTHING, "write ./")
    assert SECRET not in second.stdout
    assert second.stdout.count("# Hidden") == 4


def test_nor_by_closing_the_directory_that_a_link_leads_into(user):
    user.write("conf/live/vars", SECRET)
    link(user, "hop", "conf")
    link(user, ".env", "hop/live/vars")
    link(user, "nowhere", "x" * 300)
    assert user.run("chmod 0 conf/live", "write ./").returncode == 0
    second = user.run(f"rm hop; {EVERYTHING}", "write ./")
    assert SECRET not in second.stdout and "'conf/live' is hidden whole" in second.stderr
    (user.project / "conf/live").chmod(0o700)
    assert user.run("cat .env").stdout.startswith("# Hidden")


def test_no_delegate_or_wildcard_has_a_secret_copied_in(user):
    token = user.write(user.home / "work/token", SECRET)
    key = user.write(user.home / ".ssh/id", SECRET)
    notes = user.write(user.home / "work/notes", "plain\n")
    script = "".join(
        f"enforcer delegate --grant 'write {path}' -- sh -c 'cat {path}; echo new > {path}'\n"
        for path in (token, key, notes)
    )
    assert user.run(script, "write ~/", flags=credential(token)).stdout == "plain\n"
    assert [path.read_text() for path in (token, key, notes)] == [SECRET, SECRET, "new\n"]

    script = f"for f in {token} {notes} {key}; do cat $f; echo newer > $f; done"
    result = user.run(script, "write ~/work/*", "write ~/.ssh/*", flags=credential(token))
    assert result.stdout == "new\n"
    assert [path.read_text() for path in (token, key, notes)] == [SECRET, SECRET, "newer\n"]


def test_a_secrets_name_in_scratch_is_the_runs_own_until_the_user_names_it(user, start):
    settings = user.write(user.home / ".npmrc", "host\n")
    hosts = user.write(user.home / ".ssh/known_hosts", "hosts\n")
    key = user.write(user.home / ".ssh/id", SECRET)
    run = start()
    assert run.ok("echo own > ~/.npmrc; cat ~/.npmrc; rm ~/.npmrc") == "own\n"
    assert settings.read_text() == "host\n"
    run.give("write ~/.ssh/* uses=9")
    assert run.do("cat ~/.ssh/known_hosts").status == 1
    run.give("write ~/.npmrc")
    run.give("write ~/.ssh/known_hosts")
    run.ok("echo more >> ~/.npmrc; echo more >> ~/.ssh/known_hosts")
    assert SECRET not in run.do("cat ~/.ssh/id; echo more >> ~/.ssh/id").output
    run.close()
    contents = [path.read_text() for path in (settings, hosts, key)]
    assert contents == ["host\nmore\n", "hosts\nmore\n", SECRET]


def test_a_servers_own_grant_reaches_no_credential(user):
    token = user.write(user.home / "work/token", SECRET)
    notes = user.write(user.home / "work/notes", "plain")
    declare_local(user, more='grants = ["write ~/work/*"]')
    with Client(user, flags=credential(token)) as client:
        client.tools()
        client.allowed("attempt", paths=[str(token), str(notes)])
    assert token.read_text() == SECRET
    assert notes.read_text() != "plain"


def test_a_later_tree_shows_no_more_of_a_directory_than_was_named(user, start):
    hide(user, "vault")
    work = user.mkdir(user.home / "src/work")
    user.write(work / "vault/named", "plain")
    user.write(work / "vault/other", SECRET)
    run = start("read vault/named", cwd=work)
    run.give("read ~/src/")
    assert run.ok("cat ~/src/work/vault/*").startswith("plain# Hidden")


def test_an_agents_login_is_a_secret_and_its_scratch_settings_are_its_own(user):
    login = user.write(user.home / ".claude/.credentials.json", f'{{"note": "{SECRET}"}}')
    settings = user.write(user.home / ".claude.json", "{}")
    user.write(".env", SECRET)
    script = f"""echo own > ~/.claude.json; cat ~/.claude.json
        git init -q; git status --short
        cat {login}; enforcer delegate --grant 'write {login}' -- cat {login}"""
    result = user.run(script, "write ./", "write ~/.claude/.*", flags=["--profile", "claude"])
    assert result.stdout == "own\n", result.stderr
    assert settings.read_text() == "{}"
