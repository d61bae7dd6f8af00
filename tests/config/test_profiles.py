import os
from pathlib import Path

import pytest

from enforcer.config.profile import merge, parse
from enforcer.errors import EnforcerError
from enforcer.user.lib.planning import profile_files
from tests.config.helpers import destinations

SAMPLE = (Path(__file__).parent / "samples/reports.toml").read_bytes()
OPERATION = """
[[operations]]
name = "tickets.create"
fields = [{ name = "queue" }]
requests = [{ method = "POST", url = "https://tickets.example/queues/{queue}" }]
"""


def own(me, name, content):
    return me.write(me.home / f".config/enforcer/profiles/{name}.toml", content)


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbf" + SAMPLE, SAMPLE.replace(b"\n", b"\r\n"), SAMPLE.rstrip()]
)
def test_a_profile_means_the_same_however_it_was_saved(saved):
    profile = parse(saved, "p.toml")
    assert profile == parse(SAMPLE, "p.toml")
    assert profile.grants[1] == "write 'Résumé 2024.csv' uses=2"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("grant = []", "grant: unknown key; did you mean 'grants'?"),
        ("[view]\nhidden = []", "view.hidden: unknown key; did you mean 'hide'?"),
        ("[view]\ngrants = []", "view.grants: unknown key; it belongs at the top"),
        ("[environment]\npassed = []", "environment.passed: unknown key; did you mean 'pass'?"),
        ('grants = "write ./"', "grants: expected a list"),
        ('grants = ["write a", 3]', "grants[1]: expected text in quotes"),
        ('view.readable = ["**/docs"]', "view.readable[0]: '**' is not supported"),
        ('view.hide = ["**.pem"]', "view.hide[0]: '**' stands for whole directories"),
        ('view.hide = [".env "]', "view.hide[0]: '.env ' is empty, or starts or ends with a space"),
        ('view.hide = ["$HOME/.ssh"]', "view.hide[0]: only '~/' is expanded"),
        ('view.readable = ["/"]', "view.readable[0]: the root directory"),
        ('view.readable = ["a\\u0000"]', "view.readable[0]: it holds a NUL"),
        ('view.persistent = ["~/../x"]', "view.persistent[0]: '~/../x' is not one directory"),
        ('view.persistent = ["/var/x"]', "view.persistent[0]: '/var/x' is not one directory"),
        ('view.home_names = ["a/b"]', "view.home_names[0]: 'a/b' is not a single name"),
        ('view.protected = ["/etc/x"]', "view.protected[0]: '/etc/x' is not a name"),
        ("environment.set.PORT = 80", "environment.set.PORT: expected text in quotes"),
        ('environment.set.HOME = "/x"', "environment.set.HOME: HOME comes from the launch"),
        ('environment.pass = ["A=b"]', "environment.pass[0]: 'A=b' is not a variable's name"),
        ('[[operations]]\nname = "a"', "operations[0].fields: this key is required"),
        (OPERATION + "sumary = ''", "operations[0].sumary: unknown key; did you mean 'summary'?"),
        ('"\\u001b[2J\\n" = 1', "\\x1b[2J\\n: unknown key"),
        ("\ngrants = [", "not valid TOML"),
        ("description = \u201cx\u201d", "retype the LEFT DOUBLE QUOTATION MARK"),
        ('description\u00a0= "x"', "retype the NO-BREAK SPACE"),
        ('description = "x"\rgrants = []', "LF or CRLF"),
        ('\ndescription = "é"'.encode("cp1252"), "line 2 is not UTF-8"),
        ('description = "x"'.encode("utf-16"), "line 1 is not UTF-8"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="nesting"),
        pytest.param("a." * 100_000 + "a = 1", "more than 32 parts", id="dotted key"),
        pytest.param("[" + "'a' . " * 30_000 + "a]", "more than 32 parts", id="dotted table"),
        pytest.param("a = " + "9" * 10_000, "not valid TOML", id="long number"),
    ],
)
def test_an_error_names_file_key_and_cause(content, complaint):
    with pytest.raises(EnforcerError) as raised:
        parse(content if isinstance(content, bytes) else content.encode(), "p.toml")
    assert str(raised.value).startswith("p.toml: ")
    assert complaint in str(raised.value)


def test_lists_add_up_and_the_later_value_counts():
    first = b'description = "a"\nview.hide = ["x"]\nenvironment.set = { A = "1", B = "1" }'
    second = b'view.hide = ["y"]\nenvironment.set = { B = "2" }'
    third = b'view.hide = []\nenvironment.pass = ["C"]'
    merged = merge(parse(content, "p") for content in (first, second, third))
    assert merged.description == "a"
    assert merged.view.hide == ["x", "y"]
    assert merged.environment.set == {"A": "1", "B": "2"}
    assert merged.environment.passed == ["C"]


def test_every_key_reaches_the_plan(me, plan):
    path = own(me, "reports", SAMPLE)
    templates = me.mkdir(me.home / "templates")
    secrets = [me.write("secrets/key").parent, me.write(".server.pem"), me.write(".env")]
    made = plan("write log", profiles=["reports"], env={"REPORT_YEAR": "2024"})
    assert made.profiles == ["default", "reports"]
    out, resume = f"{me.project}/out/", f"{me.project}/Résumé 2024.csv"
    assert destinations(made) == [out, resume, "db.example:5432", f"{me.project}/log"]
    assert made.offers[0].witness == ("user", "profile", f"{path} grants[0]", "write out/")
    assert made.offers[3].witness == ("user", "flag", "--grant 1", "write log")
    assert str(templates) in made.view.visible
    assert made.view.hidden == sorted(map(str, secrets))
    assert f"{me.home}/.local/share/fonts" in made.view.persistent
    assert "drafts" in made.view.home_names
    assert made.protected == ["Makefile"]
    assert str(path) in made.protected_paths
    assert (made.environment["REPORT_YEAR"], made.environment["MODE"]) == ("2024", "monthly")


