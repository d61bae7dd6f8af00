"""Both versions of gh against GitHub's published API: what is too slow for every change."""

import pytest

from tests.gateway.conftest import gh, public_ca, published_github, serve  # noqa: F401
from tests.gateway.gh.checks import EVERYDAY, known_to, not_one_use, not_refused, unlike_bare
from tests.gateway.gh.commands import API, READS, WRITES, Command
from tests.gateway.gh.conftest import github  # noqa: F401
from tests.gateway.gh.shell import Shell

# ruff: noqa: F811
pytestmark = pytest.mark.timeout(600)


def every_field(command, *arguments, **options):
    """Asked for no field, gh lists all that it knows."""
    fields = f"$(gh {command} --json 2>&1 | tail -n +2 | xargs | tr ' ' ,)"
    return Command(" ".join(("gh", command, *arguments, "--json", fields)), **options)


ON_A_NEW_BRANCH = """git checkout -qb topic &&
    git -c user.name=a -c user.email=a@mail.example commit -q --allow-empty -m Subject &&
    git update-ref refs/remotes/origin/topic HEAD && git branch -qu origin/topic"""
LINE_COMMENT = "-f 'comments[][path]=a' -F 'comments[][line]=1' -f 'comments[][body]=Why'"
RARER = [
    every_field("pr view", "2"),
    every_field("pr list"),
    every_field("pr checks", "2", debian=False),
    every_field("issue view", "1"),
    every_field("issue list"),
    every_field("label list"),
    every_field("release view"),
    every_field("release list", debian=False),
    Command("gh pr view https://github.com/org/proj/pull/2", "It works."),
    Command("gh pr checks 2 --required", "no required checks", status=1),
    Command("gh pr list --search 'review-requested:@me -label:docs draft:false'", "A fix"),
    Command("gh issue list -m v1 --author @me --mention @me", "A bug"),
    Command("gh issue list --search 'fails OR crashes'", "A bug", debian=False),
    Command("gh issue develop 1 --list"),
    Command("gh repo clone org/proj $NEW -- -q && cat $NEW/a", "a"),
    Command("gh repo set-default org/proj"),
    Command("gh run list --workflow ci.yml --branch fix --json conclusion", "failure"),
    Command("gh run view $FAILED_RUN --attempt 1 --json jobs", "Run tests", debian=False),
    Command("gh release download v1.0 -A zip -D $NEW && cksum < $NEW/*", debian=False),
    Command(f"{API}/contents/README.md -H 'Accept: application/vnd.github.raw'", "# Read me"),
    Command(f"{API}/commits/$OID/check-runs", "failure"),
    Command(f"{ON_A_NEW_BRANCH} && gh pr create --fill && git checkout -q main", "/pull/6"),
    Command("git checkout -q fix && gh pr comment -b Body && git checkout -q main", "/pull/2#"),
    Command("gh pr create -t Title -b Body -H new --draft -r org/core", "/pull/6"),
    Command("gh pr edit 2 --base release --add-assignee @me --remove-reviewer reviewer -m v1"),
    Command("gh pr ready 2 --undo"),
    Command("gh issue edit 1 4 --add-label docs --remove-milestone", debian=False),
    Command("gh issue close 1 --duplicate-of 4", debian=False),
    Command("gh issue close 2"),
    Command("gh run rerun --job $JOB"),
    Command("gh run cancel $RUNNING_RUN --force", debian=False),
    Command(f"{API}/pulls/2/reviews -f event=COMMENT -f body=Body {LINE_COMMENT}", "COMMENTED"),
    Command(f"{API}/pulls/2/requested_reviewers -f 'reviewers[]=other'"),
    Command(f"{API}/issues -f title=Title -f 'labels[]=bug' -f 'assignees[]=other'", "/issues/6"),
    Command(f"{API}/issues/comments/$THEIR_COMMENT/reactions -f content=+1"),
]


def test_rarer_commands_do_what_they_do_bare(user, github, gh):
    with Shell(user, github, gh) as bare, Shell(user, github, gh, *EVERYDAY) as sandboxed:
        assert unlike_bare(github, bare, sandboxed, known_to(gh, RARER)) == {}


def test_each_write_is_one_use_of_its_own_operations(user, github, gh):
    assert not_one_use(user, github, gh, WRITES) == {}


def test_github_never_hears_the_name_of_a_repository_with_no_grant(user, github, gh):
    with Shell(user, github, gh, *EVERYDAY) as shell:
        shell.enter("attacker/repo")
        for command in known_to(gh, [*READS, *WRITES]):
            assert not_refused(github, shell, [command]) == {}
            assert not any(b"attacker" in seen.target.encode() + seen.body for seen in github.seen)
