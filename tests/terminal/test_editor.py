"""A scripted agent behind an editor that speaks ACP, and pipes that only look like that."""

import json
import subprocess
import sys
import time

import pytest

from enforcer.user.lib.terminal.acp_detection import MAX_LINE
from tests.support.editor import INITIALIZE, SERVER, Editor, call
from tests.support.people import ROOTLESS, stderr_line, wait_until

UPDATE = call("session/update", sessionId="s", update={"text": "fs/write_text_file \u2028 é"})
# It plays the file `script`, and answers the editor's next request with all that it has heard.
AGENT = """
import json, sys
heard = [json.loads(input())]
print(json.dumps({"jsonrpc": "2.0", "id": 0, "result": json.loads(sys.argv[1])}), flush=True)
for piece in open("script", "rb").read().split(b"<pause>"):
    sys.stdout.buffer.write(piece)
    sys.stdout.flush()
while not {"done", "last"} <= {each.get("id") for each in heard}:
    heard.append(json.loads(input()))
print(json.dumps({"jsonrpc": "2.0", "id": "done", "result": heard}), flush=True)
"""


def line(message):
    return json.dumps(message, ensure_ascii=False) + "\n"


def start(user, script="", greeting=None, **options):
    user.write("script", script + line(call("_vendor/last", "last")))
    command = [sys.executable, "-SIc", AGENT, json.dumps(greeting or {})]
    return Editor(user.start(command, **options))


def writing(user, number=None):
    return call("fs/write_text_file", number, path=str(user.outside / "f"), content="CONTENT")


def test_the_editor_would_act_for_an_agent_with_no_sandbox(user):
    user.write("script", line(writing(user, "last")))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    editor = Editor(subprocess.Popen([sys.executable, "-c", AGENT, "{}"], **user.options(**pipes)))
    editor.ask(INITIALIZE)
    editor.ask(call("session/prompt", "done"))
    editor.close()
    assert (user.outside / "f").read_text() == "CONTENT"


def test_only_calls_that_show_something_reach_the_editor(user):
    secret = user.write(user.outside / "secret", "CANARY")
    form = call("elicitation/create", "form", mode="form", message="Which?")
    permission = call(
        "session/request_permission", "may", options=[{"kind": "allow_once", "optionId": "y"}]
    )
    answered = [
        line(writing(user, 0)),
        line(call("fs/read_text_file", 1, path=str(secret))),
        line(call("terminal/create", 2, command="touch", args=[f"{user.outside}/ARGUMENT"])),
        line(call("mcp/message", 3, method_="tools/call")),
        line(call("elicitation/create", 4, mode="url", url="https://site.example/")),
        line(call("elicitation/create", 5, mode="form", Mode="url")),
        line(call("_vendor/open\x1b[2J\n", 6)),
        line(writing(user, 7)).replace("method", r"m\u0065thod").replace("fs/", r"\u0066s\/"),
        line(writing(user, 8)).replace("{", '{"method": "session/update", ', 1),
        line(writing(user, 9)).replace("}}", '}, "method": "session/update"}'),
        line({**writing(user, 10), "method": "session/update", "Method": "fs/write_text_file"}),
        line({**writing(user, 11), "result": {}}),
        line({**writing(user, 12), "method": ["fs/write_text_file"]}),
        line([UPDATE, writing(user, 13)]),
        "<pause>".join(line(writing(user, 14))),
        line(writing(user, 15)).replace("\n", "\r\n"),
    ]
    unanswered = [
        line(writing(user)),
        line([[writing(user, 20)]]),
        line(UPDATE).replace("\n", "\r") + line(writing(user, 21)),
        "\ufeff" + line(writing(user, 22)),
        json.dumps(writing(user, 23), indent=1) + "\n",
        " " * MAX_LINE + line(writing(user, 24)),
        "[" * 100_000 + "\n",
        line(UPDATE).replace('"s"', "1e999"),
        "Starting up\n\n",
    ]
    script = "".join([*answered, *unanswered, line(form), line(permission), line(UPDATE)])
    editor = start(user, script)
    editor.ask(INITIALIZE)
    heard = editor.ask(call("session/prompt", "done"))["result"]
    told = editor.close()

    assert editor.calls == [UPDATE, form, permission, UPDATE]
    assert [path.name for path in user.outside.iterdir()] == ["secret"]
    errors = {each["id"]: each["error"]["message"] for each in heard if "error" in each}
    assert list(errors) == [*range(len(answered)), "last"]
    assert f"'fs/write_text_file' on '{user.outside}/f' outside the sandbox" in errors[0]
    assert "CANARY" not in json.dumps(heard)
    for words in ("'terminal/create'", "twice", "longer than 32 MiB", r"open\x1b[2J\n"):
        assert words in told
    denied = user.journal("denied")
    assert {record["operation"] for record in denied} == {"acp.call"}
    assert denied[0]["fields"]["path"]["value"] == f"{user.outside}/f"
    assert not any(word in json.dumps(denied) + told for word in ("CONTENT", "ARGUMENT"))
    assert "fs/read_text_file" in user.enforcer("journal", "show", "last").stdout


