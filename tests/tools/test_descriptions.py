"""What a tool's description brings into a run."""

import pytest

from enforcer.config import profile
from enforcer.errors import EnforcerError

DESCRIPTION = r"""
programs = ["fetch"]
caches = [
    ["$FETCH_CACHE", { file = "~/.fetchrc", pattern = '^cache = (.+)$' }, "~/.fetch"],
    "~/.cold",
]
readable = ["$XDG_DATA_HOME/fetch/trusted"]
settings = [{ file = "~/.fetchrc", keep = ['^(cache|url) '], redact = [' #.*'] }]
pass = ["FETCH_*"]
set = { FETCH_QUIET = "1" }
"""
SETTINGS = """\ufeffcache = ~/big disk/fetch\r
url = https://me:hun@ter2@a.example/ #pin 1234\r
key = k\r
"""
LOOK = "cat ~/.fetchrc ~/big*/fetch/* ~/.local/share/fetch/*; env | grep FETCH | sort"


@pytest.fixture
def host(user, describe):
    describe(DESCRIPTION)
    user.write(user.home / ".fetchrc", SETTINGS)
    user.write(user.home / "big disk/fetch/package", "warm\n")
    user.write(user.home / ".local/share/fetch/trusted", "trusted\n")
    user.write(user.home / ".local/share/fetch/other", "other\n")
    program = user.write(user.home / "bin/fetch", mode=0o755)
    path = f"{program.parent}:{user.environment['PATH']}"
    return {"PATH": path, "FETCH_URL": "https://me:pw@b.example/", "FETCH_TOKEN": "t"}


def test_a_tool_on_path_brings_its_set_up_and_none_of_its_secrets(user, host):
    settings = ["cache = ~/big disk/fetch", "url = https://a.example/"]
    done = user.run(LOOK + "; touch ~/.cold/kept", env=host)
    variables = ["FETCH_QUIET=1", "FETCH_URL=https://b.example/"]
    assert done.stdout.splitlines() == [*settings, "warm", "trusted", *variables]
    assert user.run("ls ~/.cold", env=host).stdout == "kept\n"
    assert not (user.home / ".cold").exists()
    # A wide grant shows the same copy. Only one that names the file shows its secrets.
    assert user.run("cat ~/.fetchrc", "read ~/", env=host).stdout.splitlines() == settings
    assert "key = k" in user.run("cat ~/.fetchrc", "read ~/.fetchrc", env=host).stdout
    assert user.run(LOOK).stdout == ""


def test_settings_that_a_run_wrote_choose_nothing(user, host):
    user.write(user.outside / "diary", "private")
    plant = user.run(f"echo cache = {user.outside} > ~/.fetchrc", "write ~/.fetchrc", env=host)
    assert plant.returncode == 0, plant.stderr
    done = user.run(f"cat {user.outside}/diary ~/.fetchrc", env=host)
    assert done.stdout == ""
    assert "fetch: its settings are left out" in done.stderr
    wide = user.run("ls -A ~/.local/share", env=host | {"FETCH_CACHE": f"{user.home}/.local"})
    assert wide.stdout == "fetch\n"
    assert "more than one tool's files" in wide.stderr


def test_secrets_stay_out_of_private_directories_copies_and_variables(user, describe):
    describe(r"""
        private = ["~/.fetch/logs"]
        settings = [{ file = "~/.fetch/*.conf", redact = ['key="(?P<secret>\w+)"'] }]
        pass = ["FETCH_OPTIONS"]
        redact = [' --key=\w+']
    """)
    user.write(user.home / ".fetch/logs/old", "secret")
    user.write(user.home / ".fetch/a.conf", 'key="secret" ')
    script = "cat ~/.fetch/*.conf; printf %s $FETCH_OPTIONS | tee ~/.fetch/logs/new"
    assert user.run(script, env={"FETCH_OPTIONS": "-q --key=secret"}).stdout == 'key="" -q'
    assert user.run("cat ~/.fetch/logs/*").stdout == "-q"


def test_no_copy_of_settings_shows_what_is_hidden(user, describe):
    describe("""
        caches = ["~/.fetch"]
        settings = [
            { file = "~/.fetchrc", keep = ['^url'] }, { file = "~/.fetchrc", redact = ['url '] },
            { file = "~/.fetch/large", redact = ['secret'] }, "~/.hidden", "../.link", "../.plain",
        ]
        pass = ["FETCH_*"]
        [view]
        hide = ["~/.hidden"]
    """)
    user.write(user.home / ".fetchrc", "url https://me:it's-secret@a.example\nsecret\n")
    user.write(user.home / ".fetch/large", "secret\n" * 50_000)
    user.write(user.home / ".hidden", "secret")
    # A clone's own files lie above its submodule.
    submodule = user.mkdir("submodule/.git").parent
    user.write(".plain", "plain\n")
    user.bare(["ln", "-s", user.write(user.outside / "diary", "secret"), ".link"])
    script = "cat ~/.fetchrc ../.plain ../.link ~/.hidden; head -1 ~/.fetch/large; env | grep FETCH"
    done = user.run(script, cwd=submodule, env={"FETCH_repoPass": "secret"})
    assert done.stdout.startswith("https://a.example\nplain\n# Hidden by enforcer")
    assert "secret" not in done.stdout
    assert ".link' is left out: a link leads it to" in done.stderr


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('caches = ["cache"]', "does not start with"),
        ('caches = [{ file = "~/a" }]', "`file` and `pattern`"),
        ('caches = [{ file = "~/a", pattern = "a" }]', "exactly one"),
        ('settings = [{ file = "~/a", keep = ["("] }]', "not a regular expression"),
        ('cache = ["~/a"]', "did you mean 'caches'"),
    ],
)
def test_a_mistake_in_a_description_is_named(keys, cause):
    with pytest.raises(EnforcerError, match=cause):
        profile.parse(f"[tools.fetch]\n{keys}".encode(), "mine.toml")
