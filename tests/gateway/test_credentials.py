import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.user.gateway.masking import Mask
from tests.gateway.inside import words
from tests.support.servers import HttpServer, Reply

SECRET = "made-up-secret-0123456789"
PROFILE = """
[[operations]]
name = "notes.read"
fields = [{ name = "notebook" }]
credential = { name = "notes", header = "X-Notes-Key", variables = ["NOTES_KEY"] }
requests = [
    { url = "https://api.example/notes/{notebook}" },
    { url = "http://plain.example/notes/{notebook}" },
]
"""
GRANT = "notes.read mine uses=any"
NOTES = "https://api.example/notes/mine"


@pytest.fixture
def options(user, api):
    profile = user.write(user.outside / "notes.toml", PROFILE)

    def build(source="env:REAL", flags=(), **env):
        flags = [*api.flags, *flags, "--profile", profile, "--credential", f"notes={source}"]
        return {"flags": flags, "env": {"REAL": SECRET, **env}}

    return build


def test_the_real_value_goes_only_on_allowed_requests_in_scope(user, api, options):
    script = f"""
        for url in {NOTES} https://api.example/notes/yours https://api.example/open; do
            curl -so /dev/null -H "X-Notes-Key: $NOTES_KEY" -H "Authorization: theirs" $url
        done
    """
    user.run(script, GRANT, "http https://api.example/open", **options())
    sent = [(seen.path, seen.headers.get("x-notes-key")) for seen in api.started]
    assert sent == [("/notes/mine", SECRET), ("/open", None)]
    assert not any("authorization" in seen.headers for seen in api.started)


@pytest.mark.both_modes
def test_neither_sandbox_nor_journal_nor_log_holds_it(user, api, options, daemon):
    script = f'curl -s {NOTES}; echo " $NOTES_KEY"; cat /proc/*/environ /run/enforcer/*; true'
    result = user.run(script, GRANT, **options(LANG=f"x{SECRET}"), errors="replace")
    assert result.stdout.split()[:2] == ["ok", "enforcer-placeholder"]
    assert SECRET not in result.stdout + result.stderr
    for path in [daemon.log, *daemon.state.rglob("*")]:
        assert not path.is_file() or SECRET.encode() not in path.read_bytes()


def test_a_credentials_file_is_hidden_and_read_as_it_was_saved(user, api, options):
    user.write("key.txt", f"\ufeff{SECRET}\r\n")
    user.write("other.txt", "seen")
    result = user.run(f"cat key.txt other.txt; curl -s {NOTES}", GRANT, **options("file:key.txt"))
    assert result.stdout.endswith("seenok")
    assert SECRET not in result.stdout
    assert api.seen[0].headers["x-notes-key"] == SECRET


def test_it_does_not_follow_a_redirect(user, api, options, serve, public_ca):
    elsewhere = serve(HttpServer(tls=public_ca.context("cdn.example")))
    api.respond = lambda seen: Reply(302, b"", {"Location": "https://cdn.example/file"})
    chosen = options(flags=elsewhere.standing_for("cdn.example:443"))
    script = f'curl -sL -H "X-Notes-Key: $NOTES_KEY" {NOTES}'
    assert words(user.run(script, GRANT, "http https://cdn.example/", **chosen)) == ["ok"]
    assert "x-notes-key" not in elsewhere.seen[0].headers


def test_a_server_that_quotes_it_does_not_give_it_away(user, api, options):
    go_on = threading.Event()

    def pieces(key):
        yield b"data: at once\n" + key[:9]
        go_on.wait(30)
        yield key[9:] + b" is wrong"

    def quote(seen):
        key = seen.headers["x-notes-key"]
        return Reply(401, pieces(key.encode()), {"X-Got": key, "Set-Cookie": "session=1"})

    api.respond = quote
    with user.start(f"curl -siN --compressed {NOTES}", GRANT, **options()) as run:
        head = "".join(iter(run.stdout.readline, "data: at once\n"))
        go_on.set()
        assert run.stdout.read() == "*" * len(SECRET) + " is wrong"
    assert f"X-Got: {'*' * len(SECRET)}" in head
    assert "session" not in head
    assert api.seen[0].headers["accept-encoding"] == "identity"


def test_it_is_not_sent_in_the_clear(user, options, serve):
    server = serve(HttpServer())
    script = "curl -s http://plain.example/notes/mine"
    result = user.run(script, GRANT, **options(http_proxy=server.endpoint))
    assert "unencrypted" in result.stdout
    assert server.connections == 0
    assert words(user.run(script, GRANT, **options(flags=server.standing_for("plain.example:80"))))
    assert server.seen[0].headers["x-notes-key"] == SECRET


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (SECRET, "never the value itself"),
        (f"env:{SECRET}", "is not set"),
        ("env:EMPTY", "is empty"),
        ("env:LINES", "not one line"),
        ("file:absent", "No such file"),
        ("file:../../roots", "Permission denied"),
    ],
)
def test_a_bad_credential_stops_the_run_without_being_quoted(user, options, source, cause):
    roots = user.home.parent / "roots"
    roots.write_text(SECRET)
    roots.chmod(0o600)
    result = user.run("true", **options(source, EMPTY="", LINES=f"{SECRET}\nX-A: b"))
    assert result.returncode == 125
    assert cause in result.stderr
    assert SECRET not in result.stderr


def test_a_command_line_that_holds_it_is_refused(user, options):
    result = user.run(["echo", f"token={SECRET}"], **options())
    assert (result.returncode, result.stdout) == (125, "")


@given(st.lists(st.sampled_from([b"a", b"\n", b"secret-", b"secret-123"])), st.integers(1, 12))
def test_masking_does_not_depend_on_how_the_bytes_arrive(parts, size):
    data, mask = b"".join(parts), Mask([b"secret-123"])
    pieces = [mask.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join(pieces) + mask.finish() == data.replace(b"secret-123", b"*" * 10)


def test_what_is_held_back_tells_nothing_about_the_secret():
    near, far = (Mask([b"secret-123"]).feed(b"0123456789" + end) for end in (b"secr", b"xxxx"))
    assert near == far