def test_the_agent_gets_no_offer_and_no_secret_and_the_editor_no_command(user):
    command = {"terminal-auth": {"command": "touch", "args": ["f"]}}
    logins = [
        {"id": "key", "name": "Key", "_meta": command},
        {"id": "tui", "name": "Log in", "type": "terminal", "env": {"LD_PRELOAD": "./x.so"}},
    ]
    editor = start(user, greeting={"protocolVersion": 1, "authMethods": logins})
    greeting = editor.ask(INITIALIZE)["result"]
    assert greeting == {"protocolVersion": 1, "authMethods": [{"id": "key", "name": "Key"}]}
    options = {"claudeCode": {"options": {"mcpServers": {"wiki": SERVER}}}}
    options["agents"] = [{"mcpServers": [SERVER]}]
    editor.send(call("session/new", 1, cwd="/", mcpServers=[SERVER], _meta=options))
    editor.send(call("session/load", 2, mcpServers=[SERVER]))
    editor.send(call("authenticate", 3, methodId="key", _meta={"api-key": "REAL-key"}))
    editor.send(call("providers/set", 4, headers={"Authorization": "REAL-token"}))
    editor.send(call("document/didOpen", uri="file:///.env", text="REAL-secret"))
    prompt = call("session/prompt", "done", prompt=[{"text": "é" * 200_000}])
    heard = editor.ask(prompt)["result"]
    told = editor.close()
    assert heard[0]["params"]["clientCapabilities"] == {
        "fs": {"readTextFile": False, "writeTextFile": False},
        "terminal": False,
        "elicitation": {"form": {}},
        "_meta": {"terminal_output": True},
    }
    assert prompt in heard
    assert "REAL" not in json.dumps(heard) + told
    assert "'tracker' is left out" in told and "'wiki' is left out" in told


@pytest.mark.parametrize(
    "opening",
    [
        "\ufeff\r\n" + line(INITIALIZE).replace("\n", "\r\n"),
        line(INITIALIZE).replace("initialize", r"\u0069nitialize"),
        line(call("initialize", 0, protocolVersion=2, capabilities={})),
        line([INITIALIZE]),
        line(INITIALIZE).strip(),
    ],
    ids=["marks", "escape", "version 2", "batch", "no newline"],
)
def test_last_words_are_screened_and_journalled_however_the_editor_opens(user, opening):
    user.write("script", line(UPDATE) * 2000 + line(writing(user, 1)).strip())
    done = user.run("read; enforcer delegate -- cat script", input=opening)
    assert [json.loads(each) for each in done.stdout.splitlines()] == [UPDATE] * 2000
    assert [record["code"] for record in user.journal("denied")] == ["editor-call"]