def test_profiles_apply_in_order_and_once(me, plan):
    own(me, "a", 'grants = ["write a"]\nenvironment.set.WHO = "a"')
    path = own(me, "b", 'grants = ["write b"]\nenvironment.set.WHO = "b"')
    made = plan(profiles=["b", "default", "a", path])
    assert destinations(made) == [f"{me.project}/b", f"{me.project}/a"]
    assert made.environment["WHO"] == "a"


def test_the_users_default_adds_to_the_shipped_one(me, plan):
    own(me, "default", 'environment.set.WHO = "me"')
    made = plan()
    assert made.environment["WHO"] == "me"
    assert "/usr" in made.view.visible
    assert made.profiles == ["default"]


@pytest.mark.parametrize("name", ["default", "ci"])
def test_a_project_shadows_nothing(me, plan, name):
    own(me, "ci", "")
    planted = me.write(f".enforcer/profiles/{name}.toml", 'grants = ["write ~/"]')
    made = plan(profiles=["ci"])
    assert made.offers == []
    assert f"{planted}' is not used" in made.notices[0]


def test_one_profile_may_grant_what_another_describes(me, plan):
    own(me, "tickets", OPERATION)
    own(me, "use", 'grants = ["tickets.create support"]')
    prepared = plan.prepare(profiles=["use", "tickets"])
    assert destinations(prepared.plan) == ["support"]
    names = [operation.name for operation in prepared.plan.operations]
    assert names == [schema.name for schema in prepared.schemas]
    assert {"tickets.create", "http"} <= set(names)


def test_two_meanings_for_one_operation_are_refused(me, plan):
    own(me, "a", OPERATION)
    own(me, "b", OPERATION.replace("tickets.example", "other.example"))
    with pytest.raises(EnforcerError, match=r"b\.toml: operations: .*already described"):
        plan(profiles=["a", "b"])


def test_what_cannot_be_a_profile_is_refused_at_once(me, plan):
    os.mkfifo(me.outside / "fifo.toml")
    me.write(me.outside / "large.toml", "#" * (profile_files.MAX_BYTES + 1))
    me.write(me.outside / "closed.toml", mode=0)
    (me.outside / "loop.toml").symlink_to("loop.toml")
    me.write("plain")
    for wanted, complaint in {
        me.outside / "fifo.toml": "Not a regular file",
        "/dev/zero": "Not a regular file",
        "/dev/fd/63": "saved as a regular file",
        me.outside: "Not a regular file",
        me.outside / "large.toml": "larger than 256 KiB",
        me.outside / "closed.toml": "Permission denied",
        me.outside / "loop.toml": "Too many levels",
        "gone.toml": "No such file",
        "Default": "did you mean 'default'",
        "plain": "for the file, write './plain'",
        "": "neither a profile's name nor a file",
    }.items():
        with pytest.raises(EnforcerError, match=complaint):
            plan(profiles=[wanted])


def test_list_tells_where_each_is_from_and_whether_it_counts(me):
    own(me, "mine", 'description = "Clears \\u001b[2J"')
    own(me, "broken", "grant = 1")
    me.write(".enforcer/profiles/mine.toml")
    me.write(".enforcer/profiles/ci.toml")
    listing = me.enforcer("profile", "list").stdout
    rows = [line.split()[:3] for line in listing.splitlines()]
    for row in (
        "broken user invalid",
        "ci project untrusted",
        "default shipped ready",
        "mine user ready",
        "mine project shadowed",
    ):
        assert row.split() in rows
    assert "Clears \\x1b[2J" in listing
    assert "http" not in [row[0] for row in rows]


def test_show_prints_the_file_with_nothing_concealed(me):
    me.write("p.toml", SAMPLE + "# \u202eplain\n".encode())
    shown = me.enforcer("profile", "show", "p.toml")
    assert shown.stdout == SAMPLE.decode() + "# \\u202eplain\n"
    assert "untrusted" in shown.stderr
    plain = me.enforcer("profile", "show", "p.toml", env={"PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in plain.stdout


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('[mcp.notes]\ncommand = ["notes"]\ngrants = ["conect a:1"]', "mcp.notes.grants[0]"),
        ('[workflow]\noperations = ["conect"]', "workflow"),
        ('[agents.scribe.unless."conect a:1"]', "agents.scribe.unless"),
    ],
)
def test_check_reads_selections_wherever_they_stand(me, text, place):
    bad = me.write(me.outside / "bad.toml", text)
    failed = me.enforcer("profile", "check", bad)
    assert failed.returncode == 1
    assert str(bad) in failed.stderr and f"{place}: " in failed.stderr
    assert "did you mean 'connect'" in failed.stderr


def test_check_reads_the_grants_too(me):
    good = me.write(me.outside / "good.toml", SAMPLE)
    bad = me.write(me.outside / "bad.toml", 'grants = ["write a", "conect db.example:1"]')
    passed = me.enforcer("profile", "check", good)
    assert (passed.returncode, passed.stdout) == (0, f"{good}: valid\n")
    failed = me.enforcer("profile", "check", bad)
    assert failed.returncode == 1
    assert f"{bad}: grants[1]: " in failed.stderr
    assert "did you mean 'connect'" in failed.stderr
