"""Selections as people type them, and what each kind of word covers."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enforcer.authority import grants
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import Selection, spell
from enforcer.authority.sources import Source
from tests.authority.support import HOME, OPERATIONS, ORIGIN, PROJECT, Desk, said, selection


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("\ufeff  write\tout//./a.csv \r\n", "write out/a.csv"),
        (f"write {PROJECT}/x/../a.csv uses=1", "write a.csv"),
        ("write 'café menu.txt'", 'write "café menu.txt"'),
        ("write ../notes.txt", "write ~/notes.txt"),
        ("write ./ uses=any", "write ./"),
        ("write 'out/*.xlsx' ttl=10m uses=02", "write out/*.xlsx uses=2 ttl=600s"),
        ("connect DB.Example.:05432", "connect db.example:5432"),
        ("connect Bücher.example:443", "connect xn--bcher-kva.example:443"),
        ("connect *:0443 uses=any", "connect *:443"),
        ("connect localhost:1-65535 uses=1", "connect localhost:* uses=1"),
        ("connect a.example:80-080", "connect a.example:80"),
        ("http HTTPS://*:443 uses=any", "http https://*/"),
        ("http http://*.Example.org:81 uses=1", "http http://*.example.org:81/"),
        ("connect [::ffff:192.0.2.1]:80", "connect 192.0.2.1:80"),
        (
            "http HTTPS://Example.org:443/a%20b/ method='post, get'",
            "http https://example.org/a%20b/ method=GET,POST",
        ),
        ("github.issue.create https://GitHub.com/Org/Proj.git/", "github.issue.create org/proj"),
        (
            "git.push git@github.com:Org/Proj.git ref=refs/heads/a",
            "git.push github.com/org/proj ref=a",
        ),
        (
            "npm.download https://r.example package=@types/*",
            "npm.download https://r.example/ package=@types/*",
        ),
        ("mail.send @alice", "mail.send @alice"),
        ("mail.send @@john.doe", "mail.send @@john.doe"),
        (
            "mail.send @ci.build(id=07,project='a, b').author",
            'mail.send "@ci.build(id=7,project=a, b).author"',
        ),
        ("tool.call send to=@@a.b .uses=3 uses=2", "tool.call send to=@@a.b .uses=3 uses=2"),
    ],
)
def test_it_means_what_the_clean_spelling_does(typed, clean):
    parsed = selection(typed)
    assert parsed == selection(clean)
    assert spell(parsed, OPERATIONS[parsed.operation], ORIGIN) == clean
    Desk(typed)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "it is empty"),
        ("write", "the path is missing"),
        ("write  uses=any", "the path is missing"),
        ("Write a", "did you mean 'write'"),
        ("write my file.txt", "in quotes if it holds spaces"),
        ("write it's", "double quotes"),
        ("write \u201ca b\u201d", "curly quotes"),
        ("write\u00a0a", "no-break space"),
        ("write out/**", "trailing slash"),
        ("write /", "root directory"),
        ("write a uses=0", "from 1 up"),
        ("write a uses=1 uses=2", "given twice"),
        ("write a ttl=10", "such as 30s"),
        ("write " + "a" * 9000, "longer than 8192"),
        ("connect example.org", "has no port"),
        ("connect https://example.org", "is a URL"),
        ("connect *.org:443", "too wide"),
        ("connect *", "'*:PORT'"),
        ("connect localhost:9-1", "write 1-9"),
        ("http *", "as in https://*/"),
        ("http https://*/docs/", "as in https://*/"),
        ("pypi.download https://*/", "takes no '*'"),
        ("connect 127.1:80", "neither a host name nor an address"),
        ("http https://me:secret@example.org/", "--credential"),
        ("github.issue.create org/proj title=x", "supplied by the program"),
        ("mail.send a via=x", "supplied by the operation's description"),
        ("git.delete org/proj", "also needs ref="),
        ("mail.send @john.doe", "write '@@john.doe'"),
        ("mail.send @ci.build(id=7.author", "is not @OPERATION.RESULT"),
        ("mail.send @ci.build.log", "no structured result 'log'; it has branch"),
        ("mail.send @github.issue.create.title", "no structured result 'title'"),
        ("mail.send @ci.build(note=x).author", "can name: project, id"),
        ("mail.send @ci.build[log=x].author", "the results of ci.build"),
        ("mail.send @ci.build(project=@ci.build.branch).author", "inside a selector"),
        ("github.issue.comment org/proj number=@ci.build.branch", "is of kind number"),
        ("mail.send @ci.build(id=7, project=a).author", "space after the comma"),
        ("read @ci.build.path", "cannot come from a selector"),
        ("listen @ci.build.number", "cannot come from a selector"),
        ("pypi.download @ci.build.url", "cannot come from a selector"),
        ("tool.call send to=@ci.build.author", "needs a described tool"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named(typed, cause):
    with pytest.raises(Malformed) as refused:
        selection(typed)
    assert cause in str(refused.value)


@pytest.mark.parametrize(
    ("grant", "inside", "beyond", "others"),
    [
        ("write out/", f"{PROJECT}/out/a/b", f"{PROJECT}/out2/a", {}),
        ("write out/*.csv", f"{PROJECT}/out/a.csv", f"{PROJECT}/out/a/b.csv", {}),
        ("write out/*", f"{PROJECT}/out/a", f"{PROJECT}/out/.a", {}),
        ("write [id].tsx", f"{PROJECT}/[id].tsx", f"{PROJECT}/i.tsx", {}),
        ("write ~/13", f"{HOME}/13", f"{HOME}/131", {}),
        ("connect *.a.example:443", "x.y.a.example:443", "a.example:443", {}),
        ("connect a.example:443", "a.example:443", "a.example:4430", {}),
        ("connect localhost:80", "[::1]:80", "127.0.0.2:80", {}),
        (
            "http https://a.example/d/",
            "https://a.example/d/x",
            "https://a.example/dx",
            {"method": "GET"},
        ),
        (
            "http https://a.example",
            "https://a.example/",
            "https://a.example.org/",
            {"method": "GET"},
        ),
        (
            f"http https://a.example/{'d/' * 20}",
            f"https://a.example/{'d/' * 30}",
            f"https://a.example/{'d/' * 19}",
            {"method": "GET"},
        ),
        ("github.issue.create org/proj", "org/proj", "org/proj2", {}),
        ("github.issue.create */*", "any/thing", "ghe.example/any/thing", {}),
        (
            "git.push org/* ref=fix/*",
            "github.com/org/a",
            "github.com/org2/a",
            {"ref": "fix/a,fix/b"},
        ),
    ],
)
def test_a_word_covers_its_own_and_not_the_neighbour(grant, inside, beyond, others):
    desk, operation = Desk(grant), grant.split()[0]
    assert desk.do(operation, beyond, **others) == "not-granted"
    assert desk.do(operation, inside, **others) == "allowed"


AWKWARD = st.lists(
    st.sampled_from([*"a*\\ '\"=,#~$@[(é\u201c", "@ci.build.author", "@@", "uses=any"]),
    min_size=1,
    max_size=4,
).map("".join)


@settings(max_examples=150)
@given(AWKWARD, AWKWARD, st.booleans())
def test_a_remedy_allows_what_was_refused_and_nothing_else(first, second, is_file):
    def attempt(first):
        if is_file:
            return desk.do("write", f"{PROJECT}/{first}")
        return desk.do("mail.send", first, topic=second)

    desk = Desk()
    assert attempt(first) == "not-granted"
    flag, text = shlex.split(
        desk.last.remedy.removeprefix("allow it from outside the sandbox with ")
    )
    assert flag == "--grant"
    assert not desk.grant(text).selectors
    assert attempt(first + "a") == "not-granted"
    assert attempt(first) == "allowed"
    assert attempt(first) == "budget-spent"


@settings(max_examples=150)
@given(st.sampled_from(["write", "connect", "http", "git.push", "mail.send"]), AWKWARD, AWKWARD)
def test_any_text_is_refused_or_survives_its_own_spelling(operation, first, second):
    try:
        parsed = selection(f"{operation} {first}{second}")
    except Malformed:
        return
    assert selection(spell(parsed, OPERATIONS[operation], ORIGIN)) == parsed


@pytest.mark.parametrize("source", [Source.WORKFLOW, Source.SCHEMA, Source.RUNTIME])
def test_only_the_user_grants(source):
    with pytest.raises(Malformed, match="only you can grant"):
        grants.admit(Desk().state, selection("write a"), said("")._replace(source=source), 0)


@pytest.mark.parametrize(
    "made_up",
    [
        Selection("write", {"path": "/a/../etc/"}),
        Selection("write", {}),
        Selection("write", {"path": "/a"}, uses=0),
        selection("mail.send a")._replace(
            selectors=selection("mail.send @ci.build.author").selectors
        ),
        selection("write @ci.build.path")._replace(operation="read"),
    ],
)
def test_a_selection_that_no_text_gives_is_not_admitted(made_up):
    with pytest.raises(Malformed):
        grants.admit(Desk().state, made_up, said(""), 0)
