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
    rc = user.write("fetch.rc", 'MODE="dev"\nPIN=$(vault)\n')
    env = {"PATH": f"{program.parent}:{user.environment['PATH']}", "MODE": "dev", "PIN": "1234"}
    script = "cat ../.fetch-version; printenv MODE PIN; echo >> fetch.rc; touch ~/kit/envs/new"

    done = user.run(script, "write ./", env=env | {"FETCH_ACTIVE": "1"})
    assert done.stdout == "1.2\ndev\n"
    assert "fetch: the run does not get PIN; to pass one in, add --env PIN" in done.stderr
    assert f"private copy of '{user.home}/kit/envs' was changed" in done.stderr
    assert rc.read_text().endswith(")\n")
    idle = user.run("printenv MODE", env=env)
    assert idle.stdout == ""
    assert "private copy" not in idle.stderr
