"""`enforcer run --env`."""

import pytest

from enforcer.config.profile import EnvironmentSection
from enforcer.errors import EnforcerError
from enforcer.user.lib.planning import environment

SHOW = 'printf "%s|" "$MINE" "$APP_A" "$SET" "${EMPTY-unset}" "$LANG" "${OTHER-unset}" "$GH_TOKEN"'


def test_variables_are_passed_and_set_and_recorded_nowhere(user):
    profile = user.write(user.outside / "p.toml", '[environment]\nset = { SET = "profile" }\n')
    host = {"MINE": "sesame-1", "APP_A": "sesame-2", "OTHER": "x", "GH_TOKEN": "sesame-token"}
    flags = ["MINE", "APP_*", "SET=sesame-3 é=\n", "EMPTY=", "LANG=C", "sesame4", "GH_TOKEN"]
    flags = [f"--env={flag}" for flag in (*flags, "HTTPS_PROXY=http://sesame-5")]
    flags += ["--credential", "github=env:GH_TOKEN", "--profile", profile]
    result = user.run(SHOW + "; touch refused", flags=flags, env=host)
    *values, token, _ = result.stdout.split("|")
    assert values == ["sesame-1", "sesame-2", "sesame-3 é=\n", "", "C", "unset"], result.stderr
    assert "--env 6 passes nothing in" in result.stderr
    assert "--env GH_TOKEN: the run gets enforcer's own value" in result.stderr
    assert "--env HTTPS_PROXY: it is left out" in result.stderr
    assert user.journal("denied")
    assert "sesame" not in f"{token}{result.stderr}{user.journal()}{user.daemon.log.read_text()}"


@pytest.mark.parametrize("flag", ["", "=sesame", "a sesame", "A*=sesame", "HOME=sesame", "TMPDIR"])
def test_a_mistake_is_named_by_its_number(flag):
    with pytest.raises(EnforcerError, match="--env 2: ") as error:
        environment.variables(EnvironmentSection(), {}, None, ["A=b", flag])
    assert "sesame" not in str(error.value)
