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


def test_each_name_on_a_line_counts_and_an_unneeded_variable_is_not_named(user):
    exports = """export A="x B=y" C=$(date -u) CLOUD_ZONE=1 DO_NOT_TRACK=1 D=4 # E=5\n"""
    user.write(user.home / ".bashrc", exports + "alias one='echo a' two='echo b'\n")
    profile = user.home / ".config/enforcer/profiles/default.toml"
    user.write(profile, 'environment.unneeded = ["CLOUD_*"]')
    env = dict.fromkeys((*"ABCDE", "CLOUD_ZONE", "DO_NOT_TRACK"), "1") | {"SHELL": "/bin/bash"}

    ran = user.run(["bash", "-ic", "one; two; printenv DO_NOT_TRACK CLOUD_ZONE"], env=env)

    assert ran.stdout == "a\nb\n1\n"
    assert "the run does not get A, C, D;" in ran.stderr
