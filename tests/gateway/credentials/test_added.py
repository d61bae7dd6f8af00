"""Credentials that come during a run: by `enforcer credential`, or by an answer."""

import json
import os
from contextlib import closing

import pytest

from tests.control.support import Session
from tests.gateway.credentials.support import (
    API,
    GRANTS,
    OTHER_GIT,
    TOKEN,
    basic,
    log_in_with_gh,
    logins,
    set_helper,
)

GH = "gh api repos/org/proj"


@pytest.mark.both_modes
def test_gh_works_once_a_grant_and_a_credential_are_added_and_never_sees_it(user, forge):
    file = user.write(user.outside / "token", TOKEN)
    in_sight = user.write("token", "made-up-in-sight")
    with closing(Session(user, flags=forge.flags)) as run:
        run.give("github.read org/proj")
        assert f"`enforcer credential {run.id} github=login`" in run.do(GH).output
        refused = user.enforcer("credential", run.id, "github=file:token")
        assert f"the run can already read '{in_sight}'" in refused.stderr
        assert "wants a login" in run.do(API).output

        added = user.enforcer("credential", run.id, "github=file:token", cwd=user.outside)
        assert added.stdout == f"added github, from '{file}'\n"
        run.give(f"read {user.outside}/")
        output = run.do(f"{GH}; cat {file}; env").output
        assert output.startswith("Bearer " + "*" * len(TOKEN)) and TOKEN not in output
    assert logins(forge) == [None, None, f"Bearer {TOKEN}"]
    (record,) = run.journal("credential")
    assert (record["credential"], record["witness"]["span"]) == ("github", "github=file:token")
    assert record["witness"]["place"].startswith(f"by uid {user.uid} ")
    assert TOKEN not in json.dumps(run.journal()) + user.daemon.log.read_text()


def test_the_request_that_wants_a_login_goes_on_after_a_yes_or_a_command(user, forge):
    log_in_with_gh(user)
    flags = [*forge.flags, "--ask"]
    with closing(Session(user, *GRANTS, "github.issue.create org/proj", flags=flags)) as run:
        run.begin(f"""{API}/issues -H 'Content-Type: application/json' -d '{{"title": "t"}}'""")
        assert run.answer("run")["selection"] == "credential github=login"
        assert run.finish().output.endswith("*" * len(TOKEN))
        assert [
            (each.json(), each.headers["authorization"]) for each in forge.seen if each.body
        ] == [({"title": "t"}, f"Bearer {TOKEN}")]

        run.begin(OTHER_GIT)
        run.question()
        given = {"env": {"MINE": "made-up-later"}}
        assert user.enforcer("credential", "last", "git.example=env:MINE", **given).returncode == 0
        run.finish()
        assert logins(forge)[-2:] == [None, basic("x-access-token", "made-up-later")]
    assert [record["answer"] for record in run.journal("answered")] == ["run", "granted"]


def test_no_helper_is_started_whose_files_the_run_could_change_meanwhile(user):
    lib = user.write(user.home / "tools/lib", "touch ~/ran; echo username=me; echo password=x\n")
    set_helper(user, str(user.write(user.home / "helper", f"#!/bin/sh\n. {lib}\n", 0o755)))
    with closing(Session(user, "write ~/tools/")) as run:
        refused = user.enforcer("credential", run.id, "github=login")
    assert f"still going may write '{lib}'" in refused.stderr
    assert not (user.home / "ran").exists()


def test_a_helper_reads_no_command_line_once_a_run_could_link_to_one(user):
    set_helper(
        user, f"!cat /proc/{os.getpid()}/cmdline >&2 && echo username=a && echo password=b #"
    )
    with closing(Session(user, "write ./")) as run:
        assert user.enforcer("credential", run.id, "github=login").returncode == 0
        run.give(f"write {user.mkdir(user.home / '.config/tool')}/")
        assert "gave none" in user.enforcer("credential", run.id, "github=login").stderr


@pytest.mark.needs_service("root and other users cannot reach a rootless run at all")
def test_nobody_else_adds_one_and_a_no_takes_no_login(user, other_user, root, forge):
    log_in_with_gh(user)
    with closing(Session(user, *GRANTS, flags=[*forge.flags, "--ask"])) as run:
        command, theirs = ("credential", run.id, "github=env:T"), {"T": "made-up-theirs"}
        assert other_user.enforcer(*command, env=theirs).returncode == 1
        assert "only the user who started" in root.enforcer(*command, env=theirs).stderr
        assert "only the user" in run.do(f"T=made-up-own enforcer {' '.join(command)}").output
        run.begin(API)
        run.answer("no")
        assert "wants a login" in run.finish().output
        assert "wants a login" in run.do(API).output
        assert user.enforcer("credential", run.id, "github=login").returncode == 0
        run.do(API)
    assert logins(forge) == [None, None, f"Bearer {TOKEN}"]
