"""Which grants an entry admits."""

import pytest

from enforcer.authority import grants
from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.authority.selections import parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import State
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas
from enforcer.policy.ceiling import Ceiling, check_entry
from tests.authority.support import Desk

ORIGIN = Origin("/srv/project", "/srv/claimed-home")
OPERATIONS = to_operations(all_schemas())
NO_SUCH_USER = 299_999


def admitted(entries, texts, uid=0):
    check_ceiling = Ceiling([check_entry(entry) for entry in entries], uid).require
    state, verdicts = State(OPERATIONS, ORIGIN, check_ceiling=check_ceiling), []
    for text in texts:
        witness = Witness(Source.USER, "flag", "--grant", text)
        try:
            state, _ = grants.admit(state, parse(text, OPERATIONS, ORIGIN), witness, 0)
        except Malformed as error:
            assert "administrator's ceiling" in str(error)
            verdicts.append(False)
        else:
            verdicts.append(True)
    return verdicts


@pytest.mark.needs_root
@pytest.mark.parametrize(
    ("entry", "within", "beyond"),
    [
        ("write", "write /etc/motd", "read /etc/motd"),
        ("github.*", "github.issue.create a/b", "git.push github.com/a/b"),
        ("write /srv/project/", "write ./", "write /srv/project2/"),
        ("write /srv/project/*.csv", "write a.csv uses=any", "write ./"),
        ("write ~/", "write /root/notes", "write ~/notes"),
        ("write /lib/", "write /usr/lib/x", "write /usr/bin/x"),
        ("connect *.Corp.Example:443", "connect *.eu.corp.example:443", "connect corp.example:22"),
        ("connect db.example:5432", "connect DB.example:5432 uses=9", "connect *.db.example:5432"),
        ("connect *:443", "connect *.a.example:443", "connect 10.0.0.1:443"),
        ("connect *.a.example:*", "connect a.a.example:80-90", "connect *:443"),
        ("connect localhost:1024-9999", "connect 127.0.0.1:3000-3010", "connect localhost:*"),
        ("listen 1024-9999", "listen 3000-3010", "listen 9999-10000"),
        ("http https://*/", "http https://a.example/docs/", "http https://localhost/"),
        ("http https://*.a.example/", "http https://b.a.example/", "http https://*/"),
        ("github.issue.create org/*", "github.issue.create Org/a", "github.issue.create org2/a"),
        ("git.push org/* ref=fix/*", "git.push org/a ref=fix/1", "git.push org/a"),
        (
            "http https://a.example/",
            "http https://a.example/b/",
            "http https://a.example/ method=*",
        ),
        ("listen 3000 ttl=1h", "listen 3000 ttl=10m", "listen 3000"),
        ("write /srv/ uses=5", "write a uses=5", "write ./"),
    ],
)
def test_an_entry_admits_only_what_lies_within_it(entry, within, beyond):
    assert admitted([entry], [beyond, within]) == [False, True]


def test_uses_are_one_budget_for_all_grants_under_the_entry():
    texts = ["a uses=2", "b uses=2", "b", "c"]
    wanted = [f"github.issue.create org/{text}" for text in texts]
    assert admitted(["github.issue.create org/* uses=3"], wanted) == [True, False, True, False]


def test_a_selectors_values_meet_the_ceiling_one_by_one():
    check_ceiling = Ceiling(["ci.build", "mail.send *@corp.example uses=2"], 0).require
    with pytest.raises(Malformed, match="ceiling"):
        Desk("mail.send @ci.build.author uses=3", check_ceiling=check_ceiling)
    desk = Desk("mail.send @ci.build.author uses=2", "ci.build web", check_ceiling=check_ceiling)
    desk.build({"author": ["ann@corp.example", "eve@else.example"]})
    assert desk.do("mail.send", "eve@else.example", topic="t") != "allowed"
    assert desk.do("mail.send", "ann@corp.example", topic="t") == "allowed"
    with pytest.raises(Malformed, match="ceiling"):
        desk.grant("mail.send bo@corp.example")


def test_an_empty_ceiling_and_a_missing_home_admit_nothing():
    assert admitted([], ["write a"]) == [False]
    assert admitted(["write ~/"], ["write ~/a"], NO_SUCH_USER) == [False]
