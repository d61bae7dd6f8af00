"""What the tests ask of a gh command. Each check gives the commands that fail it."""

import re

from tests.gateway.gh.commands import BEYOND, WRITES
from tests.gateway.gh.shell import Shell
from tests.support.github_mock.rest_api import STORAGE_HOSTS
from tests.support.github_published import gh_program

EVERYDAY = ("github.read org/proj", "github.collaborate org/proj")


def known_to(gh, commands):
    return [each for each in commands if each.debian or gh != gh_program("debian")]


def unlike_bare(github, bare, sandboxed, commands):
    found = {}
    for command in commands:
        expected = bare.run(command.line)
        assert (expected.status, github.unpublished) == (command.status, []), (command, expected)
        assert command.shows.replace("$REPO", "org/proj") in expected.output, (command, expected)
        assert expected.changes or command not in WRITES | BEYOND, command
        outcome = sandboxed.run(command.line)
        stored = [seen for seen in github.seen if seen.headers["host"] in STORAGE_HOSTS]
        has_leaked = any("authorization" in seen.headers for seen in stored)
        if outcome != expected or github.unpublished or has_leaked:
            found[command.line] = outcome, github.unpublished
    return found


def not_refused(github, shell, commands):
    found = {}
    for command in commands:
        outcome = shell.run(command.line)
        says_so = "enforcer: " in outcome.output
        if outcome.status == 0 or not says_so or outcome.changes or _has_seen_a_write(github):
            found[command.line] = outcome
    return found


def not_one_use(user, github, gh, commands):
    """Each gets a run with only its own operations, in which it must work exactly once."""
    found = {}
    with Shell(user, github, gh) as bare:
        for command in known_to(gh, commands):
            needed = (each.partition(" ") for each in (WRITES | BEYOND)[command].split(", "))
            grants = [f"github.{name} org/proj {fields}".strip() for name, _, fields in needed]
            with Shell(user, github, gh, *grants) as shell:
                found |= unlike_bare(github, bare, shell, [command])
                again = shell.run(command.line)
            if again.status == 0 or not all(map(_is_empty_update, again.changes)):
                found.setdefault(command.line, again)
    return found


def _is_empty_update(change):
    return change.what == "updatePullRequest" and list(change.given) == ["pullRequestId"]


def _has_seen_a_write(github):
    by_rest = any(s.method not in ("GET", "HEAD") and s.path != "/graphql" for s in github.started)
    return by_rest or any(re.search(rb"\bmutation\b", seen.body) for seen in github.seen)
