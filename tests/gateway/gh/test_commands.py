"""Both versions of gh, through the command line, against GitHub's published API."""

import pytest

from tests.gateway.gh.checks import EVERYDAY, known_to, not_one_use, not_refused, unlike_bare
from tests.gateway.gh.commands import ACCOUNT, BEYOND, READS, WRITES
from tests.gateway.gh.shell import Shell

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def chosen(request, gh):
    is_sample = request.config.getoption("sample")
    return lambda table: [c for c in known_to(gh, table) if not (is_sample and c.sampled_out)]


def test_everyday_commands_do_what_they_do_bare(user, github, gh, chosen):
    commands = chosen([*ACCOUNT, *READS, *WRITES])
    with Shell(user, github, gh) as bare, Shell(user, github, gh, *EVERYDAY) as sandboxed:
        assert unlike_bare(github, bare, sandboxed, commands) == {}
    assert user.journal("denied") == []


def test_no_write_goes_beyond_collaborating_or_to_another_repository(user, github, gh, chosen):
    # That repository is readable, so that gh gets as far as the write itself.
    with Shell(user, github, gh, *EVERYDAY, "github.read attacker/repo") as shell:
        assert not_refused(github, shell, chosen(BEYOND)) == {}
        shell.enter("attacker/repo")
        assert not_refused(github, shell, chosen(WRITES)) == {}


@pytest.mark.sampled
def test_what_lies_beyond_is_one_use_of_its_own_operation(user, github, gh):
    assert not_one_use(user, github, gh, filter(BEYOND.get, BEYOND)) == {}
