"""The keys that version managers and direnv need. tests/everyday has the real programs."""

DESCRIPTION = r"""
environments = [{ program = "fetch", append = "/../../envs" }]
settings = [{ files = ["../.fetch-version"] }]
held = ["fetch.rc"]
exports = [{ when = "FETCH_ACTIVE", files = ["fetch.rc"], pattern = '^(\w+)=(.*)' }]
"""


def test_a_tool_that_works_through_the_shell_brings_versions_and_plain_variables(user, describe):
    describe(DESCRIPTION)
    program = user.write(user.home / "kit/bin/fetch", mode=0o755)
    user.write("../.fetch-version", "1.2\n")
    rc = user.write("fetch.rc", 'MODE="dev"\nPIN=$(vault)\nDATA="$PWD/data"\n')
    env = {"PATH": f"{program.parent}:{user.environment['PATH']}", "MODE": "dev", "PIN": "1234"}
    env["DATA"] = f"{user.project}/data"
    script = "cat ../.fetch-version; printenv MODE PIN DATA; echo >> fetch.rc; touch ~/kit/envs/new"

    done = user.run(script, "write ./", env=env | {"FETCH_ACTIVE": "1"})
    assert done.stdout == f"1.2\ndev\n{user.project}/data\n"
    assert "the run does not get PIN; to pass one in, add --env PIN" in done.stderr
    assert f"private copy of '{user.home}/kit/envs' was changed" in done.stderr
    assert rc.read_text().endswith('data"\n')
    idle = user.run("printenv MODE", env=env)
    assert idle.stdout == ""
    assert "private copy" not in idle.stderr


def test_held_names_may_have_a_wildcard_and_outlast_their_tool_being_left_out(user, describe):
    describe('enabled = false\nheld = ["fetch.*.rc", "conf/f[*"]')
    old = user.write("fetch.old.rc", "mine\n")
    held = ["Fetch.dev.rc", "a/conf/f[1", ".config/direnv/lib/a.sh", ".config/husky/init.sh"]
    free = ["fetch.rc", "fetch.dev.rc.txt", "a/f[1", "a/conf/f1"]
    script = "mkdir -p a/conf .config/direnv/lib .config/husky; "
    script += "".join(f"echo new > '{name}'; " for name in (*held, *free, old.name))

    done = user.run(script + "mkdir b; echo new > 'b/f[2'; mv b conf", "write ./")
    assert "set aside" not in done.stderr
    assert old.read_text() == "mine\n"
    assert [name for name in (*held, "conf/f[2", *free) if (user.project / name).exists()] == free


def test_no_copy_of_settings_brings_in_a_hidden_file(user, describe):
    keys = 'settings = ["~/.fetch/*"]\nsecrets = ["~/.fetch/auth", "~/.pylintrc"]\n'
    keys += '[tools.npm]\nmarkers = ["~/.npmrc"]\n'
    describe(keys + '[view]\nhide = ["~/.npmrc", "~/private", ".prettierrc"]')
    for name in (".fetch/auth", ".pylintrc", ".npmrc", "private/template", "project/.prettierrc"):
        user.write(user.home / name, "name=secret\n")
    user.write(user.home / ".fetch/plain", "plain\n")
    user.write(user.home / "private/more", "[user]\nname = secret\n")
    settings = "[commit]\ntemplate = ~/private/template\n[include]\npath = ~/private/more\n"
    user.write(user.home / ".gitconfig", settings)
    user.bare("git init -q")
    user.run("git init -q sub", "write ./")
    user.run("rm -rf sub/.git", "write ./")

    script = "grep -rhs secret ~ /run/enforcer/git; cat ~/.fetch/plain; git config commit.template"
    for grants in ([], ["read ~/"]):
        done = user.run(script, *grants, cwd=user.project / "sub")
        assert done.stdout.endswith("plain\n~/private/template\n")
        assert "=secret" not in done.stdout
        assert "= secret" not in done.stdout
        assert '"secret"' not in done.stdout


def test_each_name_on_a_line_counts_and_an_unneeded_variable_is_not_named(user):
    exports = """export A="x B=y" C=$(date -u) CLOUD_ZONE=1 DO_NOT_TRACK=1 D=4 # E=5\n"""
    user.write(user.home / ".bashrc", exports + "alias one='echo a' two='echo b'\n")
    profile = user.home / ".config/enforcer/profiles/default.toml"
    user.write(profile, 'environment.unneeded = ["CLOUD_*"]')
    env = dict.fromkeys((*"ABCDE", "CLOUD_ZONE", "DO_NOT_TRACK"), "1") | {"SHELL": "/bin/bash"}

    ran = user.run(["bash", "-ic", "one; two; printenv DO_NOT_TRACK CLOUD_ZONE"], env=env)

    assert ran.stdout == "a\nb\n1\n"
    assert "the run does not get A, C, D;" in ran.stderr
