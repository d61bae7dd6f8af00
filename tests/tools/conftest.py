import pytest

PROFILE = ".config/enforcer/profiles/default.toml"


@pytest.fixture
def describe(user):
    """Describes the tool `fetch` in the user's own default profile."""
    return lambda keys: user.write(user.home / PROFILE, f"[tools.fetch]\n{keys}\n")


@pytest.fixture
def cache(user, describe):
    """The warm cache of a tool that the user has described."""
    describe('caches = ["$XDG_CACHE_HOME/fetch"]\nsecrets = ["~/.cache/fetch/token"]')
    top = user.home / ".cache/fetch"
    for name in ("old", "index", "sealed/module", "token"):
        user.write(top / name, f"host's {name}\n")
    (top / "sealed").chmod(0o555)
    return top
