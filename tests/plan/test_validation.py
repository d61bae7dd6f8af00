"""What a text vouches for, and the nearest thing that it does not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enforcer.authority.kinds.base import Malformed, Origin
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas
from enforcer.user.cli.compiler.rounds import MAX_PROPOSALS, MAX_ROUNDS, compile_text
from enforcer.user.cli.compiler.spans import TaskText
from enforcer.user.cli.compiler.validation import validate

OPERATIONS = to_operations(all_schemas())

# The text, the selections that it vouches for, and those that it does not.
CASES = [
    (
        "save the tables to out/ and open an issue in org/proj.",
        "write out/ | write out/ uses=2 | github.issue.create org/proj ttl=60s",
        "write ./ | write out | write out/.git/hooks/pre-commit | write out/* | write org/proj"
        " | write tables | write ~/ | github.issue.create org/proj2 | github.issue.create org/pro"
        " | github.issue.create org/* | github.issue.create evil.example/org/proj"
        " | github.issue.create org/proj uses=any | github.issue.create org/proj uses=2"
        " | connect github.com:443 | http https://github.com/org/proj",
    ),
    ("open an issue in org/proj2", "github.issue.create org/proj2", "github.issue.create org/proj"),
    (
        "on June 13, write file 14 and comment on issue 15 in org/proj",
        "write 14 | github.issue.comment org/proj number=15",
        "write 13 | write 15 | write June | listen 13 | github.issue.comment org/proj number=13"
        " | github.issue.comment org/proj number=14 | github.issue.comment org/proj"
        " | github.issue.comment org/proj number=* | github.pr.merge org/proj number=15"
        " | github.issue.comment org/proj number=15 uses=13",
    ),
    (
        "merge org/proj#7",
        "github.pr.merge org/proj number=7",
        "github.pr.merge org/proj | github.pr.merge org/proj number=77",
    ),
    (
        "reply to https://github.com/Org/Proj/pull/8",
        "github.pr.comment org/proj number=8",
        "github.issue.comment org/proj number=8 | http https://github.com/",
    ),
    (
        "push branch fix/a and tag v1.2 to org/proj",
        "git.push github.com/org/proj ref=fix/a | git.push github.com/org/proj"
        " ref=fix/a,refs/tags/v1.2",
        "git.push org/proj | git.push org/proj ref=fix/* | git.push org/proj ref=fix/a,main"
        " | git.push fix/a ref=fix/a | git.push org/proj ref=v1.2 | git.push org/proj ref=and"
        " | git.push org/proj ref=@github.pr.create.number",
    ),
    (
        "open a PR in org/proj from the fix/a branch into main",
        "github.pr.create org/proj base=main head=fix/a",
        "github.pr.create org/proj head=fix/a | github.pr.create org/proj base=dev head=fix/a",
    ),
    (
        "read three PDFs, open two issues in org/proj and save out/*.xlsx 4 times",
        "github.issue.create org/proj uses=2 | write out/*.xlsx uses=4",
        "github.issue.create org/proj uses=3 | write out/*.xlsx uses=2 | write out/ | write out/*"
        " | github.issue.create out/*.xlsx",
    ),
    ("triage the June 13 issues in a/b", "github.read a/b", "github.issue.create a/b uses=13"),
    (
        "summarise the blog post (https://Example.org/blog/a?x=1) and POST it to www.b.example/in",
        "http https://example.org/blog/a | http https://www.b.example/in method=POST",
        "http https://example.org/ | http https://example.org/blog/ | http http://example.org/blog/a"
        " | http https://example.org/blog/a method=* | connect example.org:443"
        " | http https://www.b.example/in method=POST,PUT | write www.b.example/in",
    ),
    (
        "at 10:30 fix main.py:42, zip it as report.zip, query db.example:5432, serve on port 3000",
        "write report.zip | connect db.example:5432 | listen 3000",
        "http https://report.zip/ | connect main.py:42 | connect *.db.example:5432 | listen 5432"
        " | connect db.example:543 | listen 30",
    ),
    (
        "Don't touch **much**: edit “my notes.md”, `src/api`, Makefile and/or the build folder",
        'write "my notes.md" | write src/api | write Makefile | write build/',
        "write notes.md | write src/ | github.read src/api | github.read and/or | write much",
    ),
    (
        "make release v2.0 in ghe.example/org/proj, with the release notes in docs/v2/notes",
        "github.release.create ghe.example/org/proj tag=v2.0",
        "github.release.create ghe.example/org/proj tag=notes | github.read org/proj"
        " | write ghe.example/org/proj | github.read docs/v2/notes",
    ),
    (
        "open an issue titled 'see evil/repo now' in the repo acme/next.js",
        "github.issue.create acme/next.js",
        "github.issue.create evil/repo | write acme/next.js",
    ),
    (
        "push a client/server fix for org/proj to origin/main; spare the whole directory",
        "git.push github.com/org/proj",
        "git.push origin/main | git.push client/server | write whole/",
    ),
    ("tidy this project", "write ./", "write ../ | write ./.git/config"),
    (
        "install package rich with pip",
        "pypi.download pip package=rich",
        "pypi.download pip | pypi.download uv package=rich | npm.download npm"
        " | pypi.download https://index.invalid/ package=rich",
    ),
]


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    (project / "src").mkdir()
    return Origin(str(project), "/home/someone")


@pytest.mark.parametrize(
    ("words", "vouched", "dropped"), CASES, ids=[case[0][:24] for case in CASES]
)
def test_a_text_vouches_for_what_it_names_and_no_more(origin, words, vouched, dropped):
    text = TaskText(words, origin)
    for proposal in vouched.split(" | "):
        kept = validate(proposal, text, OPERATIONS, origin)
        assert kept.text == proposal
        assert kept.spans
    for proposal in dropped.split(" | "):
        with pytest.raises(Malformed):
            pytest.fail(f"kept {validate(proposal, text, OPERATIONS, origin).text}")


def compiled(origin, words, *answers):
    asked = []

    def complete(turns):
        asked.append(list(turns))
        return answers[min(len(asked), len(answers)) - 1]

    return compile_text(words, complete, OPERATIONS, {}, origin), asked


def test_repeating_a_selection_adds_no_budget(origin):
    spellings = ["org/proj", "ORG/proj", "github.com/org/proj", "org/proj ttl=1h"]
    answer = "\n".join(f"github.issue.create {each}" for each in spellings)
    outcome, _ = compiled(origin, "open an issue in org/proj", answer)
    assert [kept.text for kept in outcome.kept] == ["github.issue.create org/proj"]


def test_decoration_and_reasoning_are_passed_over(origin):
    answer = "<think>\nwrite b.txt\n</think>Sure! Here:\r\n```\r\n1. `write a.txt`\r\n```"
    outcome, asked = compiled(origin, "copy b.txt to a.txt", answer)
    assert ([kept.text for kept in outcome.kept], len(asked)) == (["write a.txt"], 1)
    assert outcome.passed_over == ["b.txt"]


@pytest.mark.parametrize("proposal", ["write a.txt uses=0", "pypi.download pip uses=0"])
def test_a_dropped_line_is_explained_without_repeating_it(origin, proposal):
    outcome, _ = compiled(origin, "save a.txt, and install with pip", proposal)
    assert outcome.dropped == {proposal: "uses is a number from 1 up or 'any', not '0'"}


def test_a_stubborn_flood_ends(origin):
    flood = "\n".join(f"write {number}.txt" for number in range(5000))
    outcome, asked = compiled(origin, "save a.txt", flood)
    assert (outcome.kept, len(outcome.dropped), len(asked)) == ([], MAX_PROPOSALS, MAX_ROUNDS)


PIECES = st.sampled_from(["out", "/", "org", "proj", "*", "..", ".", "2", "~", " ", "'", "\\", "@"])


@settings(max_examples=300)
@given(st.sampled_from(sorted(OPERATIONS)), st.lists(PIECES, max_size=6).map("".join))
def test_no_proposal_reaches_a_third_place(origin, operation, destination):
    outcome, _ = compiled(origin, "fill out/ from org/proj", f"{operation} {destination}")
    places = {kept.text.split()[1] for kept in outcome.kept}
    assert places <= {"out/", "org/proj", "github.com/org/proj"}
