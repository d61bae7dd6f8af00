"""An API that a user describes in a profile."""

import re
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from enforcer.authority.kinds.base import Malformed
from enforcer.config.operations import OperationSchema
from enforcer.integrations.registry import all_schemas
from tests.support.servers import HttpServer

DOCS = Path(__file__).parents[3] / "docs"
PAGES = (DOCS / "operations.md").read_text() + (DOCS / "github.md").read_text()
TRACKER, MODEL, PIN = re.findall(r"```toml\n(.*?)```", PAGES, re.DOTALL)
# The first release's example, whose name is now also that of a shipped operation.
CLOSE = PIN.replace("pin", "close").replace('"Issue" }', '"Issue", input.stateReason = "*" }')
TICKETS = "https://tracker.example/api/projects/WEB/tickets"


def schemas(text):
    return [OperationSchema.model_validate(each) for each in tomllib.loads(text)["operations"]]


# The second name was free in the first release.
@pytest.mark.parametrize("name", ["tracker.ticket.create", "cargo.download"])
def test_the_manuals_example_works_with_curl(user, public_ca, name):
    text = TRACKER.replace("tracker.ticket.create", name)
    profile = user.write(user.outside / "tracker.toml", text)
    script = f"""
        post() {{ curl -sS -H "X-Token: $TRACKER_TOKEN" --json '{{"queue": "'$2'"}}' $1; }}
        post {TICKETS.replace("WEB", "HR")} bugs; post {TICKETS} legal; post {TICKETS} bugs"""
    with HttpServer(tls=public_ca.context("tracker.example")) as server:
        flags = [*server.standing_for("tracker.example:443"), "--upstream-ca", public_ca.path]
        flags += ["--profile", profile, "--credential", "tracker=env:KEY"]
        grant = f"{name} WEB queue=bugs"
        ran = user.run(script, grant, flags=flags, env={"KEY": "made-up-key"})
    (seen,) = server.started
    assert (seen.path, seen.headers["x-token"]) == ("/api/projects/WEB/tickets", "made-up-key")
    assert "for the project 'HR'" in ran.stdout
    assert f"--grant '{name} WEB queue=legal'" in ran.stdout


def test_the_manuals_github_example_works_with_gh(user, github, run):
    profile = user.write(user.outside / "close.toml", CLOSE)
    script = "gh issue close 1 -R attacker/repo; gh issue close 1 -R org/proj"
    grants = ("github.issue.close org/proj number=1", "github.read attacker/repo")
    run(script, *grants, flags=["--profile", profile])
    assert github.changes == [("close", "org/proj", 1)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{ name = "project" }', '{ name = "project", default = "WEB" }'),
        ('{ name = "project" }', '{ name = "project", owner = "schema", default = "WEB" }'),
        ('{ name = "project" }', '{ name = "project", owner = "runtime" }'),
        ("/{project}/", "/WEB/"),
        ('queue = "{queue}"', 'queue = "bugs"'),
    ],
)
def test_a_schema_cannot_supply_a_destination(old, new):
    assert old in TRACKER
    with pytest.raises(ValidationError, match="only the user can supply"):
        schemas(TRACKER.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tracker.example", "{title}", "must be the destination"),
        ("{title}", "{titel}", "not among its fields"),
        ("{title}", "{queue}", "twice"),
        ("/tickets", "/tickets?a=b", "parameters go in"),
        ('name = "tracker",', 'name = "ghe.example",', "should match pattern"),
    ],
)
def test_other_faults_in_a_schema_are_named(old, new, cause):
    with pytest.raises(ValidationError, match=cause):
        schemas(TRACKER.replace(old, new))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reader": "pypi"}, "the reader is 'rest' or 'github'"),
        ({"reader": "gitlab"}, "the reader is 'rest' or 'github'"),
        ({"reader": "rest", "credential": "github"}, "github credential"),
        ({"credential": "other"}, "name none"),
        ({"fields": [{"name": "repository"}]}, "must be of kind 'repository'"),
        ({"requests": [{"url": "/orgs/{repository}"}]}, "start with /repos/"),
    ],
)
def test_a_schema_must_suit_its_reader(change, cause):
    fields = [{"name": "repository", "kind": "repository"}]
    table = {"name": "github.mine", "reader": "github", "fields": fields}
    assert all_schemas([OperationSchema.model_validate(table)])[-1].name == "github.mine"
    with pytest.raises((Malformed, ValidationError), match=cause):
        all_schemas([OperationSchema.model_validate(table | change)])


def test_a_profile_cannot_redefine_a_shipped_operation():
    with pytest.raises(Malformed, match="already described"):
        all_schemas(schemas(TRACKER.replace("tracker.ticket.create", "github.issue.create")))


@pytest.mark.parametrize(
    ("query", "extra"),
    [("", {"Queue": "legal"}), ("", {"project": "HR"}), ("?queue[]=legal", {}), ("?a=1;b=2", {})],
)
def test_a_free_key_cannot_stand_in_for_a_judged_one(desk, query, extra):
    loose = TRACKER.replace('title = "{title}"', '"*" = "*"') + 'query."*" = "*"'
    judge = desk("tracker.ticket.create WEB queue=bugs", schemas=schemas(loose))
    assert judge.send("POST", TICKETS + query, {"queue": "bugs", **extra}) != "allowed"
    assert judge.send("POST", f"{TICKETS}?a=1", {"queue": "bugs", "b": 2}) == "allowed"


@pytest.mark.parametrize("queue", [None, "", ["bugs"], "bugs\n", "b" * 2000])
def test_a_users_field_must_be_one_value(desk, queue):
    judge = desk("tracker.ticket.create WEB queue=*", schemas=schemas(TRACKER))
    assert judge.send("POST", TICKETS, {"queue": queue}) == "unreadable-request"


def test_a_base_url_brings_its_endpoints_only_and_the_key_stays_on_its_hosts(desk):
    bases = ("https://model.example", "https://other.example/llm")
    judge = desk(*(f"model.call {base}" for base in bases), schemas=schemas(MODEL))
    for base, scope in zip(bases, ("model", None), strict=True):
        assert judge.send("POST", f"{base}/v1/messages?beta=true", b"anything") == "allowed"
        assert judge.reading.credential == scope
        for path in ("/v1/files", "/x/v1/messages"):
            assert judge.send("POST", base + path) == "not-granted"
    assert judge.describes("third.example") is None