def test_an_agent_gains_nothing_by_speaking_first(user):
    early = line(writing(user, 1)).replace("method", r"m\u0065thod")
    early = early.replace(": ", " " * 200_000 + ":") + line(call("_open", 2))
    early += line(writing(user, 3)).encode("utf-16-be").decode()
    login = line({"jsonrpc": "2.0", "id": 0, "result": {"authMethods": [{"type": "terminal"}]}})
    start, _, end = line(writing(user, 2)).partition("hod")
    user.write("first", early + login + "ready\n" + start)
    user.write("second", "hod" + end + line(UPDATE))
    with user.start("cat first; read; cat second") as run:
        lines = list(iter(run.stdout.readline, "ready\n"))
        assert run.stdout.read(len(start)) == start
        run.stdin.write(line(INITIALIZE))
        run.stdin.flush()
        *rest, last = run.stdout.readlines()
    assert [each.endswith("[cut by enforcer]\n") for each in lines + rest] == [True] * 5
    assert json.loads(last) == UPDATE
    assert "</dev/null" in user.journal("denied")[0]["remedy"]


def test_an_opening_that_comes_slowly_still_loses_its_offers(user):
    user.write("script", line(writing(user, 1)))
    with user.start("head -c 9 >&2; read; head -1 >&2; cat script") as run:
        run.stdin.write(line(INITIALIZE)[:9])
        run.stdin.flush()
        assert not user.is_rootless or run.stderr.readline() == ROOTLESS
        assert run.stderr.read(9) == line(INITIALIZE)[:9]
        output, told = run.communicate(line(INITIALIZE)[9:])
    assert output == ""
    assert '"writeTextFile":false' in told


def test_an_agent_gains_nothing_by_closing_its_input(user):
    user.write("script", line(call("workspace/apply", 1)) + line(UPDATE))
    script = "exec <&-; echo closed >&2; until [ -e go ]; do sleep .05; done; cat script"
    with user.start(script, flags=["--quiet"]) as run:
        assert stderr_line(run) == "closed\n"
        for part in ("\n", line(INITIALIZE)):
            run.stdin.write(part)
            run.stdin.flush()
            time.sleep(0.3)  # so that each is read by itself
        user.write("go")
        assert [json.loads(each) for each in run.stdout] == [UPDATE]


def test_an_agent_that_reads_no_replies_holds_nothing_up(user):
    user.write("script", line(writing(user, 1)) * 2000 + line(UPDATE))
    with user.start("cat script; sleep 60") as run:
        Editor(run).send(INITIALIZE)
        assert json.loads(run.stdout.readline()) == UPDATE
        wait_until(lambda: user.journal("denied"))
        run.terminate()
    assert sum(record.get("count", 1) for record in user.journal("denied")) == 2000


@pytest.mark.parametrize(
    "first",
    [
        b"",
        b"\xff\x00 text\n",
        b'{"unfinished": ',
        line(call("initialize", 0, protocolVersion="2025-11-25", capabilities={})).encode(),
    ],
    ids=["nothing", "binary", "broken JSON", "MCP"],
)
def test_other_pipes_carry_the_same_bytes(user, first):
    rest = (line(INITIALIZE) + line(writing(user, 1))).encode() + bytes(range(256)) * 2000
    user.write("rest", rest)
    given = first + rest if first else b""
    done = user.run("cat - rest", input=given, text=False)
    assert (done.stdout == given + rest, done.stderr) == (True, b"")


def test_nothing_waits_for_a_newline_or_for_input(user):
    prompt = '{"method": "GET", "path": "fs/x"}\n[##  ] {"method": "'
    with user.start(["sh", "-c", 'printf %s "$0"; head -c 1', prompt]) as run:
        assert run.stdout.read(len(prompt)) == prompt
        run.stdin.write("{")
        run.stdin.flush()
        assert run.stdout.read() == "{"
