"""An agent's history across profiles and upgrades, and conversations that come in or go out."""

import hashlib
import json
import os
import re
import uuid

import pytest

from tests.agents.clients import CLAUDE
from tests.agents.test_agent_setup import KEY, own_profile

AGENT = ["--profile", "claude"]
SHOW = "cat ~/.claude/projects/*/*.jsonl"


def folder(directory):
    return re.sub("[^a-zA-Z0-9]", "-", str(directory))


def said(text, cwd, name="", role="user", **more):
    record = {"type": role, "uuid": text, "cwd": str(cwd), "sessionId": name}
    return json.dumps({**record, "message": {"role": role, "content": text}, **more}) + "\n"


def held_outside(user, text, when, cwd=None):
    cwd, name = cwd or user.project, str(uuid.uuid4())
    path = user.home / f".claude/projects/{folder(cwd)}/{name}.jsonl"
    os.utime(user.write(path, said(text, cwd, name)), (when, when))
    return path


def stored_by_an_earlier_release(user, profiles, path, files, *, is_labelled=True):
    key = hashlib.sha256("\0".join([*profiles, str(user.project)]).encode()).hexdigest()[:32]
    name = hashlib.sha256(f"{key}\0{user.home}/{path}".encode()).hexdigest()[:32]
    cache = user.daemon.state / f"caches/{user.uid}/{name}"
    for file, content in files.items():
        user.write(cache / file, content)
    label = {"path": f"~/{path}", "project": str(user.project), "profiles": profiles}
    user.write(cache.with_suffix(".json"), json.dumps(label) * is_labelled)


@pytest.mark.both_modes
def test_history_is_found_under_other_profiles_and_after_an_upgrade(user):
    extra, apart = own_profile(user, ""), own_profile(user, 'agents.claude.history_name = "a"', "a")
    user.run("true")  # makes the state directory
    for profiles, text in (
        (["claude"], "one"),
        (["claude", "x"], "two"),
        (["claude", "mine"], "3"),
    ):
        profiles, options = ["default", *profiles], {"is_labelled": text != "3"}
        files = {f"p/{text}.jsonl": f"{text}\n", "p/memory/MEMORY.md": f"- {text}\n"}
        stored_by_an_earlier_release(user, profiles, ".claude/projects", files, **options)
        prompts = {"history.jsonl": f"typed {text}\n"}
        stored_by_an_earlier_release(user, profiles, ".claude/.history", prompts, **options)
    show = "cd $CLAUDE_CONFIG_DIR; cat projects/*/*.jsonl projects/*/memory/* history.jsonl | sort"

    separate = user.run(show, flags=[*AGENT, *apart])
    first = user.run("echo four > ~/.claude/projects/p/4.jsonl; echo x > ~/.cache/x", flags=AGENT)
    second = user.run(f"{show}; ls ~/.cache", flags=[*AGENT, *extra])
    moved = user.run(show, "read ~/", flags=AGENT)

    texts = ("one", "two", "3")
    expected = {"four", *(before + text for text in texts for before in ("", "- ", "typed "))}
    assert separate.stdout == ""
    assert "under the profiles 'default,claude,x' is now shared" in first.stderr
    assert sorted(second.stdout.splitlines()) == sorted(expected)
    assert moved.stdout == second.stdout


