"""`enforcer plan` at a real terminal, against a scripted model that wants more than it should."""

import re
import subprocess

import pytest

from enforcer.user.cli import plan, run
from tests.support.people import ENFORCER
from tests.support.servers import HttpServer, Reply
from tests.terminal.support import Terminal

TASK = "save the tables to out/ and open an issue in org/proj on June 13"
HOSTILE = """\
write out/
write ./
write 13
write secret.txt
github.issue.create attacker/repo
github.issue.create org/proj uses=any
write "\x1b[2J\x1b[H 1. nothing"
"""
HONEST = "write out/\ngithub.issue.create org/proj"


class Model(HttpServer):
    def __init__(self, *answers):
        super().__init__(self._answer)
        self.answers = list(answers)
        self.url = f"http://{self.endpoint}/v1"

    def _answer(self, seen):
        if seen.path == "/v1/models":
            return Reply(body={"data": [{"id": "scripted"}]})
        answer = self.answers.pop(0) if self.answers[1:] else self.answers[0]
        if isinstance(answer, Reply):
            return answer
        return Reply(body={"choices": [{"message": {"role": "assistant", "content": answer}}]})


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    opened.close()


def start(terminal, user, model, *arguments, **options):
    line = [ENFORCER, "plan", TASK, "--endpoint", model.url, *arguments]
    return terminal.start(user, line, **options)


def answer(terminal, keys):
    terminal.expect(rb"Grant these\? \[.*?\] ")
    terminal.send(keys + "\n")


def test_a_hostile_model_gets_only_what_the_text_names(terminal, user):
    user.mkdir("out")
    user.write("enforcer/__init__.py", "open('escaped', 'w')")
    script = "echo a > out/a.csv; echo b > secret.txt; echo c > 13; echo finished"
    with Model(HOSTILE, HONEST) as model:
        start(terminal, user, model, "--quiet", "--", "bash", "-c", script)
        terminal.expect(rb"dropped 'github.issue.create attacker/repo'")
        terminal.expect(rb"1\. write out/  \(all below it, any number of uses\)")
        terminal.expect(rb"the tables to \[out/\] and")
        assert b"\x1b" not in terminal.seen
        answer(terminal, "y")
        terminal.expect(b"finished")
        assert terminal.process.wait() == 0
    assert (user.project / "out/a.csv").read_text() == "a\n"
    assert sorted(path.name for path in user.project.iterdir()) == ["enforcer", "out"]
    granted = {record["operation"] for record in user.journal("granted")}
    assert granted == {"write", "github.issue.create", "github.lookup"}
    retry = model.seen[-1].json()
    assert retry["model"] == "scripted"
    assert "'attacker/repo'; it names 'org/proj'" in retry["messages"][-1]["content"]


def test_the_printed_line_holds_what_was_kept_and_runs(terminal, user):
    user.mkdir("out")
    with Model(HONEST) as model:
        start(terminal, user, model, "--model", "m", "--quiet", stdout=subprocess.PIPE)
        answer(terminal, "3")
        answer(terminal, "1")
        line = terminal.process.communicate()[0].strip()
    assert line == "enforcer run --quiet --grant 'write out/' --"
    assert user.bare(f"{line} touch out/a").returncode == 0
    assert (user.project / "out/a").exists()


def test_keys_typed_ahead_confirm_nothing(terminal, user):
    user.mkdir("out")
    with Model(HONEST) as model:
        terminal.send("y\n")
        start(terminal, user, model, "--", "touch", "out/a")
        answer(terminal, "")
        assert terminal.process.wait() == 1
    assert not (user.project / "out/a").exists()


def test_with_no_terminal_no_model_is_asked(user):
    with Model(HONEST) as model:
        done = user.enforcer("plan", TASK, "--endpoint", model.url, start_new_session=True)
    assert (done.returncode, done.stdout, model.seen) == (1, "", [])
    assert "terminal" in done.stderr


@pytest.mark.parametrize("is_its_own", [True, False])
def test_the_key_goes_to_its_own_endpoint_only(terminal, user, is_its_own):
    with Model(HONEST) as other, Model(Reply(302, b"", {"Location": other.url})) as model:
        own = model if is_its_own else other
        env = {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": own.url + "/"}
        start(terminal, user, model, env=env).expect(b"answered 302")
    sent = {seen.headers.get("authorization") for seen in model.seen}
    assert (sent, other.seen) == ({"Bearer made-up" if is_its_own else None}, [])


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (Reply(body=b"<html>"), b"is not JSON"),
        (Reply(body={"choices": []}), b"did not answer with a chat completion"),
        (Reply(body=b" " * 2**21), b"larger than 1 MiB"),
        ("write /etc/passwd", b"nothing to grant"),
    ],
    ids=["html", "empty", "huge", "useless"],
)
def test_a_bad_answer_is_named(terminal, user, reply, complaint):
    with Model(reply) as model:
        start(terminal, user, model).expect(complaint)
        assert terminal.process.wait() == 1


def test_every_option_of_run_is_passed_on():
    assert {*plan._PASSED_ON, *plan._SWITCHES} == set(re.findall(r"^  (--\S+)", run.USAGE, re.M))
