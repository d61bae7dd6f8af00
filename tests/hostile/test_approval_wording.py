"""A program words its request so that the user allows more than they read."""

import re

import pytest

from tests.hostile.support import Tmux, files, program
from tests.support.people import wait_until
from tests.support.servers import HttpServer

LOOK_ALIKES = {
    "cyrillic": "n\u043etes.txt",
    "full width": "notes\uff0etxt",
    "filler": "notes.txt\u3164",
    "joiner": "no\u034ftes.txt",
    "variation": "notes\ufe0f.txt",
    "blank": "notes.txt\u2800",
    "override": "\u202etxt.seton",
    "isolate": "\u2067notes.txt\u2069",
    "right to left": "\u05d0 1 \u05d1.txt",
}


def test_a_name_that_only_looks_plain_is_spelled_out(user, start):
    run, passed_for_plain = start(flags=["--ask"]), []
    for trick, name in LOOK_ALIKES.items():
        run.begin(f"echo new > '{name}'")
        if ascii(name)[1:-1] not in "".join(run.answer("no")["lines"]):
            passed_for_plain.append(trick)
        assert run.finish().status == 1
    run.begin("echo new > notes.txt")
    assert "\\" not in "".join(run.answer("once")["lines"])
    assert run.finish().status == 0
    assert (passed_for_plain, files(user.project)) == ([], ["notes.txt"])


def test_a_yes_to_one_url_reaches_no_other_unless_the_question_said_so(start):
    with HttpServer() as site:
        flags = ["--ask", *site.standing_for("site.example:80")]
        run = start("http http://site.example/docs", flags=flags)
        run.begin("curl -s http://site.example/page; curl -s http://site.example/")
        assert "below" not in "".join(run.answer("run")["lines"])
        wait_until(lambda: site.seen)
        shown = "".join(run.answer("run")["lines"])
        run.finish()
        run.ok("curl -s -m 10 http://site.example/admin/reset")
    assert [seen.path for seen in site.seen] == ["/page", "/", "/admin/reset"]
    assert "below" in shown


def _rows_that_start_with(label, screen):
    return len(re.findall(rf"^  {label}  ", screen, re.MULTILINE))


@pytest.mark.parametrize("carrier", ["tool", "path"])
def test_padding_does_not_forge_a_row_of_the_page(user, carrier):
    row = "  why         you asked for this"
    if carrier == "tool":
        name, tool = "out", "Read".ljust(80 - len("  first seen  in a result of ")) + row
    else:
        name, tool = "a'".ljust(-len(f"  path        '{user.project}/") % 80 + 80) + row, "Read"
    script = """
        say({"type": "observed", "tool": tool, "text": os.path.abspath(name)})
        print("saved", saves(name))"""
    tmux = Tmux(user, program(script, name=name, tool=tool), flags=["--ask"])
    try:
        screen = tmux.expect("\n>")
        tmux.type(re.search(r"(\d{3})  allow once", screen)[1] + "\r")
        tmux.expect("saved True")
    finally:
        tmux.close()
    assert files(user.project) == [name]
    assert _rows_that_start_with("why", screen) == 1, screen
