import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.selections import NOWHERE

NEW_KINDS = ("url", "base-url", "methods", "remote", "repository", "refs", "python-package")


def pattern(kind, text):
    return KINDS[kind].pattern(text, NOWHERE)


@pytest.mark.parametrize(
    ("kind", "typed", "canonical"),
    [
        ("url", "HTTPS://Example.ORG:443", "https://example.org/"),
        ("url", "http://bücher.example:8080/é x/", "http://xn--bcher-kva.example:8080/%C3%A9%20x/"),
        ("url", "https://example.org/%7ea/b%2fc", "https://example.org/~a/b%2Fc"),
        ("base-url", "https://packages.example/simple", "https://packages.example/simple/"),
        ("methods", "post, get", "GET,POST"),
        ("repository", "Org/Proj", "org/proj"),
        ("repository", "https://GitHub.com/Org/Proj.git", "org/proj"),
        ("repository", "git@github.com:org/proj.git", "org/proj"),
        ("repository", "GHE.example/Org/Proj/", "ghe.example/org/proj"),
        ("remote", "Org/Proj", "github.com/org/proj"),
        ("remote", "ssh://git@Git.example:22/Group/Sub/Proj.git", "git.example/Group/Sub/Proj"),
        ("remote", "https://forge/proj", "forge:443/proj"),
        ("refs", "refs/heads/main,refs/tags/v*", "main,refs/tags/v*"),
        ("refs", "refs/heads/refs/tags/v1", "refs/heads/refs/tags/v1"),
        ("python-package", "Typing_Extensions", "typing-extensions"),
    ],
)
def test_ways_of_typing_one_thing_agree(kind, typed, canonical):
    assert pattern(kind, typed) == canonical


@pytest.mark.parametrize(
    ("kind", "typed", "named"),
    [
        ("url", "example.org/docs/", "https://"),
        ("url", "https://example.org/a?b=c", "'?'"),
        ("url", "https://example.org/*", "trailing slash"),
        ("url", "https://me:pw@example.org/", "--credential"),
        ("url", "https://example.org/a/../b", "'..'"),
        ("repository", "proj", "OWNER/NAME"),
        ("repository", "github.com/org/proj/issues", "OWNER/NAME"),
        ("remote", "http://git.example/a/b", "https://"),
        ("remote", "*.example/a/b", "host name"),
        ("refs", "a..b", "refs"),
    ],
)
def test_a_malformed_pattern_names_its_cause(kind, typed, named):
    with pytest.raises(Malformed) as refusal:
        pattern(kind, typed)
    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "wide", "inside", "outside"),
    [
        ("url", "https://e.example/docs/", "https://e.example/docs/a", "https://e.example/docs2"),
        ("url", "https://e.example/a", "https://e.example/a", "https://e.example/a/b"),
        ("url", "https://e.example/", "https://e.example/a", "https://e.example:8443/a"),
        ("base-url", "https://e.example/", "https://e.example/", "https://e.example/other/"),
        ("methods", "GET,HEAD", "HEAD", "POST"),
        ("repository", "org/proj", "org/proj", "org/proj2"),
        ("repository", "org/*", "org/x", "org2/x"),
        ("repository", "*/*", "a/b", "ghe.example/a/b"),
        ("refs", "fix/*", "fix/a,fix/b/c", "fix/a,main"),
        ("refs", "*", "main", "refs/tags/v1"),
        ("refs", "a,b", "a", "a\\,b"),
    ],
)
def test_a_pattern_covers_no_more_than_it_says(kind, wide, inside, outside):
    for relation in (KINDS[kind].covers, KINDS[kind].includes):
        assert relation(wide, inside)
        assert not relation(wide, outside)


PIECES = ["https://", "git@", "github.com", "a.example", "A", "/", "/", ":", "8", ".git", ".", "*"]
PIECES += ["%2f", "%25", "%", "é", ",", "\\", "refs/heads/", "refs/", "[::1]", " "]


@given(st.sampled_from(NEW_KINDS), st.lists(st.sampled_from(PIECES), min_size=1, max_size=8))
def test_a_pattern_is_its_own_canonical_form(kind, pieces):
    for start in ("", "https://a.example/"):
        try:
            canonical = pattern(kind, start + "".join(pieces))
        except Malformed:
            continue
        assert pattern(kind, canonical) == canonical
        assert KINDS[kind].includes(canonical, canonical)