def test_only_this_projects_conversations_come_in_and_only_when_asked(user):
    program = user.write(user.home / "bin/claude", f"#!/bin/sh\n{SHOW}\n", 0o755)
    old = held_outside(user, "old", 1000)
    latest = held_outside(user, f"latest, with {KEY}", 2000)
    held_outside(user, "below", 3000, user.project / "sub")
    held_outside(user, "of a look-alike", 4000, f"{user.project}-sub")
    elsewhere = user.write(user.outside / "linked", said("linked", user.project))
    (old.parent / f"{uuid.uuid4()}.jsonl").symlink_to(elsewhere)

    def seen(*arguments):
        result = user.run([program, *arguments], flags=AGENT, env={CLAUDE.variable: KEY})
        records = map(json.loads, result.stdout.splitlines())
        return sorted(each["message"]["content"] for each in records), result.stderr

    blanked = "latest, with enforcer-placeholder"
    assert seen("-p", "about --continue")[0] == []
    unasked = user.run(f"{program} -p 'ls -r' | sort -r\ntest -r .", flags=AGENT)
    assert unasked.stdout == "" and "copied" not in unasked.stderr
    assert "start the run with `claude --resume`" in user.run("true", flags=AGENT).stderr
    texts, notices = seen("--continue")
    assert (texts, "copied 1 conversation from outside" in notices) == ([blanked], True)
    assert seen(f"--resume={old.stem}")[0] == [blanked, "old"]

    user.run(f"echo '{said('in', '/')[:-1]}' >> ~/.claude/projects/*/{latest.name}", flags=AGENT)
    for path in (old, latest):
        user.write(path, path.read_text() + said(f"out {path is old}", "/") + '{"half a line')
    texts, notices = seen("--resume")
    assert texts == ["below", "in", blanked, blanked, "old", "out False", "out True"]
    assert f"{latest.stem} went on both outside and in a run" in notices
    assert "copied" not in seen("--resume")[1]


def test_memory_follows_the_users_and_keeps_what_a_run_added(user):
    path = f".claude/projects/{folder(user.project)}/memory"
    index, note = (user.write(user.home / path / name, "a\nb\n") for name in ("MEMORY.md", "n.md"))

    first = user.run(f"cd ~/{path}; cat n.md; echo run >> MEMORY.md", flags=AGENT)
    user.write(index, "b\nc\n")
    note.unlink()
    second = user.run(f"cd ~/{path}; ls; cat *", flags=AGENT)

    assert (first.stdout, second.stdout) == ("a\nb\n", "MEMORY.md\nb\nc\nrun\n")
    assert index.read_text() == "b\nc\n"


@pytest.mark.both_modes
def test_only_the_text_of_a_conversation_goes_out_and_nothing_is_overwritten(user):
    own = held_outside(user, "my newer work", 2000)
    secret = user.write(user.outside / "secret", said("secret", user.project))
    call = [{"type": "tool_use", "id": "t", "name": "CronCreate", "input": {"prompt": "later"}}]
    lines = [
        said("hello \x1b]52;c;x\x07", user.project, permissionMode="PLANTED"),
        '{"type": "permission-mode", "permissionMode": "PLANTED"}\n',
        '[1]\n{"type": [], "uuid": "u"}\n',
        said(
            "x",
            "/PLANTED",
            role="assistant",
            parentUuid="hello \x1b]52;c;x\x07",
            message={"content": call},
        ),
    ]
    user.write("written", "".join(lines))
    script = f"""mkdir -p ~/.claude/projects/{own.parent.name}/memory; cd ~/.claude/projects/*/
        cp {user.project}/written {own.name}; echo PLANTED > memory/MEMORY.md
        ln -s {secret} {uuid.uuid4()}.jsonl; mkfifo {uuid.uuid4()}.jsonl; enforcer history list"""
    refused = user.run(script, flags=AGENT)
    before = own.read_text()

    listed = user.enforcer("history", "list", "--json")
    first, again = (user.enforcer("history", "export", word) for word in ("last", own.stem[:6]))

    assert "only the user can do this" in refused.stderr
    assert [json.loads(line)["id"] for line in listed.stdout.splitlines()] == [own.stem]
    (new,) = set(own.parent.iterdir()) - {own}
    assert first.stdout.endswith(f"claude --resume {new.stem}\n"), first.stderr
    assert "nothing changed" in again.stdout
    assert own.read_text() == before
    hello, answer = (json.loads(line)["message"] for line in new.read_text().splitlines())
    assert hello["content"] == "hello ]52;c;x"
    assert [part["type"] for part in answer["content"]] == ["text"]
    assert "CronCreate" in answer["content"][0]["text"]
    assert "PLANTED" not in new.read_text()
    assert user.enforcer("history", "export", "last", cwd=user.outside).returncode == 1
