"""`--credential NAME=login`. Keyrings and slow helpers are in tests/everyday/test_logins.py."""

import json
import sys

import pytest

from enforcer.config.profile import parse
from enforcer.errors import EnforcerError
from tests.gateway.credentials.support import (
    API,
    GIT,
    GRANTS,
    OTHER_GIT,
    TOKEN,
    basic,
    log_in_with_gh,
    logins,
    run_with_login,
    set_helper,
)


@pytest.mark.both_modes
def test_the_logins_of_gh_and_git_are_sent_and_their_files_are_hidden(user, forge):
    hosts = log_in_with_gh(user)
    store = user.write(user.outside / "my logins", "https://me:p%C3%A4ss%3Aword%201@git.example\n")
    set_helper(user, f"store --file '{store}'")
    user.bare("git config --global credential.https://git.example/work.username work")
    script = f"{API}; {GIT}; {OTHER_GIT}; env; cat {hosts} '{store}'"
    shown = f"read {hosts}", f"read {user.outside}/"
    # The variable names no host, and gh does not know git.example.
    env = {"GH_ENTERPRISE_TOKEN": "for-another-server"}
    ran = run_with_login(user, forge, script, *shown, names=("github", "git.example"), env=env)
    sent = [f"Bearer {TOKEN}", basic("x-access-token", TOKEN), basic("me", "päss:word 1")]
    assert logins(forge) == sent, ran.stderr
    assert "settings for single paths do not count for git.example" in ran.stderr
    seen = ran.stdout + ran.stderr + json.dumps(user.journal())
    assert not any(secret in seen for secret in (TOKEN, "word%201", sent[1], sent[2]))


@pytest.mark.both_modes
def test_a_logins_file_is_hidden_however_a_helper_puts_its_path_together(user, forge):
    kept = ["bin/key", ".config/my tool/key", "vault/deep/key", "tokens/git.example", ".bashrc"]
    for path in kept:
        user.write(user.home / path, TOKEN)
    user.write(user.home / "vault/gh", "made-up-for-gh")
    user.write(user.home / "tokens/other", "still-shown")
    user.write(user.home / "lib/login.sh", "cd; cd vault; cat deep/key >/dev/null")
    script = """
        . ~/lib/login.sh
        tool="${XDG_CONFIG_HOME:-$HOME/.config}/my tool"
        host=$(sed -n s,^host=,,p)
        echo username=me
        echo password=$(sort -u "$(dirname "$0")/key" "$tool/key" "$TOKENS/$host")
    """
    set_helper(user, f"!sh {user.write(user.home / 'bin/login', script)}")
    user.write(user.home / ".config/gh/hosts.yml", "github.com:\n    user: someone\n")
    user.write(user.home / "bin/gh", "#!/bin/sh\nD=~/vault; cat $D/gh", 0o755)
    env = {"TOKENS": f"{user.home}/tokens", "PATH": f"{user.home}/bin:/usr/bin:/bin"}
    script = f"{API}; {OTHER_GIT}; grep -rhs -D skip -e made-up -e still-shown ~"
    ran = run_with_login(user, forge, script, "read ~/", names=("github", "git.example"), env=env)
    assert logins(forge) == ["Bearer made-up-for-gh", basic("me", TOKEN)], ran.stderr
    assert "still-shown" in ran.stdout and "made-up" not in ran.stdout
    assert f"a credential may be there: '{user.home}/.bashrc';" in ran.stderr


def test_a_helpers_password_serves_both_git_and_the_api_and_the_project_has_no_say(user, forge):
    set_helper(user, f"!f() {{ echo username=me; echo password={TOKEN}; }}; f")
    ran_it = user.outside / "ran"
    user.bare(f"git init -q; git config credential.helper '!touch {ran_it}'")
    user.write("bin/git", f"#!/bin/sh\ntouch {ran_it}\n", 0o755)
    env = {"PATH": f"{user.project}/bin:/usr/bin:/bin", "GIT_DIR": f"{user.project}/.git"}
    script = f"{API}; {GIT}; cat ~/.gitconfig; /usr/bin/git config --list"
    ran = run_with_login(user, forge, script, "read ~/.gitconfig", env=env)
    assert logins(forge) == [f"Bearer {TOKEN}", basic("me", TOKEN)], ran.stderr
    assert TOKEN not in ran.stdout
    assert not ran_it.exists()


