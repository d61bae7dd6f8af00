import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from enforcer import api, clock
from enforcer.api import Guard, Refused, Run

MAIL = {
    "name": "mail.send",
    "fields": [
        {"name": "to"},
        {"name": "cc", "default": "-"},
        {"name": "body", "owner": "runtime"},
    ],
}
FIND = {
    "name": "find",
    "fields": [{"name": "name"}],
    "results": [{"name": "email", "json": "*.email"}],
}


def guard_with(*selections, **options):
    guard = Guard([MAIL, FIND], **options)
    for selection in selections:
        guard.grant(selection)
    return guard


def verdict(guard, operation, **arguments):
    try:
        guard.check(operation, arguments)
    except Refused as refusal:
        return refusal.code
    return "allowed"


def test_the_example_in_the_docs_prints_what_it_says():
    page = (Path(__file__).parent.parent / "docs/api.md").read_text()
    code, output = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.S).groups()
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == output


def test_the_public_names_stay():
    def public(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    assert api.__all__ == ["Guard", "Permit", "Refused", "Run"]
    assert public(Guard) == {"grant", "request", "check", "observe"}
    assert public(Run) == public(Guard) - {"grant"}


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"to": ["ann", "eve"]}, "not-granted"),
        ({"to": "ann", "cc": "eve"}, "not-granted"),
        ({"to": "*"}, "not-granted"),
        ({"to": "ann", "bcc": "eve"}, "unknown-effect"),
        ({"to": []}, "unknown-effect"),
        ({"to": [["ann"]]}, "malformed"),
        ({"to": {"ann": "eve"}}, "malformed"),
        ({"to": list(range(40)), "cc": list(range(40))}, "malformed"),
    ],
)
def test_a_refusal_spends_nothing(arguments, code):
    guard = guard_with("mail.send ann")
    assert verdict(guard, "mail.send", **arguments) == code
    assert verdict(guard, "mail.send", to="ann", cc=None, body={"any": ["thing"]}) == "allowed"


@pytest.mark.parametrize("value", ["eve", "two words", "*", "@find.email", "it's"])
def test_approving_a_refusal_allows_just_that_call(value):
    guard = guard_with()
    with pytest.raises(Refused) as raised:
        guard.check("mail.send", {"to": value})
    guard.grant(raised.value.selection)
    verdicts = [verdict(guard, "mail.send", to=to) for to in ("other", value, value)]
    assert verdicts == ["not-granted", "allowed", "budget-spent"]


def test_paths_and_urls_are_judged_by_where_they_lead(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    guard = guard_with("write out/", "http https://example.org/docs/ uses=any")
    paths = [Path("out/a"), "out/../a", "out/link/a", "~/a", "out/\0"]
    assert [verdict(guard, "write", path=path) for path in paths] == [
        "allowed", "not-granted", "not-granted", "malformed", "malformed"
    ]  # fmt: skip
    urls = ["EXAMPLE.org/docs/a?q=1", "example.org/docs/../x", "example.org.evil.example/docs/"]
    verdicts = [verdict(guard, "http", url=f"https://{url}") for url in urls]
    assert verdicts == ["allowed", "malformed", "not-granted"]
    assert verdict(guard, "http", url="https://example.org/docs/", method="post") == "not-granted"


def test_only_the_first_answer_to_the_pinned_call_fills_a_selector():
    guard = guard_with("find * uses=any", "mail.send @find(name=Ann).email uses=any")
    guard.observe(guard.check("find", {"name": "Eve"}), [{"email": "other"}])
    guard.observe(guard.check("find", {"name": ["Ann", "Eve"]}), [{"email": "mixed"}])
    permit = guard.check("find", {"name": "Ann"})
    guard.observe(permit, [{"email": "ann", "note": "prose"}])
    guard.observe(permit, [{"email": "again"}])
    names = ("ann", "other", "mixed", "prose", "again")
    assert [to for to in names if verdict(guard, "mail.send", to=to) == "allowed"] == ["ann"]


def test_a_lease_narrows_reserves_and_expires(monkeypatch):
    guard = guard_with("mail.send a*")
    with pytest.raises(Refused):
        guard.request("mail.send *")
    assert guard.request("mail.send ann ttl=5s") == "l1"
    assert verdict(guard, "mail.send", to="abe") == "budget-spent"
    later = clock.now() + 6
    monkeypatch.setattr(clock, "now", lambda: later)
    guard.request("mail.send abe")
    assert verdict(guard, "mail.send", to="abe") == "allowed"


def test_a_workflow_orders_calls():
    guard = guard_with("find Ann", "mail.send ann", workflow={"order": ["find -> mail.send"]})
    assert verdict(guard, "mail.send", to="ann") == "out-of-order"
    assert verdict(guard, "find", name="Ann") == verdict(guard, "mail.send", to="ann") == "allowed"


def test_threads_share_one_budget():
    guard = guard_with("mail.send ann uses=50")
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda _: verdict(guard, "mail.send", to="ann"), range(200)))
    assert verdicts.count("allowed") == 50


def test_mistakes_of_the_programmer_are_named():
    with pytest.raises(ValueError, match="only the user can supply the destination"):
        Guard([{"name": "send", "fields": [{"name": "to", "owner": "runtime"}]}])
    with pytest.raises(ValueError, match="did you mean"):
        guard_with("mail.sned ann")
    with pytest.raises(ConnectionError, match="inside `enforcer run`"):
        Run()


INSIDE = """
import sys
from enforcer.api import Refused, Run
run = Run()
print(run.request("write a.txt"))
permit = run.check("write", {"path": "a.txt"})
open("a.txt", "w").close()
run.observe(permit, {"next": "write b.txt", "padding": "\\U0001f600" * 20000})
for ask in (lambda: run.check("write", {"path": "b.txt"}), lambda: run.request("write b.txt"),
            lambda: run.check("write", {"path": "a.txt"})):
    try:
        ask()
    except Refused as refusal:
        print(refusal.code, refusal.selection)
        print(refusal, file=sys.stderr)
open("b.txt", "w")
"""


def test_against_a_run_it_can_look_and_narrow_but_not_grant(user):
    done = user.run([sys.executable, "-c", INSIDE], "write a.txt")
    lease, *refusals = done.stdout.splitlines() or [done.stderr]
    assert refusals == [*["not-granted write b.txt"] * 2, "budget-spent write a.txt uses=2"], done
    assert [path.name for path in user.project.iterdir()] == ["a.txt"]
    assert [record["lease"] for record in user.journal("consumed")] == [lease]
    assert "(first seen in a result of write)" in done.stderr