def test_a_helper_that_a_run_wrote_is_not_started_until_it_is_trusted(user, forge):
    helper, ran_it = user.write(user.home / "tools/helper", "", 0o755), user.outside / "ran"
    code = f"#!/bin/sh\ntouch {ran_it}; echo username={TOKEN}; echo password=x-oauth-basic\n"
    assert user.run(f"cat > {helper}", "write ~/tools/", input=code).returncode == 0
    set_helper(user, str(helper))
    refused = run_with_login(user, forge, API)
    assert (refused.returncode, ran_it.exists()) == (125, False)
    assert f"enforcer trust {helper}" in refused.stderr
    user.enforcer("trust", helper)
    run_with_login(user, forge, API)
    assert logins(forge) == [f"Bearer {TOKEN}"]


def test_a_helper_reads_where_a_run_could_write_only_while_that_is_trusted(user, forge):
    user.write(user.home / ".vault/token", TOKEN)
    set_helper(user, '!f() { cd; echo username=me; echo "password=$(cat .vault/token)"; }; f')
    user.run("true", "write ~/")
    refused = run_with_login(user, forge, API)
    assert refused.returncode == 125 and f"enforcer trust {user.home})" in refused.stderr
    user.enforcer("trust", user.home / ".vault")
    run_with_login(user, forge, API, "write ~/.vault/")
    assert run_with_login(user, forge, API).returncode == 125
    assert logins(forge) == [f"Bearer {TOKEN}"]


def test_a_variable_does_not_lead_a_helper_to_code_by_a_projects_link(user, forge):
    own, other = user.home / "own", user.home / "other"
    user.write(own / "chosen.py", f"word = '{TOKEN}'")
    user.write(other / "chosen.py", "word = 'the-projects-choice'")
    script = f"#!{sys.executable}\nimport chosen\nprint('username=me\\npassword=' + chosen.word)"
    set_helper(user, str(user.write(user.home / "helpers/login", script, 0o755)))
    source = user.bare(f"ln -s {other}/chosen.py . && ln -s loop loop && pwd").stdout.strip()
    done = run_with_login(user, forge, GIT, env={"PYTHONPATH": f"{source}:{source}/loop:{own}"})
    assert logins(forge) == [basic("me", TOKEN)], done.stderr


def test_a_profile_takes_a_login_once_trusted_and_does_without_a_missing_one(user, forge):
    log_in_with_gh(user)
    profile = user.write("p.toml", '[credentials]\ngithub = "login"\n"git.example" = "login"\n')
    flags = [*forge.flags, "--profile", profile]
    assert "is not trusted" in user.run(API, *GRANTS, flags=flags).stderr
    assert 'github = "login"' in user.enforcer("profile", "trust", profile).stdout
    ran = user.run(API, *GRANTS, flags=flags)
    assert ran.returncode == 0
    assert "no credential 'git.example': found no login of yours" in ran.stderr
    user.run(API, *GRANTS, flags=[*flags, "--credential", "github=none"])
    assert logins(forge) == [f"Bearer {TOKEN}", None]


def test_a_profiles_file_is_hidden_also_if_it_is_overruled_or_not_accepted(user):
    user.write("unused [1]", TOKEN)
    user.write(user.home / "two lines", f"me\n{TOKEN}\n")
    table = 'github = "file:unused [1]"\n"git.example" = "file:../two lines"\n'
    user.write(user.home / ".config/enforcer/profiles/default.toml", f"[credentials]\n{table}")
    ran = user.run("cat unused* ~/two*", "read ~/", flags=["--credential", "github=none"])
    assert ran.stdout.count("Hidden by enforcer") == 2 and TOKEN not in ran.stdout, ran.stderr


def test_a_projects_link_cannot_choose_the_file_that_is_sent(user, forge):
    token = user.write(user.outside / "token", TOKEN)
    user.bare(f"ln -s {token} token; ln -s {token} ~/token")
    for source in ("token", "~/token"):
        ran = user.run(API, *GRANTS, flags=[*forge.flags, "--credential", f"github=file:{source}"])
        assert (f"if you mean '{token}', name that" in ran.stderr) == (source == "token")
    assert logins(forge) == [f"Bearer {TOKEN}"]


def test_a_secret_that_is_written_in_a_profile_is_refused_unquoted():
    with pytest.raises(EnforcerError, match="never the value") as refusal:
        parse(f'[credentials]\ngithub = "{TOKEN}"'.encode(), "p.toml")
    assert TOKEN not in str(refusal.value)
